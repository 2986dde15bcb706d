// The noise by channel and time, and the artefacts. Both show even if the result has no spikes, which they may explain.

const { noise, artefacts } = data;
// Later bands are drawn over earlier ones, so that a fault narrower than a pixel still shows.
const NOISE_BANDS = [
  { name: "usual", colour: "#e3edf3", holds: (level) => level >= 0.7 && level < 1.3 },
  { name: "left out", colour: "#9aa3b0", holds: (level) => level === null },
  { name: "below 0.7×", colour: "#7fb0e6", holds: (level) => level > 0 && level < 0.7 },
  { name: "1.3 to 2×", colour: "#f5cf6b", holds: (level) => level >= 1.3 && level < 2 },
  { name: "2 to 4×", colour: "#ec8434", holds: (level) => level >= 2 && level < 4 },
  { name: "4× or more", colour: "#b8251a", holds: (level) => level >= 4 },
  { name: "flat, and masked", colour: INK, holds: (level) => level === 0 },
];
const LEAST_PIXELS = 2;

function drawNoise() {
  const { levels, first_channel: first, channels_per_cell: step } = noise;
  const channelEdge = (cell) => first + cell * step - 0.5;
  const range = [channelEdge(0), channelEdge(levels[0].length)];
  const labels = ticks(range, 6).filter(Number.isInteger).map((channel) => ({ value: channel, text: channel }));
  const { pen, x, y } = axes(byId("noise"), span, range, "time (s)", "channel", labels);
  // Whole pixels leave no seam between cells.
  const lefts = [span[0], ...noise.edges_s, span[1]].map((time) => Math.round(x(time)));
  const bottoms = Array.from({ length: levels[0].length + 1 }, (_, cell) => Math.round(y(channelEdge(cell))));
  for (const { colour, holds } of NOISE_BANDS) {
    pen.fillStyle = colour;
    levels.forEach((row, time) => {
      const width = Math.max(lefts[time + 1] - lefts[time], LEAST_PIXELS);
      row.forEach((level, cell) => {
        const height = Math.max(bottoms[cell] - bottoms[cell + 1], LEAST_PIXELS);
        if (holds(level)) pen.fillRect(lefts[time], bottoms[cell + 1], width, height);
      });
    });
  }
}

function showNoise() {
  for (const { name, colour } of NOISE_BANDS) {
    addKey(byId("noise-legend"), name, colour);
  }
  drawNoise();
  addEventListener("resize", drawNoise);
}

// One row for each class, in the table's order from the top.
function drawArtefacts() {
  const { listed } = artefacts;
  const labels = listed.map((_, at) => ({ value: -at, text: at + 1 }));
  const { pen, x, y } = axes(byId("artefact-times"), span, [0.5 - listed.length, 0.5], "time (s)", "class", labels);
  pen.fillStyle = RED;
  listed.forEach((artefact, at) => {
    for (const tick of artefact.ticks) pen.fillRect(x(tickSeconds(tick)) - 0.75, y(-at) - 6, 1.5, 12);
  });
}

function showArtefacts() {
  const { classes, listed } = artefacts;
  byId("artefact-note").textContent = [
    classes ? `${counted(classes, "class", "classes")} found and subtracted.` : "None were found.",
    listed.length < classes ? `These are the ${listed.length} with the most events; spikecube.json has all.` : "",
  ].join(" ").trim();
  byId("artefact-list").hidden = classes === 0;
  if (classes === 0) return;

  const table = byId("artefacts");
  for (const name of ["class", "kind", "channel", `peak (${amplitudeUnit})`, "events"]) {
    add(table.tHead.rows[0], "th", name);
  }
  const cells = ({ kind, channel, peak, events }, at) => [at + 1, kind, channel, number(peak), number(events)];
  addRows(table.tBodies[0], listed.map(cells));
  byId("artefact-times").style.height = `${52 + 20 * listed.length}px`;
  drawArtefacts();
  addEventListener("resize", drawArtefacts);
}

byId("noise-card").hidden = !noise;
byId("artefact-card").hidden = !artefacts;
if (noise) showNoise();
if (artefacts) showArtefacts();
