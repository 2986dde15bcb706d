// The data, and what every part of a page draws with. Users' text only ever goes into text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

const INK = "#1c2430", GREY = "#5d6878", FAINT = "#e6e9ee", BLUE = "#2563c9", RED = "#d6402f";
// Units that are drawn together have these, in turn.
const COLOURS = [BLUE, "#e0711c", "#12926b", "#a04bc4", "#c9368b", "#7a6a1f"];
const colourOf = (index) => COLOURS[index] ?? GREY;
const LABELS = new Map([["good", "#12926b"], ["mua", "#e3a018"], ["noise", "#9aa3b0"]]);
const labelColour = (label) => LABELS.get(label?.toLowerCase()) ?? "#7d6fd0";

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
function number(value) {
  if (!Number.isFinite(value)) return "–";
  if (Number.isInteger(value) || Math.abs(value) >= 100) return WHOLE.format(value);
  return Math.abs(value) < 1e-3 ? value.toExponential(1) : value.toPrecision(3);
}

function duration(seconds) {
  if (seconds >= 7200) return `${number(seconds / 3600)} h`;
  return seconds >= 600 ? `${number(seconds / 60)} min` : `${number(seconds)} s`;
}

const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;

function add(parent, tag, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

function addRows(table, rows) {
  return rows.map((cells) => {
    const row = add(table, "tr");
    for (const cell of cells) add(row, "td", cell);
    return row;
  });
}

// Adds text after a dot of this colour.
const addKey = (parent, text, colour) => add(parent, "span", text).style.setProperty("--colour", colour);

// Fills `group` with a button for each of `names`, of which one is pressed. A click calls `choose` with its index.
function offer(group, names, choose, pressed = 0) {
  group.replaceChildren();
  const press = (index) => [...group.children].forEach((button, at) => (button.ariaPressed = at === index));
  names.forEach((name, index) => {
    add(group, "button", name).onclick = () => {
      press(index);
      choose(index);
    };
  });
  press(pressed);
}

// Marks a row of a table in a scroller. Only the table scrolls, so that the page stays where it is.
function highlight(row) {
  const [table, scroller] = [row.closest("table"), row.closest(".scroller")];
  table.querySelector(".selected")?.classList.remove("selected");
  row.classList.add("selected");
  const [highest, lowest] = [table.tHead.offsetHeight, scroller.clientHeight - row.offsetHeight];
  scroller.scrollTop = Math.max(Math.min(scroller.scrollTop, row.offsetTop - highest), row.offsetTop - lowest);
}

// The arrow keys click the row before or after the marked one.
function stepWithKeys(scroller) {
  scroller.onkeydown = (event) => {
    const shown = [...scroller.querySelectorAll("tbody tr:not([hidden])")];
    const next = shown[shown.indexOf(scroller.querySelector(".selected")) + { ArrowDown: 1, ArrowUp: -1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    next.click();
  };
}

// Rows of numbers, from a byte for each.
function unpack({ full_scale: scale, width, bytes }) {
  const stored = Int8Array.from(atob(bytes), (byte) => byte.charCodeAt(0));
  const values = Array.from(stored, (value) => (value / 127) * scale);
  return Array.from({ length: values.length / width }, (_, row) => values.slice(row * width, (row + 1) * width));
}

// The lowest and highest value, widened by a share of their distance and by at least `least`.
function extent(values, share = 0, least = 0) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  if (low > high) [low, high] = [0, 0];
  const margin = Math.max(share * (high - low), least);
  return [low - margin, high + margin];
}

// About `count` round values in a range.
function ticks([low, high], count) {
  const rough = (high - low) / Math.max(count, 2), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.8), first = Math.ceil(low / step);
  const length = Math.min(Math.floor(high / step) - first + 1, 50);
  return Array.from({ length }, (_, index) => Number(((first + index) * step).toPrecision(12)));
}

// Clears a canvas and sizes it to the screen's pixels.
function blank(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  Object.assign(pen, { fillStyle: GREY, textAlign: "center", textBaseline: "middle" });
  return { pen, width, height };
}

function lacking(canvas, message) {
  const { pen, width, height } = blank(canvas);
  pen.fillText(message, width / 2, height / 2);
}

function line(pen, points, colour, width = 1) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  Object.assign(pen, { strokeStyle: colour, lineWidth: width, lineJoin: "round" });
  pen.stroke();
}

// Draws axes, clips to their inside, and gives the maps from values to pixels, and back for y. `yLabels`, a list
// of `{ value, text }`, replaces the round values along y.
function axes(canvas, xs, ys, xName, yName, yLabels) {
  const { pen, width, height } = blank(canvas);
  const [left, right, top, bottom] = [62, width - 14, 10, height - 38];
  [xs, ys] = [xs, ys].map(([low, high]) => (high > low ? [low, high] : [low, low + 1]));
  const x = (value) => left + ((value - xs[0]) / (xs[1] - xs[0])) * (right - left);
  const y = (value) => bottom - ((value - ys[0]) / (ys[1] - ys[0])) * (bottom - top);
  for (const tick of ticks(xs, (right - left) / 70)) {
    line(pen, [[x(tick), bottom], [x(tick), bottom + 4]], GREY);
    pen.fillText(tick, x(tick), bottom + 13);
  }
  pen.fillText(xName, (left + right) / 2, height - 8);
  pen.save();
  pen.rotate(-Math.PI / 2);
  pen.fillText(yName, -(top + bottom) / 2, 8);
  pen.restore();
  pen.textAlign = "right";
  yLabels ??= ticks(ys, (bottom - top) / 45).map((value) => ({ value, text: value }));
  for (const { value, text } of yLabels) {
    line(pen, [[left, y(value)], [right, y(value)]], FAINT);
    pen.fillText(text, left - 6, y(value));
  }
  line(pen, [[left, bottom], [right, bottom]], GREY);
  pen.beginPath();
  pen.rect(left, top, right - left, bottom - top);
  pen.clip();
  return { pen, x, y, top, bottom, yAt: (pixel) => ys[0] + ((bottom - pixel) / (bottom - top)) * (ys[1] - ys[0]) };
}
