// The drift map, the motion estimate and the probe. They share a range of depths, which a drag narrows.

const { drift } = data;
const sites = data.positions ?? [];
const placed = units.filter((unit) => unit.position);
const allDepths = extent([...sites, ...placed.map((unit) => unit.position)].map((at) => at[1]), 0.01, 15);
// Small spikes are drawn first and faintly.
const bySize = Uint32Array.from(drift.ticks.keys()).sort((a, b) => drift.amplitudes[a] - drift.amplitudes[b]);
let depths = allDepths, driftPlot, driftPicture, probePlot;

function drawDrift() {
  driftPlot = axes(byId("drift"), span, depths, "time (s)", "depth (µm)");
  const { pen, x, y, top, bottom } = driftPlot;
  const [shank, size] = [byId("shank").value, bySize.length > 20000 ? 1.1 : 2];
  pen.fillStyle = INK;
  bySize.forEach((spike, rank) => {
    if (shank && shankOf(units[drift.units[spike]]) !== Number(shank)) return;
    pen.globalAlpha = 0.07 + 0.6 * ((rank + 1) / bySize.length) ** 3;
    pen.fillRect(x(tickSeconds(drift.ticks[spike])), y(drift.depths[spike]) - size / 2, size, size);
  });
  Object.assign(pen, { globalAlpha: 0.35, fillStyle: "#e3a018" });
  for (const [from, to] of (run?.blanked ?? []).map((stretch) => stretch.map((sample) => x(sample / clock.rate)))) {
    pen.fillRect(from, top, Math.max(to - from, 1.5), bottom - top);
  }
  pen.globalAlpha = 1;
  for (const at of (run?.recording.boundaries ?? []).map((sample) => x(sample / clock.rate))) {
    line(pen, [[at, top], [at, bottom]], GREY);
  }
  const motion = run?.motion[0];
  motion?.depths_um.forEach((depth, at) => {
    line(pen, motion.times_s.map((time, row) => [x(time), y(depth + motion.displacement_um[row][at])]), RED, 1.3);
  });
  const { width, height } = pen.canvas;
  driftPicture = width && height ? pen.getImageData(0, 0, width, height) : null;
}

function restoreDrift() {
  if (driftPicture) driftPlot.pen.putImageData(driftPicture, 0, 0);
}

function markInDrift(unit) {
  const { pen, x, y } = driftPlot, index = units.indexOf(unit);
  restoreDrift();
  pen.fillStyle = BLUE;
  drift.units.forEach((owner, spike) => {
    if (owner === index) pen.fillRect(x(tickSeconds(drift.ticks[spike])), y(drift.depths[spike]) - 1, 2, 2);
  });
}

function drawMotion() {
  const { times_s: times, depths_um: levels, displacement_um: rows } = run.motion[0];
  const { pen, x, y } = axes(byId("motion"), span, extent(rows.flat(), 0.1, 1), "time (s)", "motion (µm)");
  levels.forEach((_, at) => {
    pen.globalAlpha = 0.3 + (0.7 * (at + 1)) / levels.length;
    line(pen, times.map((time, row) => [x(time), y(rows[row][at])]), RED, 1.3);
  });
}

function drawProbe(selected) {
  const across = extent([...sites, ...placed.map((unit) => unit.position)].map((at) => at[0]), 0.08, 10);
  probePlot = axes(byId("probe"), across, depths, "x (µm)", "depth (µm)");
  const { pen, x, y } = probePlot;
  const side = Math.min(Math.max(y(0) - y(10), 2), 10);
  pen.fillStyle = "#cdd3dc";
  for (const [siteX, siteY] of sites) pen.fillRect(x(siteX) - side / 2, y(siteY) - side / 2, side, side);
  const largest = extent(placed.map((unit) => unit.amplitude))[1] || 1;
  for (const unit of selected.position ? [...placed, selected] : placed) {
    pen.beginPath();
    pen.arc(x(unit.position[0]), y(unit.position[1]), 2 + 4 * Math.sqrt(Math.abs(unit.amplitude / largest)), 0, 7);
    Object.assign(pen, { fillStyle: labelColour(unit.label), strokeStyle: "#fff", lineWidth: 0.7 });
    if (unit === selected) Object.assign(pen, { strokeStyle: BLUE, lineWidth: 3 });
    pen.fill();
    pen.stroke();
  }
}

function setUpMaps(redraw, select) {
  const spikes = units.reduce((sum, unit) => sum + unit.spikes, 0);
  byId("drift-note").textContent = [
    drift.ticks.length < spikes ? `${number(drift.ticks.length)} of ${number(spikes)} spikes.` : "",
    drift.by_spike ? "" : "The folder has no spike positions, so each spike is at its unit's main channel.",
    `Darker is larger; blue is the chosen unit${run?.motion.length ? "; red is the motion estimate" : ""}.`,
    run && !run.motion.length ? "No motion was estimated." : "",
    "Drag to zoom in depth, click to zoom out.",
  ].join(" ");
  byId("motion").hidden = !run?.motion.length;
  for (const label of [...new Set(units.map((unit) => unit.label))].sort().slice(0, 8)) {
    addKey(byId("legend"), label ?? "no label", labelColour(label));
  }

  const shanks = [...new Set(data.shanks)].sort((a, b) => a - b);
  byId("shank").append(new Option("All shanks", ""), ...shanks.map((shank) => new Option(`Shank ${shank}`, shank)));
  Object.assign(byId("shank"), { hidden: shanks.length < 2, onchange: redraw });

  let from = null;
  Object.assign(byId("drift"), {
    onpointerdown(event) {
      from = event.offsetY;
      event.target.setPointerCapture(event.pointerId);
    },
    onpointermove({ offsetY: to, target }) {
      if (from === null) return;
      restoreDrift();
      driftPlot.pen.fillStyle = `${BLUE}30`;
      driftPlot.pen.fillRect(0, from, target.clientWidth, to - from);
    },
    onpointerup({ offsetY: to }) {
      if (from === null) return;
      depths = Math.abs(to - from) < 5 ? allDepths : extent([from, to].map(driftPlot.yAt));
      from = null;
      redraw();
    },
    onpointercancel: () => (from = null),
  });
  byId("probe").onclick = ({ offsetX, offsetY }) => {
    const distance = ({ position: [x, y] }) => Math.hypot(probePlot.x(x) - offsetX, probePlot.y(y) - offsetY);
    if (placed.length) select(placed.reduce((best, unit) => (distance(unit) < distance(best) ? unit : best)));
  };
}
