// Step time and GPU use over the run.

const LONGEST = { label: "slowest single step", color: "color-mix(in srgb, var(--bad) 35%, transparent)" };

function findingMarks() {
  const first = faults.find((finding) => finding.step >= grid.first_step && finding.step <= grid.end_step);
  if (!first || first.step === null) return null;
  const position = stepPosition(first.step);
  return make(`div.event.${toneOf(first)}.${position > 0.7 ? "late" : ""}`, { style: { left: css(position) } },
    make("span", `${first.kind}, step ${first.step}`));
}

function stepsSection() {
  if (columns.length < 2) return null;
  const isBinned = grid.steps_per_column > 1;
  const reach = (column) => (isBinned ? column.longest : sum(column.phases));
  // One checkpoint must not flatten the rest. What is cut off gets a mark.
  const usual = quantile(knownColumns.map((column) => sum(column.phases)), 0.95);
  const top = 1.08 * Math.min(highest(knownColumns.map(reach)), 3 * usual) || 1;
  const clipped = columns.map((column, index) => column.phases && reach(column) > top &&
    make("span.clipped", { style: { left: css((index + 0.5) / columns.length) } }, "▲"));
  const describe = (column) => [
    duration(sum(column.phases)) + (isBinned ? " on average" : ""),
    isBinned && `Step ${column.longest_step} took ${duration(column.longest)}`,
    ...describeParts(PHASES, column.phases),
  ];
  const basis =
    [ranks.length > 1 && "mean of all ranks", isBinned && `${number(grid.steps_per_column)} steps to a bar`];
  return section("steps", "Step time", make("span.note", capitalized(basis.filter(Boolean).join(", "))),
    columnPlot("Step time by phase", 170, describe, valueLabels(top, duration),
      drawing(top, isBinned ? bars(LONGEST.color, (column) => [sum(column.phases), column.longest]) : [],
        stackedBars(PHASES, (column) => column.phases)),
      clipped, findingMarks()),
    legend(isBinned ? [...phasesInUse, LONGEST] : phasesInUse));
}

function gpuSection() {
  if (!gpuRanks.length) return null;
  const shares = (use) => use.map((ms) => ms / (sum(use) || 1));
  const use = meanByPart(gpuRanks.map((rank) => rank.gpu.use));
  const idleDuring = meanByPart(gpuRanks.map((rank) => rank.gpu.idle_during));
  const causes = PHASES.map((phase, index) => [phase.label, idleDuring[index] / sum(use)])
    .filter(([, share]) => share >= 0.01).sort((a, b) => b[1] - a[1]);
  const withDevices = gpuRanks.find((rank) => rank.gpu.devices.length);
  return section("gpu", "GPU use", make("span.note", "Communication and copies count where nothing computes."),
    knownColumns.length > 1
      ? columnPlot("GPU use", 110, (column) => describeParts(GPU_USES, shares(column.gpu), percent),
        valueLabels(1, percent, 0.25), drawing(1, stackedBars(GPU_USES, (column) => shares(column.gpu))))
      : stackedBar(GPU_USES, use, sum(use)),
    legend(GPU_USES.map((one, index) => ({ ...one, label: `${one.label} ${percent(shares(use)[index])}` }))),
    causes.length > 0 && make("p.note",
      `Idle while the host was in: ${causes.map(([label, share]) => `${label} ${percent(share)}`).join(", ")}.`),
    withDevices && make("p.note",
      `Idle means that no device had work. Busy on its own${ranks.length > 1 ? `, in rank ${withDevices.number}` : ""}: ${
        withDevices.gpu.devices.map((one) => `GPU ${one.number} ${percent(busyShare(one.use))}`).join(", ")}.`));
}

