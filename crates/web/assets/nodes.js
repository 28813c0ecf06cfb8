// The nodes, and one node.

import { nodeAction } from "./actions.js";
import { applicationTable } from "./applications.js";
import { containers } from "./containers.js";
import { recentEvents } from "./events.js";
import { pager, searchBox, stateMenu } from "./filters.js";
import { live } from "./panels.js";
import { badge, bar, card, clock, count, div, duration, el, figure, heading, memory, nodeLink, plural, small, table } from "./parts.js";

/** @import * as data from "./data.js" */
/** @import { Content } from "./content.js" */

const STATES = ["RUNNING", "UNHEALTHY", "DECOMMISSIONING", "DECOMMISSIONED", "LOST", "SHUTDOWN"];

/**
 * Why it is in its state.
 * @param {data.ClusterNode} node
 */
function reason({ state, health, absentFor, containers }) {
  const ago = absentFor === null ? "" : ` ${duration(absentFor)} ago`;
  switch (state) {
    case "LOST": return `It fell silent, and was given up${ago}.`;
    case "SHUTDOWN": return `It was shut down${ago}.`;
    case "DECOMMISSIONING": return containers > 0 ? `It waits for ${plural(containers, "container")} to finish.`
      : "It waits for applications that may still need its files.";
    default: return health;
  }
}

/** @param {data.ClusterNode} node */
function lastHeard({ lastHeard, absentFor }) {
  if (lastHeard !== null) return clock(lastHeard);
  return absentFor === null ? "not yet by this leader" : `over ${duration(absentFor)} ago`;
}

/** @param {data.ClusterNode} node */
const place = (node) => [node.rack, node.label].filter(Boolean).join(" · ");

export function nodes() {
  /** @type {(held: number, capacity: number, show: (amount: number) => string) => Content} */
  const share = (held, capacity, show) => [bar(held / capacity), small(`${show(held)} of ${show(capacity)}`)];
  return card("Nodes", [searchBox("Host, rack or label"), stateMenu(STATES)], live("nodes", (/** @type {data.List<data.ClusterNode>} */ list) => [
    table(list.rows, (node) => node.id, {
      Node: (node) => [nodeLink(node.id), small(place(node))],
      State: (node) => [badge(node.state), small(reason(node))],
      Memory: (node) => share(node.allocated.memory, node.capacity.memory, memory),
      Vcores: (node) => share(node.allocated.vcores, node.capacity.vcores, count),
      Containers: (node) => count(node.containers),
      "Really uses": ({ used }) => (used ? `${memory(used.memory)}, ${used.cores.toFixed(1)} cores` : "–"),
      "Last heard": lastHeard,
      Version: (node) => node.version,
      "": nodeAction,
    }, "No nodes match."),
    pager(list),
  ]));
}

/** @param {string} id */
export function node(id) {
  const summary = live("nodes", (/** @type {data.List<data.ClusterNode>} */ { rows: [node] }) => {
    if (!node) return el("p", {}, `The cluster knows no node ${id}.`);
    const { allocated, capacity, used } = node;
    return [
      heading([node.id, " ", badge(node.state)], [place(node), node.version, reason(node)], nodeAction(node)),
      div("figures",
        figure("Memory", memory(allocated.memory), `of ${memory(capacity.memory)}`, allocated.memory / capacity.memory),
        figure("Vcores", count(allocated.vcores), `of ${count(capacity.vcores)}`, allocated.vcores / capacity.vcores),
        Object.entries(capacity.named).map(([name, amount]) => figure(name, count(allocated.named[name] ?? 0), `of ${count(amount)}`)),
        figure("Really uses", used ? memory(used.memory) : "–", used ? `${used.cores.toFixed(1)} cores` : "not known"),
        figure("Containers", count(node.containers), `last heard: ${lastHeard(node)}`)),
    ];
  }, { className: "cards", query: () => ({ node: id }) });
  const users = live("applications", (/** @type {data.List<data.Application>} */ { rows, total }) => [
    applicationTable(rows, "None."),
    total > rows.length && div("foot", `The newest ${count(rows.length)} of ${count(total)}.`),
  ], { query: () => ({ node: id }) });
  return [
    summary,
    containers({ node: id }),
    card("Applications that have files here", small("A drain waits for these too"), users),
    recentEvents({ node: id }),
  ];
}
