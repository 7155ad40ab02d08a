// Samples, tokens, FLOPs and MFU, each with how it was got.

function scaled(value, unit) {
  const prefixes = ["", "k", "M", "G", "T", "P", "E"];
  let prefix = 0;
  for (; value >= 999.5 && prefix + 1 < prefixes.length; prefix++) value /= 1000;
  return `${threeDigits(value)} ${prefixes[prefix]}${unit}`.trim();
}

// Of the job, or else of one rank.
function rateOf(key) {
  const whole = data.throughput[key];
  const value = whole ?? data.throughput.per_rank[key];
  return value > 0 && { text: value < 1e5 ? threeDigits(value) : scaled(value, ""), whose: whole ? "" : " a rank" };
}

function throughputTiles(tile) {
  const { flops_per_step: flops, mfu, dtype, flops_are_lower_bound: isPartial } = data.throughput;
  const [samples, tokens] = ["samples_per_second", "tokens_per_second"].map(rateOf);
  const atLeast = isPartial ? ", at least" : "";
  const ofStep = flops > 0 && scaled(flops, "FLOP");
  return [
    tokens && tile(`Tokens a second${tokens.whose}`, tokens.text, samples && `in ${samples.text} samples`),
    samples && !tokens && tile(`Samples a second${samples.whose}`, samples.text),
    mfu > 0 && tile(`MFU${atLeast}`, mfu < 0.0005 ? "< 0.1 %" : percent(mfu), `${ofStep} a step, ${dtype}`),
    ofStep && !mfu && tile(`Arithmetic${atLeast}`, ofStep, data.rank_count > 1 ? "a step and rank" : "a step"),
  ];
}

function throughputNotes() {
  const LABELS = { samples_per_second: "Samples", tokens_per_second: "Tokens", flops_per_step: "FLOPs", mfu: "MFU" };
  const { methods, per_rank: perRank } = data.throughput;
  const isKnown = (key) => data.throughput[key] > 0 || perRank[key] > 0;
  return Object.keys(LABELS).some(isKnown)
    ? Object.entries(LABELS).map(([key, label]) => `${label}${isKnown(key) ? "" : " unknown"}: ${methods[key]}.`)
    : [];
}
