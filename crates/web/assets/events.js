// What happened, newest first.

import { choose, chosen, menu, nameBox, searchBox } from "./filters.js";
import { live } from "./panels.js";
import { applicationLink, button, card, clock, div, el, link, nodeLink, small, table } from "./parts.js";

/** @import * as data from "./data.js" */

const FAMILIES = ["application", "attempt", "preemption", "node", "queue", "settings", "leader", "member", "cluster", "security"];
const TROUBLE = /failed|killed|lost|unhealthy|evicted|revoked/;
const RECENT_ROWS = 10;

/** @param {data.ClusterEvent[]} rows */
function eventTable(rows) {
  /** @param {data.ClusterEvent} event */
  const subject = ({ application, node, subject }) => (application ? applicationLink(application) : node ? nodeLink(node) : subject);
  return table(rows, (each) => String(each.sequence), {
    Time: (each) => el("time", { dateTime: new Date(each.time).toISOString() }, clock(each.time)),
    Kind: (each) => el("span", { className: `badge ${TROUBLE.test(each.kind) ? "bad" : ""}` }, each.kind),
    Subject: subject,
    By: (each) => each.actor,
    "What happened": (each) => each.text,
  }, "No events match.");
}

/** Shows what led up to a moment. The address holds it in milliseconds, which mean the same in any time zone. */
function untilBox() {
  const until = new Date(Number(chosen("until")) || NaN);
  const local = until.getTime() - until.getTimezoneOffset() * 60_000;
  /** @type {HTMLInputElement} */
  const input = el("input", {
    type: "datetime-local", ariaLabel: "Before this time", title: "Before this time",
    oninput: () => choose({ until: new Date(input.value).getTime() || "", before: "" }),
  });
  input.valueAsNumber = local;
  return input;
}

export function events() {
  const kinds = menu("kind", { "": "any kind", ...Object.fromEntries(FAMILIES.map((family) => [family, family])) });
  const scope = ["application", "node"].filter(chosen).map((name) => small(`Only of ${chosen(name)}`));
  const filters = [scope, searchBox("Text or subject"), nameBox("user"), kinds, untilBox()];
  return card("Events", filters, live("events", (/** @type {data.Events} */ { rows, older, droppedUntil }) => [
    eventTable(rows),
    div("foot",
      button("Newest", () => choose({ before: "" }), !chosen("before")),
      button("Older", () => choose({ before: older ?? "" }), older === null),
      older === null && droppedUntil !== null && `Some events up to ${clock(droppedUntil)} are no longer kept.`),
  ]));
}

/** @param {Record<string, string>} scope An application or a node. */
export function recentEvents(scope) {
  const rows = live("events", (/** @type {data.Events} */ { rows }) => eventTable(rows.slice(0, RECENT_ROWS)), { query: () => scope });
  return card("Events", link(`/cluster/events?${new URLSearchParams(scope)}`, "All of them"), rows);
}
