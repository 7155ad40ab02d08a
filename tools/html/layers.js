// The lists of layers: like ones in one row, and each on its own.

function layerName(row, hasSeveralModels) {
  if (!row.path) return named(row.model, "itself");
  return named(row.path, `${row.count > 1 ? `${row.count} × ` : ""}${row.class}${hasSeveralModels ? ` of ${row.model}` : ""}`);
}

function oddness({ forward_ms, usual_forward_ms, operator }) {
  const shapes = operator?.shapes.filter((shape) => shape.length).map((shape) => JSON.stringify(shape)).join(", ");
  return make("div.note", make("strong", `${threeDigits(forward_ms / usual_forward_ms)} times its like`),
    operator && [", most in ", make("code", `${operator.name} ${shapes}`)]);
}

function layerColumns(rows) {
  const hasSeveralModels = new Set(data.layers.filter((row) => row.path).map((row) => row.model)).size > 1;
  const byGpu = data.layers_cover.by_gpu;
  return [
    ["Layer", (row) => [layerName(row, hasSeveralModels), row.odd && oddness(row.odd)], "wide"],
    ["Calls", (row) => number(row.calls), "optional"],
    timeColumn("Forward", rows, "forward_ms"), timeColumn("Backward", rows, "backward_ms"),
    timeColumn("On GPU", rows, "gpu_ms"),
    ...(byGpu ? measured("Own, on GPU", rows, (row) => row.self_gpu_ms, "var(--compute)")
      : measured("Own time", rows, (row) => row.self_ms, "var(--forward)")),
  ];
}

function layersRemark() {
  const { rank, deep_steps } = data.layers_cover;
  const backward = deep_steps ? `The backward pass is from ${counted(deep_steps, "deep step")}.` : "Forward only.";
  return `Per step${data.rank_count > 1 ? ` of rank ${rank}` : ""}. Own time leaves out sublayers. ${backward}`;
}

LISTS.layer_groups = (rows) => ["Like ones together", layersRemark(), layerColumns(rows)];
LISTS.layers = (rows) => ["Each", layersRemark(), layerColumns(rows)];
