// The picked rank and step: their phases beside the usual ones, and the command that exports them.

function exportCommand() {
  const { rank, step } = picked;
  const name = [rank && `rank${rank.number}`, step !== null && `step${step}`].filter(Boolean).join("-") || "trace";
  const steps = step !== null ? `${step}:${step + 1}`
    : data.selects_steps && columns.length ? `${grid.first_step}:${grid.end_step}` : null;
  const which = rank ? String(rank.number) : data.selected_ranks;
  return `prof export${data.run_arguments}${which ? ` --rank ${which}` : ""}${steps ? ` --steps ${steps}` : ""}` +
    ` -o ${name}.pftrace`;
}

// What is known of the pick, the closest first, and last the mean to compare it with.
function breakdowns() {
  const { rank } = picked;
  const index = columnOfStep(picked.step);
  const column = columns[index];
  const cell = rank && column && grid.layers.map((_, layer) => cellAt(layer, rowOfRank(rank), index))
    .find((one) => one?.mean.rank === rank);
  const all = ranks.length > 1 ? "All ranks" : `Rank ${ranks[0].number}`;
  const gpuOverall = sum(gpuRanks.map((one) => one.gpu.compute_per_step)) / steppingRanks.length;
  return [
    ranks.length > 1 && cell &&
      { who: `Rank ${rank.number}`, when: column.title, phases: cell.phases, gpu: cell.gpu, grain: grid.unit_ms },
    ranks.length > 1 && !cell && rank?.phases.length > 0 &&
      { who: `Rank ${rank.number}`, when: "all steps", phases: rank.phases, gpu: rank.gpu?.compute_per_step },
    column?.phases && { who: all, when: column.title, phases: column.phases, gpu: column.gpu[0] },
    { who: all, when: "all steps", phases: meanPhases, gpu: gpuOverall },
  ].filter(Boolean);
}

function breakdownTable() {
  const sets = breakdowns();
  const step = sum(meanPhases);
  const unit = step >= 1e4 ? 1e3 : 1;
  const mostDecimals = step < 2 ? 3 : step / unit < 20 ? 2 : 1;
  const decimals = (grain) => Math.max(0, Math.min(mostDecimals, Math.round(Math.log10(unit / grain))));
  const cell = (ms, grain = 0) => (ms ? (ms / unit).toFixed(decimals(grain)) : NONE);
  const rows = [
    ...PHASES.flatMap((phase, index) =>
      (phasesInUse.includes(phase) ? { label: swatch(phase), of: (set) => set.phases[index], canStandOut: true } : [])),
    { label: "step", of: (set) => sum(set.phases), isTotal: true },
    grid.layers.length > 1 && { label: "GPU compute", of: (set) => set.gpu, canStandOut: true },
  ].filter(Boolean);
  const heading = (set) => [set.who, make("br"), set.when.replace(/^steps /, "")];
  return table(
    [[unit > 1 ? "s" : "ms", (row) => row.label, "left"],
      ...sets.map((set) => [heading(set), (row) => cell(row.of(set), set.grain)])],
    rows,
    (line, row) => {
      const [own, usual] = [row.of(sets[0]), row.of(sets.at(-1))];
      line.classList.toggle("total", Boolean(row.isTotal));
      line.cells[1].classList.toggle("stands-out",
        Boolean(row.canStandOut) && own - usual > step / 10 && own > 1.25 * usual);
    });
}

function pickRemark() {
  const { rank, step } = picked;
  const column = columns[columnOfStep(step)];
  if (step !== null && step >= (rank?.steps ?? grid.end_step) && data.state !== "finished")
    return `Step ${step} ${data.state === "running" ? "has not" : "never"} ended. The export holds its beginning.`;
  if (step !== null && step < grid.first_step) return `Step ${step} is left out of the means.`;
  if (column?.first < column?.last && step === column.longest_step)
    return `Step ${step} took ${duration(column.longest)}.`;
  return step === null && !rank && columns.length > 1 && "Click a step or a rank in any plot.";
}

// `parse` gives the value for a number, or null if the run has none such.
function pickField(label, key, show, parse) {
  const input = make("input", { id: `pick-${key}`, inputMode: "numeric", placeholder: "all", autocomplete: "off" });
  input.oninput = () => {
    const text = input.value.trim().replaceAll(",", "");
    const value = /^\d+$/.test(text) ? parse(Number(text)) : null;
    if (value !== null || !text) pick({ [key]: value });
    input.ariaInvalid = String(value === null && Boolean(text));
  };
  pickWatchers.push(() => {
    input.ariaInvalid = "false";
    if (document.activeElement !== input) input.value = picked[key] === null ? "" : show(picked[key]);
  });
  return make("label", label, input);
}

function pickPanel() {
  const body = make("div.stack");
  const stepCount = highest(ranks.map((rank) => rank.steps));
  pickWatchers.push(() => fill(body, [
    steppingRanks.length > 0 && breakdownTable(),
    pickRemark() && make("p.note", pickRemark()),
    make("p.note", "To see it call by call, export it and open the file in the Perfetto UI:"),
    command(exportCommand()),
  ]));
  return make("aside.card.stack", { id: "pick" },
    make("div.row", make("h2", "Breakdown"),
      make("button.push", { onclick: () => pick({ rank: null, step: null }) }, "Clear")),
    make("div.row",
      data.rank_count > 1 && pickField("Rank", "rank", (rank) => rank.number, rankNumbered),
      stepCount > 0 && pickField("Step", "step", String,
        (step) => (step < stepCount + (data.state !== "finished") ? step : null))),
    body);
}

