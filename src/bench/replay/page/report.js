"use strict";

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("report").textContent);
const { settings, requests } = report;
const completed = requests.filter((request) => request.outcome === "completed");
const failed = requests.filter((request) => request.outcome === "failed");

const figure = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 }).format;
const endOf = (request) => request.sent_seconds + request.latency_seconds;

function duration(seconds) {
  if (seconds === undefined) return "–";
  return seconds < 1 ? `${rounded.format(1000 * seconds)} ms` : `${rounded.format(seconds)} s`;
}

function table(title, rows) {
  const row = (cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)));
  return element("section", "card", element("h2", "", title), element("table", "", ...rows.map(row)));
}

function warnings() {
  return [
    report.unfinished > 0 && `The run was interrupted, with ${report.unfinished} requests unfinished.`,
    report.ran_late && "The client ran late, so the load was not the one asked for. This run is not valid.",
    ...report.failures.map(({ count, cause, detail }) => `${count} failed: ${cause}${detail && `: ${detail}`}`),
  ].filter(Boolean);
}

function tiles() {
  const offered = report.offered_input_tokens_per_second;
  const tpotLimit = settings.slo_tpot_seconds ? `, TPOT ≤ ${duration(settings.slo_tpot_seconds)}` : "";
  return [
    ["Completed", report.completed, `${report.failed} failed, in ${duration(report.duration_seconds)}`],
    ["Effective input tokens/s", figure(report.input_tokens_per_second), offered ? `${figure(offered)} offered` : "all offered at once"],
    ["Output tokens/s", figure(report.output_tokens_per_second), `${figure(report.requests_per_second)} requests/s`],
    ["Median TTFT", duration(report.ttft_seconds?.p50), `p99 ${duration(report.ttft_seconds?.p99)}`],
    ["Median TPOT", duration(report.tpot_seconds?.p50), `p99 ${duration(report.tpot_seconds?.p99)}`],
    [
      "Within the SLO",
      report.slo_share === null ? "–" : `${(100 * report.slo_share).toFixed(1)} %`,
      `TTFT ≤ ${duration(settings.slo_ttft_seconds)}${tpotLimit}`,
    ],
  ];
}

function percentilePlot(title, key, limit) {
  const values = completed.map((request) => request[key]).filter((value) => value !== null).sort((a, b) => a - b);
  const points = values.map((value, i) => [(100 * i) / (values.length - 1), value]);
  return values.length > 1 && plot(title, "percentile", [{ style: "first", points }], limit);
}

function ttftPlot(title, xLabel, key) {
  const series = [
    { name: "completed", style: "first", dots: true, points: completed.map((each) => [each[key], each.ttft_seconds]) },
    { name: "failed after", style: "bad", dots: true, points: failed.map((each) => [each[key], each.latency_seconds]) },
  ];
  return plot(title, xLabel, series, settings.slo_ttft_seconds);
}

function plots() {
  const sent = requests.map((request) => [request.sent_seconds, request.input_tokens]);
  const done = completed.map((request) => [endOf(request), request.input_tokens]);
  const open = [...requests.map((each) => [each.sent_seconds, 1]), ...[...completed, ...failed].map((each) => [endOf(each), -1])];
  return [
    plot("Input tokens so far", "seconds into the run", [
      { name: "sent", style: "second", points: staircase(sent) },
      { name: "completed", style: "first", points: staircase(done) },
    ]),
    plot("Open requests", "seconds into the run", [{ style: "first", points: staircase(open) }]),
    ttftPlot("TTFT in seconds, by arrival", "seconds into the run", "sent_seconds"),
    ttftPlot("TTFT in seconds, by length", "input tokens", "input_tokens"),
    percentilePlot("TTFT in seconds", "ttft_seconds", settings.slo_ttft_seconds),
    percentilePlot("TPOT in seconds", "tpot_seconds", settings.slo_tpot_seconds),
  ].filter(Boolean);
}

function latencyTable() {
  const columns = ["mean", "p50", "p90", "p99", "max"];
  const rows = { TTFT: report.ttft_seconds, TPOT: report.tpot_seconds, ITL: report.itl_seconds, "End to end": report.latency_seconds, "Send lag": report.send_lag_seconds };
  const figures = Object.entries(rows).map(([name, spread]) => [name, ...columns.map((key) => duration(spread?.[key]))]);
  return table("Latencies", [["", ...columns], ...figures]);
}

function settingsTable() {
  const given = Object.entries(settings).filter(([, value]) => value !== null);
  return table("Settings", given.map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]));
}

const rate = report.offered_requests_per_second;
document.title = `${settings.model} · Serving benchmark`;
byId("subject").textContent =
  `${settings.model} at ${settings.url}: ${settings.trace ?? "Poisson arrivals"}, ` +
  (rate ? `${figure(rate)} requests a second` : "all at once");
byId("warnings").append(...warnings().map((text) => element("p", "card", text)));
for (const [title, value, note] of tiles()) {
  byId("tiles").append(element("div", "card", element("p", "quiet", title), element("b", "", value), element("p", "quiet", note)));
}
byId("cards").append(...plots(), latencyTable(), settingsTable());
