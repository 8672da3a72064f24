"use strict";

// The table of open requests.

const PHASES = { waiting: "Waiting", prefill: "Reading the prompt", decode: "Generating" };

function progressCell({ phase, done, seconds_left }) {
  if (phase === "waiting") return cell(bar({}), "not begun");
  const node = bar({ [phase]: done });
  Object.assign(node, { role: "progressbar", ariaLabel: PHASES[phase], ariaValueNow: Math.round(100 * done) });
  // A reply may stop before its token limit.
  const [whole, bound] = phase === "decode" ? [" of its limit", "at most "] : ["", ""];
  const left = seconds_left === null ? "" : `, ${bound}${duration(Math.max(Math.round(seconds_left), 1))} left`;
  return cell(node, `${percent(done)}${whole}${left}`);
}

function requestRow(request) {
  const choices = request.choices > 1 ? `, ${request.ended_choices} of ${counted(request.choices, "choice")} done` : "";
  return element(
    "tr",
    "",
    cell(PHASES[request.phase], `#${request.number}, ${duration(Math.ceil(request.seconds))} old${choices}`),
    progressCell(request),
    cell(`${request.prompt_tokens.toLocaleString("en")} in`, `${request.generated_tokens.toLocaleString("en")} out`, "number"),
  );
}

function showRequests({ requests, open_requests }) {
  byId("requests").replaceChildren(...requests.map(requestRow));
  byId("requests").parentElement.hidden = open_requests === 0;
  const shown = open_requests > requests.length ? `, of which ${requests.length} are shown` : "";
  byId("open-requests").textContent = `${open_requests.toLocaleString("en")} open${shown}`.replace(/^0/, "none");
}
