// The chosen unit in the recording itself: single spikes, and a stretch of traces.

function drawSingles({ excerpt, waveform }, channels) {
  const traces = unpack(excerpt.singles).map((values, row) => {
    return { channel: waveform.channels[row % channels], values, colour: `${BLUE}58`, width: 1 };
  });
  drawOnProbe(byId("singles"), data, traces, excerpt.single_step, data.recorded.unit);
}

function drawTraces({ excerpt, waveform }, rows) {
  const depth = (slot) => sites[waveform.channels[slot]]?.[1] ?? waveform.channels[slot];
  const slots = [...rows.keys()].sort((a, b) => depth(a) - depth(b));
  const [low, high] = extent(rows.flat());
  const pitch = ticks([0, (high - low || 1) * 2], 3)[1];
  const labels = slots.map((slot, at) => ({ value: at * pitch, text: columnOf(waveform.channels[slot]) }));
  const ms = (samples) => (samples / clock.rate) * 1000;
  const range = [low * 1.05, (rows.length - 1) * pitch + high * 1.05];
  const length = ms(rows[0].length * excerpt.stretch_step);
  const { pen, x, y, top, bottom } = axes(byId("traces"), [0, length], range, "time (ms)", "channel", labels);
  pen.fillStyle = `${BLUE}28`;
  for (const mark of excerpt.marks) pen.fillRect(x(ms(mark) - 0.7), top, x(2) - x(0), bottom - top);
  slots.forEach((slot, at) => {
    const points = rows[slot].map((value, time) => [x(ms(time * excerpt.stretch_step)), y(at * pitch + value)]);
    line(pen, points, slot ? GREY : INK);
  });
  const from = (excerpt.first_sample / clock.rate).toFixed(3);
  byId("traces-name").textContent =
    `Band-passed traces from ${from} s, ${pitch} ${data.recorded.unit} apart. Its spikes are shaded.`;
}

function drawRecorded(unit) {
  byId("recorded").hidden = !unit.excerpt;
  byId("unrecorded").hidden = Boolean(unit.excerpt);
  byId("unrecorded").textContent = data.recorded
    ? "It has no template or no whole spike, so no single spikes are shown."
    : "For single spikes and traces, let dat_path in params.py name the recording, and run spikecube report.";
  if (!unit.excerpt) return;
  const rows = unpack(unit.excerpt.stretch);
  drawSingles(unit, rows.length);
  drawTraces(unit, rows);
}
