// Lists of containers, and one container.

import { chosen, pager } from "./filters.js";
import { live } from "./panels.js";
import {
  amounts, applicationLink, applicationOf, badge, card, clock, div, duration, el, figure, heading, link, logLinks, nodeLink, plural, small, table,
} from "./parts.js";

/** @import * as data from "./data.js" */

/** @param {data.Container[]} rows */
function containerTable(rows) {
  return table(rows, (each) => each.id, {
    Container: (each) => link(`/cluster/container/${each.id}`, each.id),
    State: (each) => [badge(each.outcome), Boolean(each.status) && small(`Status ${each.status}. ${each.diagnostics.split("\n", 1)[0]}`)],
    Size: (each) => amounts(each.size),
    Node: (each) => nodeLink(each.node),
    Age: (each) => duration(each.elapsed),
    Logs: (each) => logLinks(each.node, each.id),
  }, "None.");
}

/** @param {Record<string, string>} scope An application, an attempt or a node. */
export function containers(scope) {
  const note = scope.node ? null : small("Those that run, the latest that ended, and the first that failed");
  return card("Containers", note, live("containers", (/** @type {data.Containers} */ list) => [
    containerTable(list.rows),
    list.hidden > 0 && div("foot", `${plural(list.hidden, "container")} that you may not see.`),
    pager(list),
  ], { query: () => ({ ...scope, page: chosen("page") }) }));
}

/** @param {Record<string, string>} scope */
export function failedContainers(scope) {
  const draw = (/** @type {data.Containers} */ { rows }) => rows.length > 0 && card("Failed containers", null, containerTable(rows.toReversed()));
  return live("containers", draw, { className: "optional", query: () => ({ ...scope, state: "failed" }) });
}

/** @param {string} id */
export function container(id) {
  const owner = applicationOf(id);
  return live("containers", (/** @type {data.Containers} */ { rows: [found], hidden }) => {
    if (!found) {
      const why = hidden > 0 ? "You may not view it." : `It is no longer kept. Its logs may be: try \`triply logs ${owner} --container ${id}\`.`;
      return heading(id, [applicationLink(owner), why]);
    }
    const { outcome, attempt, node, size, granted, elapsed, status, diagnostics } = found;
    return [
      heading([id, " ", badge(outcome)], [applicationLink(owner), link(`/cluster/appattempt/${attempt}`, attempt), nodeLink(node)]),
      div("figures",
        figure("Size", amounts(size), ""),
        figure("Age", duration(elapsed), `granted ${clock(granted)}`),
        figure("Exit status", String(status ?? "–"), "")),
      card("Logs", null, logLinks(node, id)),
      diagnostics !== "" && card("Diagnostics", null, el("pre", { tabIndex: 0 }, diagnostics)),
    ];
  }, { className: "cards", query: () => ({ container: id }) });
}
