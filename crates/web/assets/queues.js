// The queues, and who holds what in them.

import { queueAction } from "./actions.js";
import { live } from "./panels.js";
import { amounts, badge, bar, card, count, div, el, percent, queueLink, small, table, userLink } from "./parts.js";

/** @import * as data from "./data.js" */
/** @import { Content } from "./content.js" */

/**
 * The resource of which it holds the most, beside its limit.
 * @param {data.Amounts} held
 * @param {data.Amounts} limit
 * @param {boolean} countsVcores
 */
function dominant(held, limit, countsVcores) {
  const shares = [
    { name: "memory", share: held.memory / limit.memory },
    ...(countsVcores ? [{ name: "vcores", share: held.vcores / limit.vcores }] : []),
    ...Object.entries(held.named).map(([name, amount]) => ({ name, share: amount / limit.named[name] })),
  ];
  return shares.filter(({ share }) => share > 0).sort((a, b) => b.share - a.share)[0]?.name;
}

/** @param {data.Queue} queue */
function name({ path, state }) {
  const parts = path.split(".");
  const label = queueLink(path, parts.at(-1));
  label.style.marginInline = `${parts.length - 1}em 0.5em`;
  return [label, state !== "RUNNING" && badge(state)];
}

/** @param {boolean} inFull */
export function queues(inFull) {
  const draw = (/** @type {data.Queues} */ { policy, countsVcores, queues }) => {
    /** @param {data.Queue} queue */
    const used = (queue) => {
      const resource = dominant(queue.allocated, queue.limit, countsVcores);
      const labelled = queue.labels.filter(({ allocated }) => allocated.memory > 0);
      return [percent(queue.used), resource && small(`of the ${resource}`), labelled.map((each) => small(`and ${amounts(each.allocated)} on ${each.name}`))];
    };
    /** @type {Record<string, (queue: data.Queue) => Content>} */
    const columns = {
      Queue: name,
      "Share of the cluster": (each) => bar(each.used, each.guaranteed, each.maximum),
      Used: used,
      Guarantee: (each) => percent(each.guaranteed),
      Maximum: (each) => percent(each.maximum),
    };
    /** @type {typeof columns} */
    const more = {
      Holds: (each) => amounts(each.allocated),
      "Asked for": (each) => amounts(each.pending),
      Running: (each) => count(each.running),
      Waiting: (each) => count(each.waiting),
      "": queueAction,
    };
    return [
      table(queues, (each) => each.path, inFull ? { ...columns, ...more } : columns, "No queues."),
      div("foot", small(`The ${policy} scheduler. Shares are of the nodes without a label. The mark is the guarantee; amber is borrowed beyond it.`)),
      inFull && labels(queues),
    ];
  };
  return card("Queues", null, live("queues", draw, { className: inFull ? "wide" : "" }));
}

/** @param {data.Queue[]} queues */
function labels(queues) {
  const rows = queues.flatMap(({ path, labels }) => labels.map((label) => ({ path, ...label })));
  return rows.length > 0 && [el("h3", {}, "On labelled nodes"), table(rows, (each) => `${each.name} ${each.path}`, {
    Label: (each) => each.name,
    Queue: (each) => queueLink(each.path),
    Holds: (each) => amounts(each.allocated),
    "Asked for": (each) => amounts(each.pending),
    Guarantee: (each) => amounts(each.guaranteed),
    Maximum: (each) => amounts(each.maximum),
  }, "")];
}

export function users() {
  return card("Users", small("What each holds now, in all queues"), live("queues", (/** @type {data.Queues} */ { queues }) => {
    /** @type {Map<string, data.QueueUser>} */
    const totals = new Map();
    for (const { name, applications, allocated } of queues.flatMap((queue) => queue.users)) {
      const total = totals.get(name) ?? { name, applications: 0, allocated: { memory: 0, vcores: 0, named: {} } };
      total.applications += applications;
      total.allocated.memory += allocated.memory;
      total.allocated.vcores += allocated.vcores;
      for (const [resource, amount] of Object.entries(allocated.named)) {
        total.allocated.named[resource] = (total.allocated.named[resource] ?? 0) + amount;
      }
      totals.set(name, total);
    }
    return table([...totals.values()].sort((a, b) => b.allocated.memory - a.allocated.memory), (each) => each.name, {
      User: (each) => userLink(each.name),
      "Unfinished applications": (each) => count(each.applications),
      Holds: (each) => amounts(each.allocated),
    }, "Nobody has an unfinished application.");
  }));
}
