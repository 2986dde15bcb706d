// The chosen unit beside its most similar others, and the list of likely duplicates.

const MOST_OFFERED = 5;
// Each pair is seen from both of its units. The data has the most similar first.
for (const pair of data.pairs) {
  const both = pair.units.map((index) => units[index]);
  both.forEach((unit, side) => unit.pairs.push({ ...pair, other: both[1 - side], isFirst: side === 0 }));
}

function drawFeatures({ features, isFirst }) {
  if (!features) return lacking(byId("pair-features"), "The folder has no features that both have.");
  const [xs, ys] = features.values.map((values) => unpack(values)[0] ?? []);
  const names = features.axes.map((axis) => `component ${axis.component + 1}, channel ${columnOf(axis.channel)}`);
  const { pen, x, y } = axes(byId("pair-features"), extent(xs, 0.05), extent(ys, 0.05), ...names);
  xs.forEach((value, at) => {
    pen.fillStyle = `${colourOf(at < features.firsts === isFirst ? 0 : 1)}b0`;
    pen.fillRect(x(value) - 1.5, y(ys[at]) - 1.5, 3, 3);
  });
}

function drawPair(unit, pair) {
  const { other, correlogram, isFirst, duplicate } = pair, note = byId("pair-note");
  note.replaceChildren();
  [unit, other].forEach(({ id }, side) => addKey(note, `unit ${id}`, colourOf(side)));
  if (duplicate) add(note, "b", `Likely one neuron: ${duplicate}.`);
  drawWaveforms(byId("pair-waveforms"), data, [unit, other]);
  const counts = isFirst ? correlogram?.toReversed() : correlogram;
  drawCorrelogram(byId("pair-correlogram"), counts, 2 * data.bin_ms, `lag of unit ${other.id} (ms)`);
  drawFeatures(pair);
}

// `partner` is the unit to show beside it; by default the most similar.
function showSimilar(unit, partner) {
  const offered = unit.pairs.filter((pair, at) => at < MOST_OFFERED || pair.other === partner);
  const first = Math.max(offered.findIndex((pair) => pair.other === partner), 0);
  const names = offered.map(({ other, cosine }) => `unit ${other.id} · ${cosine.toFixed(2)}`);
  offer(byId("similar"), names, (at) => drawPair(unit, offered[at]), first);
  byId("pair").hidden = offered.length === 0;
  if (offered.length) drawPair(unit, offered[first]);
  else byId("pair-note").textContent = unit.waveform ? "No other unit is near it." : "It has no template to compare.";
}

function listDuplicates(select) {
  const likely = data.pairs.filter((pair) => pair.duplicate), table = byId("duplicates");
  byId("duplicates-card").hidden = !units.some((unit) => unit.waveform);
  table.parentNode.hidden = likely.length === 0;
  byId("duplicates-note").textContent = likely.length ? "Click a row to see both units." : "None were found.";
  for (const name of ["units", "labels", "similarity", "why"]) add(table.tHead.rows[0], "th", name);
  for (const { units: indices, cosine, duplicate } of likely) {
    const both = indices.map((index) => units[index]);
    const joined = (key) => both.map((unit) => unit[key] ?? "–").join(" and ");
    const [row] = addRows(table.tBodies[0], [[joined("id"), joined("label"), cosine.toFixed(2), duplicate]]);
    row.onclick = () => {
      highlight(row);
      select(...both);
      byId("pair").scrollIntoView({ block: "nearest" });
    };
  }
}
