// The table of units, and the plots of the chosen one.

const plain = (value) => String(value ?? "–");
// The metrics that people look at first come first.
const FIRST = ["rp_contamination", "isi_violations_ratio", "firing_rate", "snr", "estimated_accuracy"];
const known = [...data.columns.entries()].filter(([at]) => units.some((unit) => unit.values[at] !== null));
const metrics = known.sort(([, a], [, b]) => FIRST.indexOf(b) - FIRST.indexOf(a));
const isOverruled = (unit) => unit.verdict && unit.verdict !== unit.label?.toLowerCase();
const identityOf = ({ id, identity }) =>
  identity && (identity.candidate === id ? "kept" : identity.candidate === null ? "new" : "doubtful");
// A column is its heading, its value for a unit, and how that is written.
const columns = [
  ["unit", (unit) => unit.id, plain],
  ["label", (unit) => unit.label, plain],
  ...(run?.day ? [["identity", identityOf, plain]] : []),
  ["channel", (unit) => columnOf(mainChannel(unit)), plain],
  ["depth (µm)", (unit) => unit.position?.[1], (depth) => number(Math.round(depth))],
  ["spikes", (unit) => unit.spikes, number],
  [`peak (${amplitudeUnit})`, (unit) => unit.amplitude, number],
  ...(units.some(isOverruled) ? [["spikecube label", (unit) => unit.verdict, plain]] : []),
  ...metrics.map(([at, name]) => [name.replaceAll("_", " "), (unit) => unit.values[at], number]),
];
const MOST_FILTERS = 12;
const rows = new Map();
let chosen;

function describeIdentity(unit) {
  const confidence = () => `with a confidence of ${unit.identity.confidence.toFixed(2)}`;
  const sentences = {
    kept: () => `It is the earlier unit ${unit.id}, ${confidence()}.`,
    doubtful: () => `It has a new id, but may be the earlier unit ${unit.identity.candidate}, ${confidence()}.`,
    new: () => "It has a new id, and no earlier unit is named for it.",
  };
  byId("identity").textContent = sentences[identityOf(unit)]?.() ?? "";
  byId("identity").hidden = !unit.identity;
}

function describe(unit) {
  describeIdentity(unit);
  byId("unit-name").textContent = `Unit ${unit.id}`;
  const rate = `${number(unit.spikes / (span[1] - span[0]))} Hz`;
  byId("unit-note").textContent = [unit.label, counted(unit.spikes, "spike"), rate].filter(Boolean).join(" · ");

  const judged = isOverruled(unit) ? `Labelled ${unit.label}, but spikecube judges it` : "Judged";
  const reason = unit.reason ? `: ${unit.reason}` : "";
  byId("reason").textContent = unit.verdict && (reason || isOverruled(unit)) ? `${judged} ${unit.verdict}${reason}` : "";

  const parts = byId("parts");
  parts.textContent = unit.parts.length ? "Curated. Its spikes are from the sorter's " : "";
  unit.parts.forEach((part, index) => {
    const count = `${part.is_whole ? "all " : ""}${counted(part.spikes, "spike")}`;
    const peak = part.amplitude === null ? "" : `, ${number(part.amplitude)} ${amplitudeUnit}`;
    addKey(parts, `unit ${part.unit} (${count}${peak})`, colourOf(index));
  });
  const others = unit.parts.reduce((left, part) => left - part.spikes, unit.spikes);
  if (unit.parts.length && others) addKey(parts, `other units (${counted(others, "spike")})`, GREY);
}

function select(unit, partner) {
  chosen = unit;
  highlight(rows.get(unit));
  describe(unit);
  drawWaveforms(byId("waveform"), data, [unit]);
  drawCorrelogram(byId("correlogram"), unit.autocorrelogram, data.bin_ms);
  drawAmplitudes(byId("amplitudes"), data, [unit]);
  showSimilar(unit, partner);
  for (const draw of [drawRecorded, drawProbe, markInDrift]) draw(unit);
}

// Units without a value go last in both directions.
function sortBy(heading, value) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.children) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const order = units.toSorted((first, second) => {
    const [a, b] = [value(first) ?? null, value(second) ?? null];
    return a === null || b === null ? (a === null) - (b === null) : sign * ((a > b) - (a < b));
  });
  for (const unit of order) byId("units").tBodies[0].append(rows.get(unit));
}

function setUpFilters() {
  const labelOf = (unit) => unit.label ?? "no label";
  const labels = [...new Set(units.map(labelOf))].sort().slice(0, MOST_FILTERS);
  const filters = [
    { name: "all", kept: units },
    ...labels.map((label) => ({ name: label, kept: units.filter((unit) => labelOf(unit) === label) })),
    ...["kept", "doubtful", "new"].map((name) => ({ name, kept: units.filter((unit) => identityOf(unit) === name) })),
    { name: "curated", kept: units.filter((unit) => unit.parts.length) },
  ].filter(({ kept }) => kept.length);
  offer(byId("filters"), filters.map(({ name, kept }) => `${name} (${number(kept.length)})`), (index) => {
    const kept = new Set(filters[index].kept);
    for (const [unit, row] of rows) row.hidden = !kept.has(unit);
    (kept.has(chosen) ? rows.get(chosen) : byId("units").querySelector("tbody tr:not([hidden])")).click();
  });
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
  stepWithKeys(byId("scroller"));
}

function redraw() {
  drawDrift();
  if (run?.motion.length) drawMotion();
  select(chosen ?? units[0]);
}

byId("units-card").hidden = units.length === 0;
byId("maps").hidden = placed.length === 0;
listDuplicates(select);
if (units.length) {
  setUpMaps(redraw, select);
  setUpTable();
  setUpFilters();
  redraw();
  addEventListener("resize", redraw);
}
