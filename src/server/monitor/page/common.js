"use strict";

const byId = (id) => document.getElementById(id);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** Strings become text nodes, which is what keeps a name or a reply from ever being markup. */
function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });
const percent = (share) => `${Math.round(100 * share)} %`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function byteSize(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 4);
  return `${rounded.format(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function duration(seconds) {
  if (seconds < 1) return `${rounded.format(1000 * seconds)} ms`;
  if (seconds < 120) return `${rounded.format(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

let apiKey = "";

/** `path` is relative, so that the page also works under a proxy's prefix. */
async function call(path, options = {}) {
  // The second header shows that this is the server's own page, whatever a proxy makes of its address.
  const headers = { "Content-Type": "application/json", "X-Requested-With": "cleave" };
  // A header holds bytes, and the server compares those of the key's UTF-8.
  if (apiKey) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(apiKey))}`;
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error?.message ?? `the server answered ${response.status}`);
}
