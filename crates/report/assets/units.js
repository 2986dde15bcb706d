// The table of units, and the plots of the chosen one.

const plain = (value) => String(value ?? "–");
// The metrics that people look at first come first.
const priority = (name) => ["rp_contamination", "isi_violations_ratio", "firing_rate", "snr"].indexOf(name);
const metrics = [...data.columns.entries()].sort(([, a], [, b]) => priority(b) - priority(a));
// A column is its heading, its value for a unit, and how that is written.
const columns = [
  ["unit", (unit) => unit.id, plain],
  ["label", (unit) => unit.label, plain],
  ["channel", (unit) => data.channel_map?.[mainChannel(unit)] ?? mainChannel(unit), plain],
  ["depth (µm)", (unit) => unit.position?.[1], (depth) => number(Math.round(depth))],
  ["spikes", (unit) => unit.spikes, number],
  [`peak (${amplitudeUnit})`, (unit) => unit.amplitude, number],
  ...metrics.map(([at, name]) => [name.replaceAll("_", " "), (unit) => unit.values[at], number]),
];
const rows = new Map();
let order = [...units], chosen;

function drawWaveform(unit) {
  if (!unit.waveform) return lacking(byId("waveform"), "The folder has no template for this unit.");
  const { pen, width, height } = blank(byId("waveform"));
  const { channels, rows: traces, step } = unit.waveform;
  // Channels keep their order across and along the shank, on an even grid.
  const at = channels.map((channel) => sites[channel] ?? [0, channel]);
  const [xs, ys] = [0, 1].map((axis) => [...new Set(at.map((site) => site[axis]))].sort((a, b) => a - b));
  const [cell, floor] = [Math.min((width - 20) / xs.length, 200), height - 24];
  const peak = floor / Math.min(ys.length + 0.8, 3.5);
  const pitch = Math.min((floor - 1.5 * peak) / Math.max(ys.length - 1, 1), 1.2 * peak);
  const [low, high] = extent(traces[0]);
  const middle = floor / 2 + ((low + high) / 1000) * peak * 0.6;
  const perValue = (0.9 * cell) / Math.max(traces[0].length - 1, 1);
  for (const slot of [...channels.keys()].reverse()) {
    const left = width / 2 + (xs.indexOf(at[slot][0]) - xs.length / 2) * cell;
    const base = middle - (ys.indexOf(at[slot][1]) - (ys.length - 1) / 2) * pitch;
    const points = traces[slot].map((value, time) => [left + time * perValue, base - (value / 500) * peak]);
    line(pen, points, slot ? "#7b8696" : BLUE, slot ? 1.1 : 2);
  }
  const bar = ticks([0, Math.abs(unit.amplitude)], 2)[1] ?? 0, millisecond = (clock.rate / 1000 / step) * perValue;
  const corner = [4, height - 8];
  line(pen, [[4, corner[1] - Math.abs(bar / unit.amplitude) * peak], corner, [4 + millisecond, corner[1]]], INK, 1.5);
  pen.textAlign = "left";
  pen.fillText(`1 ms, ${bar} ${amplitudeUnit}`, 12 + millisecond, corner[1]);
}

function drawCorrelogram({ autocorrelogram: counts }) {
  if (!counts) return lacking(byId("correlogram"), "Its spike times are out of range.");
  const bin = data.bin_ms, reach = (bin * counts.length) / 2;
  const highest = Math.max(...counts, 4) * 1.05;
  const { pen, x, y } = axes(byId("correlogram"), [-reach, reach], [0, highest], "lag (ms)", "pairs");
  pen.fillStyle = `${RED}22`;
  pen.fillRect(x(-1.5), y(highest), x(1.5) - x(-1.5), y(0) - y(highest));
  pen.fillStyle = BLUE;
  pen.beginPath();
  counts.forEach((count, at) => pen.rect(x(at * bin - reach), y(count), x(bin) - x(0), y(0) - y(count)));
  pen.fill();
}

function drawAmplitudes({ ticks: times, amplitudes }) {
  if (!amplitudes.length) return lacking(byId("amplitudes"), "The folder has no amplitudes.");
  const range = extent([0, ...amplitudes]).map((end) => end * 1.1);
  const { pen, x, y } = axes(byId("amplitudes"), span, range, "time (s)", `peak (${amplitudeUnit})`);
  pen.fillStyle = `${BLUE}a0`;
  amplitudes.forEach((size, at) => {
    if (size !== null) pen.fillRect(x(tickSeconds(times[at])) - 1.2, y(size) - 1.2, 2.4, 2.4);
  });
}

function select(unit) {
  rows.get(chosen)?.classList.remove("selected");
  chosen = unit;
  const [row, scroller] = [rows.get(unit), byId("scroller")];
  row.classList.add("selected");
  // Only the table scrolls, so that the page stays where it is.
  const [highest, lowest] = [byId("units").tHead.offsetHeight, scroller.clientHeight - row.offsetHeight];
  scroller.scrollTop = Math.max(Math.min(scroller.scrollTop, row.offsetTop - highest), row.offsetTop - lowest);
  byId("unit-name").textContent = `Unit ${unit.id}`;
  const rate = `${number(unit.spikes / (span[1] - span[0]))} Hz`;
  byId("unit-note").textContent = [unit.label, counted(unit.spikes, "spike"), rate].filter(Boolean).join(" · ");
  for (const draw of [drawWaveform, drawCorrelogram, drawAmplitudes, drawProbe, markInDrift]) draw(unit);
}

// Units without a value go last in both directions.
function sortBy(heading, value) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.children) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  order = [...units].sort((first, second) => {
    const [a, b] = [value(first) ?? null, value(second) ?? null];
    return a === null || b === null ? (a === null) - (b === null) : sign * ((a > b) - (a < b));
  });
  for (const unit of order) byId("units").tBodies[0].append(rows.get(unit));
}

function setUpTable() {
  const table = byId("units");
  for (const [name, value] of columns) {
    const heading = add(table.tHead.rows[0], "th");
    add(heading, "button", name);
    heading.onclick = () => sortBy(heading, value);
  }
  table.tHead.rows[0].cells[0].ariaSort = "ascending";
  for (const unit of units) {
    const [row] = addRows(table.tBodies[0], [columns.map(([, value, written]) => written(value(unit)))]);
    row.cells[1].className = "label";
    row.cells[1].style.setProperty("--colour", labelColour(unit.label));
    row.onclick = () => select(unit);
    rows.set(unit, row);
  }
  byId("scroller").onkeydown = (event) => {
    const next = order[order.indexOf(chosen) + { ArrowDown: 1, ArrowUp: -1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    select(next);
  };
}

function redraw() {
  drawDrift();
  if (run?.motion.length) drawMotion();
  select(chosen ?? units[0]);
}

byId("units-card").hidden = units.length === 0;
byId("maps").hidden = placed.length === 0;
if (units.length) {
  setUpMaps(redraw, select);
  setUpTable();
  redraw();
  addEventListener("resize", redraw);
}
