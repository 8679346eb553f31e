// Shows each node's report under its widgets. Concept names come from workflows, so they are only ever set as text.
import { app } from "../../scripts/app.js";

const LINE_HEIGHT = 18;
const MOST_LINES = 4;
const MARGINS = 24;

const list = (names) => names.join(", ");

function erased(report) {
  return [report.erased.length ? `Erased: ${list(report.erased)}` : "Nothing to erase in this prompt"];
}

function trained(report) {
  return [
    report.trained.length && `Trained: ${list(report.trained)}`,
    report.skipped.length && `Already there: ${list(report.skipped)}`,
  ].filter(Boolean);
}

const SUMMARIES = {
  ErasureMapRoute: erased,
  ErasureMosaicSampler: erased,
  ErasureTrainMappers: trained,
  ErasureTrainLoras: trained,
};

app.registerExtension({
  name: "erasure.report",
  nodeCreated(node) {
    const summarise = SUMMARIES[node.comfyClass];
    if (!summarise) return;

    const panel = document.createElement("div");
    panel.className = "erasure-report";
    panel.style.cssText = `font: 12px/${LINE_HEIGHT}px sans-serif; white-space: pre-wrap; overflow: auto;
      color: var(--input-text); max-height: ${MOST_LINES * LINE_HEIGHT}px`;
    const widget = node.addDOMWidget("summary", "erasure-report", panel, {
      serialize: false,
      getMinHeight: () => 2 * LINE_HEIGHT + MARGINS,
    });
    widget.serialize = false; // the option keeps it out of the prompt, and this out of the saved workflow

    const onExecuted = node.onExecuted;
    node.onExecuted = function (output, ...rest) {
      onExecuted?.call(this, output, ...rest);
      if (output?.report) panel.textContent = summarise(JSON.parse(output.report[0])).join("\n");
    };
  },
});
