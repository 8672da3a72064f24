"use strict";

// The tiles and the table of ranks. Each is drawn from two statuses, a few seconds apart.

const TILE_POINTS = 60;

function rate(now, before, read) {
  const seconds = now.uptime_seconds - before.uptime_seconds;
  return seconds > 0 ? Math.max(read(now) - read(before), 0) / seconds : 0;
}

const overReplicas = (status, key) => sum(status.replicas.map((replica) => replica[key]));
const overDrafters = (status, key) => sum(status.drafters.map((drafter) => drafter[key]));
const acceptance = (now, before) =>
  (overDrafters(now, "accepted_tokens") - overDrafters(before, "accepted_tokens")) /
  (overDrafters(now, "draft_tokens") - overDrafters(before, "draft_tokens"));
const acceptanceByDrafter = (status) =>
  status.drafters
    .filter(({ draft_tokens }) => draft_tokens)
    .map(({ name, draft_tokens, accepted_tokens }) => `${name} ${percent(accepted_tokens / draft_tokens)}`);
const meanFirstToken = (now, before) =>
  (now.first_token_seconds - before.first_token_seconds) / (now.first_tokens - before.first_tokens);

const TILES = [
  {
    title: "Output tokens/s",
    value: (now, before) => rate(now, before, (status) => status.generated_tokens),
    note: (now) => `${rounded.format(now.generated_tokens)} in all`,
  },
  {
    title: "Prompt tokens/s",
    value: (now, before) => rate(now, before, (status) => status.prompt_tokens),
    note: (now) => `${percent(now.cached_tokens / (now.prompt_tokens || 1))} were cached`,
  },
  {
    title: "Time to first token",
    value: meanFirstToken,
    format: duration,
    note: (now) => (now.first_tokens ? `${duration(now.first_token_seconds / now.first_tokens)} overall` : "no requests yet"),
  },
  {
    title: "Drafts accepted",
    value: acceptance,
    format: percent,
    top: 1,
    note: (now) => acceptanceByDrafter(now).join(", ") || "no drafts yet",
  },
  {
    title: "Requests running",
    value: (now) => overReplicas(now, "running"),
    note: (now) => `${overReplicas(now, "waiting") + now.unplaced_requests} waiting`,
  },
  {
    title: "KV cache in use",
    value: (now) => overReplicas(now, "cache_use") / now.replicas.length,
    format: percent,
    top: 1,
    note: (now) => `of ${counted(now.replicas.length, "replica")}`,
  },
].map((tile) => {
  const node = byId("tiles").appendChild(byId("tile").content.firstElementChild.cloneNode(true));
  node.querySelector("h3").textContent = tile.title;
  return { format: rounded.format, ...tile, node, history: [] };
});

function showTiles(now, before) {
  for (const { node, history, ...tile } of TILES) {
    const value = tile.value(now, before);
    node.querySelector("b").textContent = Number.isFinite(value) ? tile.format(value) : "–";
    node.querySelector("small").textContent = tile.note(now);

    if (history.push(value || 0) > TILE_POINTS) history.shift();
    const top = tile.top ?? (Math.max(...history) || 1);
    const x = (i) => 100 - (100 * (history.length - 1 - i)) / (TILE_POINTS - 1);
    const points = history.map((each, i) => `${x(i)},${96 - (90 * each) / top}`).join(" ");
    node.querySelector("polyline").setAttribute("points", points);
    node.querySelector("polygon").setAttribute("points", `${x(0)},100 ${points} 100,100`);
  }
}

function cell(main, detail, className = "") {
  const node = element("td", className, main, element("small", "quiet", detail));
  node.title = typeof main === "string" ? `${main}\n${detail}` : detail;
  return node;
}

/** `shares` has the width of each part, by its class. */
function bar(shares) {
  const parts = Object.entries(shares).map(([className, share]) => {
    const node = element("i", className);
    node.style.width = `${100 * share}%`;
    return node;
  });
  return element("div", "bar", ...parts);
}

function timeCell(busy, waiting) {
  return cell(bar({ busy, waiting }), `${percent(busy)} busy, ${percent(waiting)} waiting`);
}

function holdingsCell(rank, status) {
  if (rank.role === "ffn") return cell(byteSize(rank.expert_bytes), "of experts");
  const { running, waiting, cache_use } = status.replicas.find(({ index }) => index === rank.replica);
  return cell(`${running} running, ${waiting} waiting`, `${percent(cache_use)} of its cache`);
}

function rankRow(rank, now, before) {
  const sameRank = (status) => status.ranks.find(({ role, index }) => role === rank.role && index === rank.index);
  const perSecond = (key) => rate(now, before, (status) => (sameRank(status) ?? rank).activity[key]);
  const busy = Math.min(perSecond("busy_seconds"), 1);
  const state = element("span", "state", rank.state);
  state.dataset.state = rank.state;
  const past = [rank.restarts ? counted(rank.restarts, "restart") : "", rank.last_loss].filter(Boolean);
  const process = rank.pid ? [`pid ${rank.pid}`, rank.isa, counted(rank.threads, "thread")].filter(Boolean) : [];
  return element(
    "tr",
    "",
    rank.role === "ffn"
      ? cell(`FFN ${rank.index}`, rank.transports.join(", "))
      : cell(`Attention ${rank.index}`, [`replica ${rank.replica}`, ...rank.transports].join(", ")),
    cell(state, past.join(": ")),
    cell(rank.host, process.join(", ")),
    timeCell(busy, Math.min(perSecond("waiting_seconds"), 1 - busy)),
    holdingsCell(rank, now),
    cell(`${byteSize(perSecond("sent_bytes"))}/s out`, `${byteSize(perSecond("received_bytes"))}/s in`, "number"),
  );
}

function showRanks(now, before) {
  byId("ranks").replaceChildren(...now.ranks.map((rank) => rankRow(rank, now, before)));
  const losses = [
    `${counted(now.lost_ranks, "rank")} lost`,
    counted(now.ffn_failovers, "failover"),
    `${counted(now.replayed_requests, "request")} replayed`,
  ];
  byId("losses").textContent = now.lost_ranks ? losses.join(", ") : "";
}
