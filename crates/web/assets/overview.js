// The cluster at a glance.

import { leadershipAction } from "./actions.js";
import { applications } from "./applications.js";
import { live } from "./panels.js";
import { badge, card, clock, count, div, el, figure, memory, plural, small, table } from "./parts.js";
import { queues } from "./queues.js";

/** @import * as data from "./data.js" */

export const overview = () => [totals(), div("pair", replicas(), queues(false)), applications()];

function totals() {
  /** @type {(title: string, held: number, capacity: number, show: (amount: number) => string) => HTMLElement} */
  const share = (title, held, capacity, show) =>
    (capacity > 0 ? figure(title, show(held), `of ${show(capacity)}`, held / capacity) : figure(title, show(held), "no node takes work"));
  return live("totals", (/** @type {data.Totals} */ { allocated, capacity, ...now }) => [
    share("Memory", allocated.memory, capacity.memory, memory),
    share("Vcores", allocated.vcores, capacity.vcores, count),
    Object.entries(capacity.named).map(([name, amount]) => share(name, allocated.named[name] ?? 0, amount, count)),
    figure("Running applications", count(now.running), `${count(now.waiting)} waiting to start`),
    figure("Containers", count(now.containers), `${count(now.pendingContainers)} asked for`),
    figure("Nodes", count(now.nodes), `${count(now.troubledNodes)} lost or unhealthy`),
  ], { className: "figures" });
}

function replicas() {
  /** @param {number | null} spare */
  const margin = (spare) => {
    if (spare === null || spare < 0) return small("No quorum", "bad");
    return spare === 0 ? small("One more failure stops all writes", "wary")
      : small(`Can lose ${plural(spare, "replica")}`, "only-if-current");
  };
  /** @param {data.Election} election */
  const election = ({ leader, time }) => small(`${leader} took the lead at ${clock(time)}`);
  return card("Replicas", null, live("replicas", (/** @type {data.Replicas} */ { members, spareVoters, elections }) => [
    table(members, (each) => each.name, {
      Name: (each) => [el("strong", {}, each.name), small(each.address), small(each.problem, "bad")],
      Role: (each) => div("only-if-current", badge(each.role)),
      Lag: (each) => each.lag ?? "–",
      Term: (each) => each.term ?? "–",
      Version: (each) => each.version ?? "–",
      "": (each) => div("only-if-current", leadershipAction(each, members.find(({ role }) => role === "leader"))),
    }, "This replica belongs to no cluster yet."),
    div("foot", div("", margin(spareVoters), elections.map(election))),
  ]));
}
