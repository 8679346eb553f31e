// Gives the nodes their panels. One DOM widget serves the classic canvas and Nodes 2.0 alike.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { element, faint, line } from "./elements.js";
import { report, VIEWS } from "./views.js";

const MARGINS = 22;
const TALLEST = 300;
const panels = new WeakMap();
let made = 0;

class Panel {
  constructor(node) {
    this.node = node;
    this.view = VIEWS[node.comfyClass];
    this.height = 18;
    this.content = element("div", "content");
    const frame = element("div", "panel", this.content);
    frame.dataset.node = node.comfyClass;
    frame.style.maxHeight = `${TALLEST}px`;
    const height = () => this.height + MARGINS;
    // Nodes 2.0 keeps showing the old element if another tab has a node of this id with a widget of this name.
    const widget = node.addDOMWidget(`panel-${made++}`, "erasure-panel", frame, {
      serialize: false,
      getMinHeight: height,
      getMaxHeight: height,
      hideOnZoom: false,
    });
    widget.serialize = false; // the option keeps it out of the prompt, and this out of the saved workflow
    new ResizeObserver(() => this.fit()).observe(this.content);
    this.show(line(faint("Not run yet")));
  }

  // The classic canvas does not grow a node with its widgets.
  fit() {
    const height = Math.min(this.content.offsetHeight, TALLEST);
    if (!height || height === this.height) return;
    this.height = height;
    this.node.setSize([this.node.size[0], Math.max(this.node.size[1], this.node.computeSize()[1])]);
    this.node.setDirtyCanvas(true, true);
  }

  show(...children) {
    this.content.replaceChildren(...element("div", "", children).childNodes);
  }

  done(output) {
    if (output?.report || output?.library) this.show(this.view.done(output));
  }
}

// Inside a subgraph, an id is a path such as "7:3".
function panelOf(id) {
  let [graph, node] = [app.rootGraph, null];
  for (const part of String(id).split(":")) {
    node = graph?.getNodeById(part);
    graph = node?.subgraph;
  }
  return node && panels.get(node);
}

function restore(outputs) {
  for (const [id, output] of Object.entries(outputs ?? {})) panelOf(id)?.done(output);
}

const running = new Set();
let stale = false;

function ended() {
  for (const panel of running) panel.show(line(faint("Stopped")));
  if (stale || [...running].some((panel) => panel.view.writes)) app.refreshComboInNodes();
  running.clear();
  stale = false;
}

app.registerExtension({
  name: "erasure.panels",

  setup() {
    document.head.append(
      Object.assign(element("link"), { rel: "stylesheet", href: new URL("panels.css", import.meta.url) }),
    );
    api.addEventListener("erasure.live", ({ detail }) => {
      const panel = panelOf(detail.node);
      if (!panel || !(panel.view.news in detail)) return; // another tab's node may have that id
      running.add(panel);
      panel.show(panel.view.live(detail));
    });
    for (const event of ["execution_success", "execution_error", "execution_interrupted"])
      api.addEventListener(event, ended);
  },

  nodeCreated(node) {
    if (!VIEWS[node.comfyClass]) return;
    const [panel, onExecuted] = [new Panel(node), node.onExecuted];
    panels.set(node, panel);
    node.onExecuted = function (output, ...rest) {
      onExecuted?.call(this, output, ...rest);
      running.delete(panel);
      panel.done(output);
      stale ||= Boolean(panel.view.writes && output?.report && report(output).trained.length);
    };
  },

  // A tab that comes back has new nodes, and its old outputs.
  onNodeOutputsUpdated: restore,
});
