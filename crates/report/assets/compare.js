// The page that compares two results: a table of their matches, and the plots of the chosen one.

const { results, verdicts } = data;
const SIDES = ["A", "B"];
const unitsById = results.map((result) => new Map(result.units.map((unit) => [unit.id, unit])));
const groups = data.groups.map((group, at) => ({ ...group, name: verdicts[at] }));
const kinds = [...new Set(verdicts)].map((name) => ({ name, kept: groups.filter((group) => group.name === name) }));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
// A longer list would be read by no one, and a plot of more units shows nothing.
const MOST_SHOWN = 12;
let chosen;

function showSide(side, ids) {
  const shown = ids.slice(0, MOST_SHOWN).map((id) => unitsById[side].get(id)), key = byId(`key-${side}`);
  const [waveforms, amplitudes] = [byId(`waveforms-${side}`), byId(`amplitudes-${side}`)];
  key.textContent = `${SIDES[side]}: ${ids.length ? "" : "no unit"}`;
  shown.forEach(({ id, label, spikes }, index) => {
    addKey(key, `unit ${id} (${[label, counted(spikes, "spike")].filter(Boolean).join(", ")})`, colourOf(index));
  });
  if (!ids.length) return [waveforms, amplitudes].forEach(blank);
  drawWaveforms(waveforms, results[side], shown);
  drawAmplitudes(amplitudes, results[side], shown);
}

function select(group) {
  chosen = group;
  highlight(group.row);
  byId("group-name").textContent = group.name[0].toUpperCase() + group.name.slice(1);
  const said = ({ a, b, shared }) => `A's ${a} and B's ${b} share ${counted(shared, "spike")}.`;
  byId("links").textContent = group.links.slice(0, MOST_SHOWN).map(said).join(" ");
  [group.a, group.b].forEach((ids, side) => showSide(side, ids));
}

function showSummary() {
  const names = results.map((result) => result.folder).join(" and ");
  document.title = `${names} · spikecube comparison`;
  byId("name").textContent = names;
  byId("origin").textContent = `A is ${data.paths[0]}, and B is ${data.paths[1]}. Spikes match within 0.4 ms.`;
  const sizes = results.map((result, side) => ({ name: `units in ${SIDES[side]}`, kept: result.units }));
  for (const { name, kept } of [...sizes, ...kinds]) {
    const pair = add(byId("figures"), "div");
    add(pair, "dt", name);
    add(pair, "dd", number(kept.length));
  }
}

function setUpTable() {
  const table = byId("groups");
  for (const name of ["verdict", "units in A", "units in B", "spikes in A", "spikes in B", "agreement"]) {
    add(table.tHead.rows[0], "th", name);
  }
  for (const group of groups) {
    const ids = [group.a, group.b].map((list) => list.join(", ") || "–");
    const sizes = [group.spikes_a, group.spikes_b].map((spikes) => (spikes ? number(spikes) : "–"));
    const agreement = group.links.length ? percent(group.agreement) : "–";
    [group.row] = addRows(table.tBodies[0], [[group.name, ...ids, ...sizes, agreement]]);
    group.row.onclick = () => select(group);
  }
  const filters = [{ name: "all", kept: groups }, ...kinds];
  offer(byId("filters"), filters.map(({ name, kept }) => `${name} (${number(kept.length)})`), (index) => {
    const kept = new Set(filters[index].kept);
    for (const group of groups) group.row.hidden = !kept.has(group);
    select(kept.has(chosen) ? chosen : filters[index].kept[0]);
  });
  stepWithKeys(byId("scroller"));
}

showSummary();
byId("groups-card").hidden = groups.length === 0;
if (groups.length) {
  setUpTable();
  select(groups[0]);
  addEventListener("resize", () => select(chosen));
}
