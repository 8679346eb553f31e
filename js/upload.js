// The editor offers uploads only for media. This gives the concept table a button too.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";

const SUFFIXES = ".csv,.tsv,.txt,.xlsx,.xlsm";

async function upload(file, widget) {
  const body = new FormData();
  body.append("image", file); // the host's one upload route, which takes any file and never overwrites another
  const response = await api.fetchApi("/upload/image", { method: "POST", body });
  if (!response.ok) {
    app.extensionManager.toast.add({ severity: "error", summary: "The upload failed", detail: response.statusText });
    return;
  }
  const { name } = await response.json();
  await app.refreshComboInNodes();
  widget.value = name;
  widget.callback?.(name);
}

app.registerExtension({
  name: "erasure.upload",
  nodeCreated(node) {
    if (node.comfyClass !== "ErasureConceptTable") return;
    const picker = Object.assign(document.createElement("input"), { type: "file", accept: SUFFIXES });
    picker.addEventListener("change", async () => {
      await upload(
        picker.files[0],
        node.widgets.find((widget) => widget.name === "file"),
      );
      picker.value = "";
    });
    node.addWidget("button", "upload a table", null, () => picker.click(), { serialize: false }).serialize = false;
  },
});
