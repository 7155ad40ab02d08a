// The flame graph, with callers above what they call, and GPU work under the code that launched it.

const FLAME_VIEWS = {
  steps: ["Host", "The thread that runs the steps."],
  gpu: ["GPU", "Time on the GPU, under the code that launched it."],
  workers: ["Loader workers", "The DataLoader's worker processes."],
  threads: ["Other threads", "The ranks' other threads, also while they wait."],
  outside: ["Outside steps", "Start-up, warm-up, evaluation and what followed the last step."],
};
const FRAME_KINDS = {
  user: "your code", module: "nn.Module", package: "other packages", library: "torch and Python",
  collective: "collectives", cuda: "CUDA calls", gpu: "on the GPU", gc: "garbage collection",
};
const FRAME_HEIGHT = 21;
const NARROWEST_FRAME = 0.001;

const frameNames = data.flames.names.map(([text, kind, where]) => ({ text, kind, where }));
const NO_LAUNCH = { text: "(no recorded launch)", kind: "library", where: "" };

// The frames that `keeps` refuses, given their caller, give their callees to the nearest kept frame above.
function buildTree(graph, keeps) {
  const newNode = (name, parent) =>
    ({ name, parent, depth: parent ? parent.depth + 1 : 0, ms: 0, calls: 0, asleep: 0, children: new Map() });
  const root = newNode({ text: "all", kind: "root", where: "" }, null);
  const placed = [];
  for (const [parent, nameIndex, ms, calls, asleep] of graph.frames) {
    const above = placed[parent];
    const name = above ? frameNames[nameIndex] ?? NO_LAUNCH : root.name;
    let node = above?.node ?? root;
    const isKept = !above || keeps(name, above.name);
    if (above && isKept) {
      if (!node.children.has(name)) node.children.set(name, newNode(name, node));
      node = node.children.get(name);
    }
    if (isKept) Object.assign(node, { ms: node.ms + ms, calls: node.calls + calls, asleep: node.asleep + asleep });
    placed.push({ node, name });
  }
  return root;
}

// Of a run of library frames the first is no machinery: it is the one that was called.
function isMachinery(name, caller, view) {
  if (name.kind === "cuda") return view === "gpu";
  return name.kind === "library" &&
    (["library", "module", "collective"].includes(caller.kind) || name.text.endsWith("_wrapped_call_impl"));
}

function ancestry(node) {
  const path = [];
  for (; node; node = node.parent) path.unshift(node);
  return path;
}

// A match inside a match is counted once.
function matchingMs(node, matches) {
  if (node.parent && matches(node.name)) return node.ms;
  return sum([...node.children.values()].map((child) => matchingMs(child, matches)));
}

function layOutFrames(zoom) {
  const boxes = ancestry(zoom).slice(0, -1).map((node) => ({ node, left: 0, width: 1, isAbove: true }));
  for (const waiting = [{ node: zoom, left: 0, width: 1 }]; waiting.length; ) {
    const box = waiting.pop();
    boxes.push(box);
    let left = box.left;
    for (const node of [...box.node.children.values()].sort((a, b) => b.ms - a.ms)) {
      const width = node.ms / zoom.ms;
      if (width >= NARROWEST_FRAME) waiting.push({ node, left, width });
      left += width;
    }
  }
  return boxes;
}

function flameSection() {
  const { graphs } = data.flames;
  if (!graphs.length) return null;
  const views = [...new Set(graphs.map((graph) => graph.view))];
  const state = { graph: graphs[0], zoomPath: [] };
  const nodeOf = new WeakMap();
  const area = make("div.flame");
  const whose = make("span");
  const caption = make("p.note");
  const key = make("div.legend");
  const found = make("span.note", { id: "flame-found", role: "status" });
  const search = make("input",
    { type: "search", placeholder: "Search names and files", ariaLabel: "Search", oninput: () => draw() });
  const folds = make("input", { type: "checkbox", checked: true, onchange: () => draw() });
  const reset = make("button", { onclick: () => draw({ zoomPath: [] }) }, "Reset zoom");
  const amount = (ms) => (state.graph.steps ? `${duration(ms / state.graph.steps)} per step` : duration(ms));

  function draw(change) {
    const { graph, zoomPath } = Object.assign(state, change);
    const wanted = search.value.trim().toLowerCase();
    const matches = (name) => Boolean(wanted) && `${name.text} ${name.where}`.toLowerCase().includes(wanted);
    const root = buildTree(graph,
      (name, caller) => !folds.checked || !isMachinery(name, caller, graph.view) || matches(name));
    const zoom = zoomPath.reduce((node, name) => node.children.get(name) ?? node, root);
    const boxes = layOutFrames(zoom);
    fill(area, boxes.map(({ node, left, width, isAbove }) => {
      const label = node.parent ? briefly(node.name.text) : `all: ${amount(node.ms)}`;
      const style = { left: css(left), width: css(width), top: `${node.depth * FRAME_HEIGHT}px` };
      const box = make(`div.frame-${node.name.kind}`, { style }, width > 0.02 && label);
      box.classList.toggle("above", Boolean(isAbove));
      box.classList.toggle("found", Boolean(node.parent) && matches(node.name));
      nodeOf.set(box, node);
      return box;
    }));
    area.style.height = `${(highest(boxes.map((box) => box.node.depth)) + 1) * FRAME_HEIGHT}px`;
    area.classList.toggle("searched", Boolean(wanted));
    reset.disabled = zoom === root;
    const ms = matchingMs(root, matches);
    found.textContent = !wanted ? "" : ms ? `${percent(ms / root.ms)}, ${amount(ms)}` : "no match";
    const basis = graph.rank !== null ? `Rank ${graph.rank} alone, since its fault began.`
      : ranks.length > 1 ? `${graph.steps ? "The mean" : "The sum"} of all ranks.` : "";
    caption.textContent = `${FLAME_VIEWS[graph.view][1]} ${basis} Click a frame to zoom.`;
    const kinds = new Set(boxes.map((box) => box.node.name.kind));
    fill(key, Object.entries(FRAME_KINDS).map(([kind, label]) =>
      kinds.has(kind) && make(`span.frame-${kind}`, swatch({ label }))));
  }

  function showView(index) {
    const candidates = graphs.filter((graph) => graph.view === views[index]);
    const chosen = Math.max(0, candidates.findIndex((graph) => graph.rank === state.graph.rank));
    const show = (which) => draw({ graph: candidates[which], zoomPath: [] });
    const labels = candidates.map((graph) => (graph.rank === null ? "All ranks" : `Rank ${graph.rank}`));
    fill(whose, [choices(labels, show, chosen)]);
    show(chosen);
  }

  area.onclick = (event) => {
    const node = nodeOf.get(event.target);
    if (node) draw({ zoomPath: ancestry(node).slice(1).map((one) => one.name) });
  };
  withTip(area, (event) => {
    const node = nodeOf.get(event.target);
    return node && [
      node.name.text,
      node.name.where && make("code.quiet", node.name.where),
      `${amount(node.ms)}, ${percent(node.ms / ancestry(node)[0].ms)} of all`,
      node.calls > 0 && counted(node.calls, "call"),
      node.asleep > 0 && `asleep for ${percent(node.asleep / node.ms)} of it`,
    ];
  });
  const firstView = gpusDifferMore ? Math.max(0, views.indexOf("gpu")) : 0;
  showView(firstView);
  const hasSteps = ranks.some((rank) => rank.phases.length);
  const labels = views.map((view) => FLAME_VIEWS[view === "outside" && !hasSteps ? "steps" : view][0]);
  return section("flame", "Flame graph", make("div.row.push", whose, choices(labels, showView, firstView)),
    make("div.row", search, found, make("label.push", folds, "Fold library frames"), reset),
    make("div.flame-window", area), key, caption);
}

