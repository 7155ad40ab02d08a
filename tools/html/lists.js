// The lists of the JSON report, as tables.

const FIRST_ROWS = 8;

// A column with a value and a bar, in proportion to the highest among the rows.
function measured(heading, rows, measure, color) {
  const most = highest(rows.map(measure));
  return [
    [heading, (row) => duration(measure(row))],
    ["", (row) => make("div.meter", stackedBar([{ color }], [measure(row)], most)), "optional"],
  ];
}

function named(name, where) {
  return [make("code", { title: name }, briefly(name)), where && make("span.quiet.code", " ", where)];
}

// Shown only if some row has the figure.
function timeColumn(heading, rows, key) {
  return rows.some((row) => row[key] > 0) && [heading, (row) => (row[key] > 0 ? duration(row[key]) : NONE), "optional"];
}

const CALLS_COLUMN = ["Calls", (row) => number(row.calls), "optional"];

function linesRemark() {
  const cover = data.lines_cover;
  if (!cover) return "Over the run";
  const whose = "rank" in cover && data.rank_count > 1 ? ` of rank ${cover.rank}` : "";
  return `Per step${whose}, in ${span("step", cover.first_step, cover.end_step - 1)} of ${duration(cover.step_ms)} each`;
}

// Work, sleep and waiting for the GPU sum to a line's own time. Waiting for other ranks stands apart.
function lineColumns(heading, rows) {
  const isDivided = rows.some((row) => row.asleep_ms > 0 || row.gpu_wait_ms > 0);
  return [
    [heading, (row) => named(row.function, place(row.file, row.line)), "wide"],
    timeColumn("Collectives", rows, "collectives_ms"), timeColumn("On GPU", rows, "gpu_ms"),
    isDivided &&
      ["Work", (row) => (row.work_ms > row.asleep_ms ? duration(row.work_ms - row.asleep_ms) : NONE), "optional"],
    timeColumn("Asleep", rows, "asleep_ms"), timeColumn("GPU wait", rows, "gpu_wait_ms"),
    ...measured("Own time", rows, (row) => row.work_ms + row.gpu_wait_ms, "var(--data)"),
  ];
}

const inSteps = (row) => row.per_step ?? row;
const GPU_CALLS_COLUMN = ["Calls", (row) => number(Math.round(10 * inSteps(row).calls) / 10), "optional"];

function gpuListRemark(rows) {
  return rows[0].per_step ? "Per step and rank." : "Over all ranks.";
}

const LISTS = {
  lines: (rows) => ["Your lines", `${linesRemark()}, with what each line calls in libraries.`, lineColumns("Line", rows)],
  library_places: (rows) => ["Under them", `${linesRemark()}, by the innermost function of a package other than torch.`,
    lineColumns("Function", rows)],
  functions: (rows) => ["Functions", "Over all threads and processes. Active time leaves out start-up and idle threads.", [
    ["Function", (row) => named(row.name, place(row.file, row.line)), "wide"],
    CALLS_COLUMN, timeColumn("Total", rows, "total_ms"), timeColumn("Self", rows, "self_ms"),
    ...measured("Active", rows, (row) => row.active_ms, "var(--forward)"),
  ]],
  ranges: (rows) => ["Ranges", "NVTX ranges and record_function labels.", [
    ["Range", (row) => named(row.name), "wide"],
    CALLS_COLUMN, timeColumn("On GPU", rows, "gpu_ms"), timeColumn("Self", rows, "self_ms"),
    ...measured("Total", rows, (row) => row.total_ms, "var(--forward)"),
  ]],
  operators: (rows) => ["Operators", operatorsRemark(), operatorColumns(rows)],
  stages: (rows) => ["Stages", "", [
    ["Stage", (row) => named(row.name), "wide"], ["Batches", (row) => number(row.batches)],
    ...measured("Total", rows, (row) => row.total_ms, "var(--forward)"),
  ]],
  kernels: (rows) => ["Kernels", gpuListRemark(rows), [
    ["Kernel", (row) => named(row.name, row.communication ? "with its waiting for peers" : undefined), "wide"],
    rows.some((row) => row.function) &&
      ["Launched at", (row) => make("code.quiet", place(row.file, row.line)), "left.optional"],
    GPU_CALLS_COLUMN, ...measured("On GPU", rows, (row) => inSteps(row).gpu_ms, "var(--compute)"),
  ]],
  modules: (rows) => ["Modules", `By nn.Module class, forward only. ${gpuListRemark(rows)}`, [
    ["Module", (row) => named(row.name), "wide"],
    GPU_CALLS_COLUMN, ["With submodules", (row) => duration(inSteps(row).gpu_ms), "optional"],
    ...measured("On GPU", rows, (row) => inSteps(row).self_gpu_ms, "var(--compute)"),
  ]],
  collectives: (rows) => ["Collectives", "Over all ranks. Waiting lasts until the last rank enters.", [
    ["Collective", (row) => named(row.operation, row.module), "wide"],
    CALLS_COLUMN, rows.some((row) => row.bytes) &&
      ["Each", (row) => (row.bytes ? bytes(row.bytes / row.calls) : NONE), "optional"],
    ["Transfer", (row) => duration(row.transfer_ms)],
    ...measured("Waiting", rows, (row) => row.wait_ms, "var(--communication)"),
  ]],
};

// One card for several lists, with a button for each.
function listSection(id, keys, title) {
  const lists = keys.filter((key) => data[key].length).map((key) => [data[key], ...LISTS[key](data[key])]);
  if (!lists.length) return null;
  const holder = make("div.stack");
  const note = make("span.note");
  const show = (index, count = FIRST_ROWS) => {
    const [rows, , remark, tableColumns] = lists[index];
    note.textContent = remark;
    fill(holder, [
      table(tableColumns.filter(Boolean), rows.slice(0, count)),
      rows.length > count &&
        make("button.more", { onclick: () => show(index, rows.length) }, `Show ${number(rows.length - count)} more`),
    ]);
  };
  show(0);
  const labels = lists.map(([, label]) => label);
  return section(id, title ?? labels[0], [note, make("div.push", choices(labels, show))], holder);
}
