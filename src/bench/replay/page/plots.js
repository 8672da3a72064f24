"use strict";

const FRAME = { left: 48, right: 548, top: 10, bottom: 212 };
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });

/** Strings become text nodes, which is what keeps a server's words from ever being markup. */
function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

/** From 0 to a round number that is at least the largest of `values`, laid between two pixels. */
function axis(values, from, to) {
  const most = values.reduce((a, b) => Math.max(a, b), 0) || 1;
  const decade = 10 ** Math.floor(Math.log10(most / 6));
  const step = decade * [1, 2, 5, 10].find((multiple) => 6 * multiple * decade >= 0.999 * most);
  const ticks = Array.from({ length: Math.ceil(most / step - 1e-9) + 1 }, (_, i) => i * step);
  return { ticks, end: ticks.at(-1), place: (value) => from + ((to - from) * value) / ticks.at(-1) };
}

/** Each of `series` has `points`, a `style`, and perhaps a `name` and `dots`. A `limit` is a level to mark. */
function plot(title, xLabel, series, limit) {
  const svg = document.getElementById("plot").content.firstElementChild.cloneNode(true);
  svg.ariaLabel = title;
  const draw = (tag, attributes, text = "") => {
    const node = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.textContent = text;
  };
  const points = series.flatMap((each) => each.points);
  const x = axis(points.map((point) => point[0]), FRAME.left, FRAME.right);
  const y = axis(points.map((point) => point[1]), FRAME.bottom, FRAME.top);

  for (const tick of y.ticks) {
    draw("line", { class: "grid", x1: FRAME.left, x2: FRAME.right, y1: y.place(tick), y2: y.place(tick) });
    draw("text", { x: FRAME.left - 8, y: y.place(tick) + 4, "text-anchor": "end" }, rounded.format(tick));
  }
  for (const tick of x.ticks) {
    draw("text", { x: x.place(tick), y: FRAME.bottom + 16, "text-anchor": "middle" }, rounded.format(tick));
  }
  draw("text", { x: (FRAME.left + FRAME.right) / 2, y: FRAME.bottom + 34, "text-anchor": "middle" }, xLabel);

  const level = { name: "SLO", style: "bad dashed", points: [[0, limit], [x.end, limit]] };
  const shown = limit && limit <= y.end ? [...series, level] : series;
  for (const each of shown) {
    const placed = each.points.map(([a, b]) => [x.place(a).toFixed(1), y.place(b).toFixed(1)]);
    if (each.dots) placed.forEach(([cx, cy]) => draw("circle", { class: each.style, cx, cy, r: 2.4 }));
    else draw("polyline", { class: each.style, points: placed.join(" ") });
  }
  const named = shown.filter((each) => each.name && each.points.length > 0);
  const legend = element("p", "legend quiet", ...named.map((each) => element("span", each.style, `● ${each.name}`)));
  return element("section", "card", element("h2", "", title), legend, svg);
}

/** The running total of [time, change] pairs, as the corners of a staircase. */
function staircase(changes) {
  let total = 0;
  const inOrder = [...changes].sort((a, b) => a[0] - b[0]);
  return inOrder.flatMap(([time, change]) => [[time, total], [time, (total += change)]]);
}
