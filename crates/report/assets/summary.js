// The report's data, and its text: its title, warnings, headline figures and the facts of the run.

const { run, units, clock, amplitude_unit: amplitudeUnit } = data;
const span = spanOf(data);
const tickSeconds = (tick) => secondsAt(data, tick);
const mainChannel = (unit) => unit.waveform?.channels[0];
const shankOf = (unit) => data.shanks?.[mainChannel(unit)] ?? 0;
const columnOf = (channel) => data.channel_map?.[channel] ?? channel;

const identities = new Map(run?.day?.units.map((identity) => [identity.id, identity]));

units.forEach((unit, index) => {
  Object.assign(unit, data.judged[index], { excerpt: data.recorded?.excerpts[index], pairs: [] });
  unit.label ??= unit.verdict;
  if (unit.parts.length === 0) unit.identity = identities.get(unit.id);
});

function showTitle() {
  const name = run?.recording.files[0]?.split(/[\\/]/).pop() || data.folder;
  document.title = `${name} · spikecube report`;
  byId("name").textContent = name;
  byId("origin").textContent = run
    ? `Sorted by spikecube ${run.version} on ${run.device}`
    : "This folder has no spikecube.json, so the sorter's warnings, motion and timings are unknown.";
}

function showWarnings() {
  const warnings = [...(run?.warnings ?? []), ...data.warnings];
  if (units.length === 0) warnings.push("The result has no spikes.");
  const box = byId("warnings");
  box.hidden = !run && warnings.length === 0;
  box.classList.toggle("none", warnings.length === 0);
  box.firstChild.textContent = warnings.length ? counted(warnings.length, "warning") : "No warnings";
  for (const warning of warnings) add(box.lastChild, "li", warning);
}

function showFigures() {
  const figures = [
    ["Units", number(units.length)],
    ["Labelled good", number(units.filter((unit) => unit.label?.toLowerCase() === "good").length)],
    ["Spikes", number(units.reduce((sum, unit) => sum + unit.spikes, 0))],
    [run || data.recorded ? "Length sorted" : "Last spike at", duration(span[1] - span[0])],
    ["Channels", number(data.positions?.length)],
    ["Sample rate", `${number(clock.rate)} Hz`],
  ];
  if (run?.day) {
    const kept = run.day.units.filter((identity) => identity.candidate === identity.id);
    figures.push(["Kept their id", number(kept.length)], ["Earlier units absent", number(run.day.absent.length)]);
  }
  if (run) figures.push(["Time to sort", duration(run.seconds.reduce((sum, stage) => sum + stage.seconds, 0))]);
  for (const [name, value] of figures) {
    const pair = add(byId("figures"), "div");
    add(pair, "dt", name);
    add(pair, "dd", value);
  }
}

function flattened(value, path) {
  if (value === null || typeof value !== "object" || Array.isArray(value)) {
    return [[path.join("."), typeof value === "string" ? value : JSON.stringify(value)]];
  }
  return Object.entries(value).flatMap(([key, inner]) => flattened(inner, [...path, key]));
}

function showRun() {
  const longest = extent(run.seconds.map((stage) => stage.seconds))[1];
  for (const { stage, seconds } of run.seconds) {
    const [row] = addRows(byId("stages"), [[stage, `${seconds.toFixed(2)} s`, ""]]);
    const bar = Object.assign(add(row.lastChild, "div"), { className: "bar" });
    bar.style.width = `${(100 * seconds) / (longest || 1)}%`;
  }
  const memory = ["host", "device"].map((kind) => [`Peak ${kind} memory`, run.peak_memory[`${kind}_bytes`]]);
  addRows(byId("facts"), [
    ...run.recording.files.map((file, at) => [at ? "" : "Recording", file]),
    ["Samples", `${number(clock.first)} to ${number(clock.end)}`],
    ["Device", run.device],
    ...(run.day?.shifts ?? []).map(({ shank, shift_um: shifts }) => [
      `Shift of shank ${shank} since the model`,
      `${[...new Set([Math.min(...shifts), Math.max(...shifts)])].map((um) => number(um)).join(" to ")} µm`,
    ]),
    ...memory.filter(([, bytes]) => bytes !== null).map(([name, bytes]) => [name, `${number(bytes / 2 ** 20)} MiB`]),
  ]);
  addRows(byId("settings"), flattened(run.settings ?? {}, []));
}

showTitle();
showWarnings();
showFigures();
if (run) showRun();
byId("run").hidden = !run;
