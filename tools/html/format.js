// Numbers as text, in the units of the terminal's report.

const NONE = "–";

function number(value) {
  return Math.round(value).toLocaleString("en-US");
}

function threeDigits(value) {
  return value >= 100 ? number(value) : value.toPrecision(3);
}

function duration(ms) {
  if (!ms) return "0";
  if (ms < 1) return `${threeDigits(ms * 1e3)} µs`;
  if (ms < 1e3) return `${threeDigits(ms)} ms`;
  if (ms < 180e3) return `${threeDigits(ms / 1e3)} s`;
  return ms < 72e5 ? `${threeDigits(ms / 60e3)} min` : `${threeDigits(ms / 36e5)} h`;
}

function bytes(count) {
  if (count < 1000) return `${number(count)} B`;
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let unit = 0;
  for (; count >= 1000 && unit + 1 < units.length; unit++) count /= 1024;
  return `${threeDigits(count)} ${units[unit]}`;
}

// "50 ms" for "50.0 ms".
function withoutZeros(text) {
  return text.replace(/\.0+ |(\.\d*[1-9])0+ /, "$1 ");
}

function percent(share) {
  return `${share > 0 && share < 0.0995 ? (100 * share).toFixed(1) : Math.round(100 * share)} %`;
}

function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function capitalized(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

// "step 7", or "steps 7–9".
function span(noun, first, last) {
  return first === last ? `${noun} ${first}` : `${noun}s ${first}–${last}`;
}

function place(file, line) {
  return file ? file.split("/").pop() + (line ? `:${line}` : "") : "";
}

// Without what most kernels' names begin with.
function briefly(name) {
  return name.replace(/^void |\bat::native::|\(anonymous namespace\)::/g, "");
}

