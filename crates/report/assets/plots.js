// The plots of units that both pages have. `result` is the data of the folder that the units are of.

const spanOf = ({ clock }) => [clock.first / clock.rate, clock.end / clock.rate];
const secondsAt = ({ clock }, tick) => (clock.first + (tick / 1e4) * (clock.end - clock.first)) / clock.rate;

// Draws `traces`, each `{ channel, values, colour, width }`, at their channels' places, with a scale.
function drawOnProbe(canvas, result, traces, step, unitName) {
  const { pen, width, height } = blank(canvas);
  // Channels keep their order across and along the shank, on an even grid.
  const site = ({ channel }) => result.positions?.[channel] ?? [0, channel];
  const [xs, ys] = [0, 1].map((axis) => [...new Set(traces.map((t) => site(t)[axis]))].sort((a, b) => a - b));
  const [cell, floor] = [Math.min((width - 20) / xs.length, 200), height - 24];
  const [low, high] = extent(traces.flatMap((trace) => trace.values));
  const size = Math.max(-low, high) || 1, peak = floor / Math.min(ys.length + 0.8, 3.5);
  const pitch = Math.min((floor - (1.05 * peak * (high - low)) / size) / Math.max(ys.length - 1, 1), 1.2 * peak);
  const middle = floor / 2 + (((low + high) / 2) * peak) / size;
  const perValue = (0.9 * cell) / Math.max(...traces.map((trace) => trace.values.length - 1), 1);
  for (const trace of traces) {
    const left = width / 2 + (xs.indexOf(site(trace)[0]) - xs.length / 2) * cell;
    const base = middle - (ys.indexOf(site(trace)[1]) - (ys.length - 1) / 2) * pitch;
    const points = trace.values.map((value, time) => [left + time * perValue, base - (value / size) * peak]);
    line(pen, points, trace.colour, trace.width);
  }
  const bar = ticks([0, size], 2)[1] ?? 0, millisecond = (result.clock.rate / 1000 / step) * perValue;
  const corner = [4, height - 8];
  line(pen, [[4, corner[1] - (bar / size) * peak], corner, [4 + millisecond, corner[1]]], INK, 1.5);
  pen.textAlign = "left";
  pen.fillText(`1 ms, ${bar} ${unitName}`, 12 + millisecond, corner[1]);
}

// One unit has its main channel in colour; several have a colour each.
function drawWaveforms(canvas, result, shown) {
  const traces = shown.flatMap(({ waveform }, index) => {
    return (waveform ? unpack(waveform.rows) : []).map((values, slot) => {
      const colour = slot && shown.length === 1 ? "#7b8696" : colourOf(index);
      return { channel: waveform.channels[slot], values, colour, width: slot ? 1.1 : 2 };
    });
  });
  if (!traces.length) return lacking(canvas, "The folder has no template for this unit.");
  const { step } = shown.find((unit) => unit.waveform).waveform;
  drawOnProbe(canvas, result, traces.reverse(), step, result.amplitude_unit);
}

// One unit has a colour for each of its parts; several have a colour each.
function drawAmplitudes(canvas, result, shown) {
  const all = shown.flatMap((unit) => unit.amplitudes);
  if (!all.length) return lacking(canvas, "The folder has no amplitudes.");
  const range = extent([0, ...all]).map((end) => end * 1.1);
  const { pen, x, y } = axes(canvas, spanOf(result), range, "time (s)", `peak (${result.amplitude_unit})`);
  shown.forEach(({ ticks: times, amplitudes, spike_parts: parts }, index) => {
    amplitudes.forEach((size, at) => {
      pen.fillStyle = `${colourOf(shown.length > 1 ? index : (parts[at] ?? 0))}a0`;
      if (size !== null) pen.fillRect(x(secondsAt(result, times[at])) - 1.2, y(size) - 1.2, 2.4, 2.4);
    });
  });
}

// Lag 0 starts the second half of `counts`. The refractory period is shaded.
function drawCorrelogram(canvas, counts, bin, name = "lag (ms)") {
  if (!counts) return lacking(canvas, "The spike times are out of range.");
  const reach = (bin * counts.length) / 2, highest = Math.max(...counts, 4) * 1.05;
  const { pen, x, y } = axes(canvas, [-reach, reach], [0, highest], name, "pairs");
  pen.fillStyle = `${RED}22`;
  pen.fillRect(x(-1.5), y(highest), x(1.5) - x(-1.5), y(0) - y(highest));
  pen.fillStyle = BLUE;
  pen.beginPath();
  counts.forEach((count, at) => pen.rect(x(at * bin - reach), y(count), x(bin) - x(0), y(0) - y(count)));
  pen.fill();
}
