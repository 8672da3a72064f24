"use strict";

// A row for each layer and a column for each expert. A cell's colour is its load over its layer's mean, on a
// fixed scale, so that an even layer looks calm however busy it is.

const MAP_MARGIN = { left: 46, top: 18 };
const RECENT_HALF_LIFE_SECONDS = 10;
const MAX_SHARES = 4;

const loads = { all: [], recent: [] };
let mapLayout = null;

const themeValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

/** Paints the legend, and returns its pixels as the function from even shares to a colour. */
function drawRamp() {
  const ramp = byId("ramp").getContext("2d", { willReadFrequently: true });
  const { width } = ramp.canvas;
  const gradient = ramp.createLinearGradient(0, 0, width, 0);
  themeValue("--heat").split(/\s+/).forEach((color, i, all) => gradient.addColorStop(i / (all.length - 1), color));
  ramp.fillStyle = gradient;
  ramp.fillRect(0, 0, width, 1);
  const pixels = ramp.getImageData(0, 0, width, 1).data;
  const colors = Array.from({ length: width }, (_, x) => `rgb(${pixels.subarray(4 * x, 4 * x + 3).join()})`);
  return (shares) => colors[Math.round((width - 1) * Math.sqrt(Math.min(shares / MAX_SHARES, 1)))];
}

/** The layers that have experts, with each expert's load in even shares. */
function mapRows() {
  const chosen = loads[document.querySelector("#span :checked").value];
  const rows = chosen.map((routes, layer) => {
    const mean = sum(routes) / routes.length;
    return { layer, routes, shares: routes.map((count) => (mean > 0 ? count / mean : 0)) };
  });
  return rows.filter((row) => row.routes.length > 0);
}

function layOutMap(rows) {
  const experts = Math.max(...rows.map((row) => row.routes.length));
  const room = byId("map-frame").clientWidth - MAP_MARGIN.left;
  const cellWidth = Math.min(Math.max(room / experts, 3), 64);
  const cellHeight = Math.min(Math.max(Math.floor(400 / rows.length), 6), 24);
  return { rows, experts, cellWidth, cellHeight };
}

function drawAxes(context, { rows, experts, cellWidth, cellHeight }) {
  const stride = (room, size) => 2 ** Math.max(Math.ceil(Math.log2(room / size)), 0);
  Object.assign(context, { fillStyle: themeValue("--quiet"), font: "10px system-ui, sans-serif" });
  context.textBaseline = "middle";
  context.fillText("expert", 0, MAP_MARGIN.top / 2 - 2);
  for (let expert = 0; expert < experts; expert += stride(36, cellWidth)) {
    context.fillText(expert, MAP_MARGIN.left + expert * cellWidth, MAP_MARGIN.top / 2 - 2);
  }
  context.textAlign = "right";
  for (let i = 0; i < rows.length; i += stride(20, cellHeight)) {
    const label = i === 0 ? `layer ${rows[i].layer}` : rows[i].layer;
    context.fillText(label, MAP_MARGIN.left - 6, MAP_MARGIN.top + (i + 0.5) * cellHeight);
  }
}

function drawCells(context, { rows, cellWidth, cellHeight }) {
  const colorOf = drawRamp();
  // Edges fall on the screen's own pixels, or narrow cells would blur into each other.
  const sharp = (length) => Math.round(length * devicePixelRatio) / devicePixelRatio;
  const left = (expert) => sharp(MAP_MARGIN.left + expert * cellWidth);
  const gap = cellWidth >= 6 ? 1 : 0;
  rows.forEach(({ shares }, i) => {
    shares.forEach((share, expert) => {
      context.fillStyle = colorOf(share);
      const width = left(expert + 1) - left(expert) - gap;
      context.fillRect(left(expert), sharp(MAP_MARGIN.top + i * cellHeight), width, sharp(cellHeight - 1));
    });
  });
}

function describeBalance(rows) {
  if (rows.length === 0) return "No routes to show.";
  const size = `${counted(rows.length, "layer")} × ${mapLayout.experts}`;
  const most = Math.max(...rows.map((row) => Math.max(...row.shares)));
  return most > 0 ? `${size}; the busiest has ${most.toFixed(1)} × an even share` : `${size}; no routes yet`;
}

function drawMap() {
  const rows = mapRows();
  byId("map-frame").hidden = byId("map-key").hidden = rows.length === 0;
  mapLayout = layOutMap(rows);
  byId("balance").textContent = describeBalance(rows);
  if (rows.length === 0) return;

  const canvas = byId("map");
  const width = Math.floor(MAP_MARGIN.left + mapLayout.experts * mapLayout.cellWidth);
  const height = MAP_MARGIN.top + rows.length * mapLayout.cellHeight;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  drawCells(context, mapLayout);
  drawAxes(context, mapLayout);
}

function showExperts(now, previous) {
  const kept = 0.5 ** ((now.uptime_seconds - previous.uptime_seconds) / RECENT_HALF_LIFE_SECONDS);
  loads.all = now.expert_load;
  loads.recent = now.expert_load.map((routes, layer) =>
    routes.map((count, expert) => {
      const news = Math.max(count - (previous.expert_load[layer]?.[expert] ?? 0), 0);
      return kept * (loads.recent[layer]?.[expert] ?? 0) + news;
    }),
  );
  drawMap();
}

function describeCell(x, y) {
  const row = mapLayout?.rows[Math.floor((y - MAP_MARGIN.top) / mapLayout.cellHeight)];
  const expert = row && Math.floor((x - MAP_MARGIN.left) / mapLayout.cellWidth);
  if (row?.routes[expert] === undefined) return "Point at an expert for its figures.";
  const routes = counted(Math.round(row.routes[expert]), "route");
  return `Layer ${row.layer}, expert ${expert}: ${routes}, ${row.shares[expert].toFixed(2)} × an even share`;
}

for (const type of ["pointermove", "pointerdown"]) {
  byId("map").addEventListener(type, (event) => {
    byId("pointed").textContent = describeCell(event.offsetX, event.offsetY);
  });
}
byId("pointed").textContent = describeCell(0, 0);
byId("span").addEventListener("change", drawMap);
addEventListener("resize", drawMap);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawMap);
