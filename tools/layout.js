// Runs in the editor: lays a template's graph out in groups, left to right, and gives the workflow as it would be saved.
async ({ nodes, groups, title, note, models }) => {
  const [WIDTH, GAP, TOP, TALLEST] = [320, 20, 80, 1050];
  // What a node grows by when it has run.
  const ROOM = { PreviewImage: 290, SaveImage: 290, MaskPreview: 290, PreviewAny: 120, ErasureMapRoute: 90, ErasureMosaicSampler: 210,
    ErasureMosaic: 210, ErasureTrainMappers: 160, ErasureTrainLoras: 130, ErasureMapperLoader: 70, ErasureLoraLoader: 70, ErasureAudit: 150,
    ErasureConceptTable: 70 };
  const TEXT = { ErasureConcept: 40, CLIPTextEncode: 60, StringConcatenate: 40 };
  await app.loadApiJson(nodes, title);
  const graph = app.rootGraph;
  let left = 0;
  groups.forEach(([name, ids], index) => {
    let [x, y, bottom] = [left + GAP, TOP, 0];
    for (const node of ids.map((id) => graph.getNodeById(id))) {
      const own = node.computeSize()[1] + (TEXT[node.type] ?? 0);
      const height = own + (ROOM[node.type] ?? 0);
      if (y > TOP && y + height > TALLEST) [x, y] = [x + WIDTH + GAP, TOP];
      node.pos = [x, y];
      node.setSize([WIDTH, node.type.startsWith("Erasure") ? own : height]);
      for (const widget of node.widgets ?? []) if (widget.name === "control_after_generate") widget.value = "fixed";
      if (models[node.id]) node.properties.models = models[node.id];
      y += height + 70;
      bottom = Math.max(bottom, y - 50);
    }
    const group = new LiteGraph.LGraphGroup(`${index + 1}. ${name}`);
    group.pos = [left, 0];
    group.size = [x + WIDTH + GAP - left, bottom];
    group.color = "#3f789e";
    graph.add(group);
    left = x + WIDTH + GAP + 30;
  });
  const about = LiteGraph.createNode("MarkdownNote");
  graph.add(about);
  Object.assign(about, { title: "About", pos: [-430, 40] });
  about.widgets[0].value = note;
  about.setSize([400, 520]);
  app.canvas.ds.scale = Math.min(1400 / (left + 460), 0.9);
  app.canvas.ds.offset = [470 + 60 / app.canvas.ds.scale, 130 / app.canvas.ds.scale];
  graph.setDirtyCanvas(true, true);
  return JSON.stringify(graph.serialize());
};
