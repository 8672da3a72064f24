"use strict";

const POLL_MS = 1000;
const PATIENCE_MS = 10000;
const RATE_POLLS = 5; // ranks report now and then, so a rate over one poll would flicker

let statuses = [];

/** Lasts as long as the tab. A browser may forbid storage, and then the key is asked for at each visit. */
function keptKey(key) {
  try {
    if (key) sessionStorage.setItem("cleave-api-key", key);
    return sessionStorage.getItem("cleave-api-key") ?? "";
  } catch {
    return key ?? "";
  }
}

function showHealth(state, detail = "") {
  const health = byId("health");
  if (health.dataset.state !== state) health.textContent = health.dataset.state = state;
  byId("awaited").textContent = detail;
  document.body.classList.toggle("stale", state === "unreachable");
}

function show(now) {
  if (now.uptime_seconds < statuses.at(-1)?.uptime_seconds) {
    statuses = []; // the server was restarted
    loads.recent = [];
  }
  const previous = statuses.at(-1) ?? now;
  statuses = [...statuses.slice(-RATE_POLLS), now];

  document.querySelector("main").hidden = false;
  document.title = `${now.model} · Cleave`;
  byId("model").textContent = now.model;
  byId("uptime").textContent = `up ${duration(Math.ceil(now.uptime_seconds))}`;
  showHealth(now.ready ? "ready" : "not ready", !now.ready && now.awaited ? `waiting for ${now.awaited}` : "");
  showTiles(now, statuses[0]);
  showRequests(now);
  showRanks(now, statuses[0]);
  showExperts(now, previous);
  showChat(now);
}

function askForKey() {
  showHealth("locked");
  document.querySelector("main").hidden = true;
  byId("key-form").hidden = false;
  byId("key-note").textContent = apiKey ? "That key was refused." : "It is kept until you close this tab.";
  byId("key").select();
}

async function poll() {
  let status = null;
  try {
    if (!document.hidden) status = await (await call("v1/status", { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
  } catch (error) {
    if (error.status === 401) return askForKey();
    showHealth("unreachable", error instanceof Refusal ? error.message : "trying again");
  }
  setTimeout(poll, POLL_MS);
  if (status) show(status);
}

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  apiKey = keptKey(byId("key").value.trim());
  byId("key-form").hidden = true;
  poll();
});

apiKey = keptKey();
poll();
