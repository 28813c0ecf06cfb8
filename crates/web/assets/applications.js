// The applications, one application, and one of its attempts.

import { applicationActions } from "./actions.js";
import { containers, failedContainers } from "./containers.js";
import { recentEvents } from "./events.js";
import { nameBox, pager, searchBox, stateMenu } from "./filters.js";
import { live } from "./panels.js";
import {
  amounts, applicationLink, applicationOf, badge, bar, button, card, clock, count, div, duration, el, figure, heading, link, logLinks, memory,
  nodeLink, percent, queueLink, small, table, userLink,
} from "./parts.js";
import { act, messageOf, notify, visitor } from "./session.js";

/** @import * as data from "./data.js" */

const STATES = ["ACCEPTED", "RUNNING", "FINISHED", "SUCCEEDED", "FAILED", "KILLED"];

/**
 * @param {data.Application[]} rows
 * @param {string} whenEmpty
 */
export function applicationTable(rows, whenEmpty) {
  return table(rows, (app) => app.id, {
    Application: (app) => [applicationLink(app.id, app.name || app.id), small(app.id)],
    User: (app) => userLink(app.user),
    Queue: (app) => queueLink(app.queue),
    State: (app) => [badge(app.outcome), small(app.waiting[0])],
    Progress: (app) => app.progress !== null && bar(app.progress),
    Holds: (app) => div("unbroken", amounts(app.allocated)),
    Submitted: (app) => [div("unbroken", clock(app.submitted)), small(duration(app.elapsed))],
  }, whenEmpty);
}

export function applications() {
  const filters = [searchBox("Name, id, user or queue"), nameBox("user"), nameBox("queue"), stateMenu(STATES)];
  return card("Applications", filters, live("applications", (/** @type {data.List<data.Application>} */ list) => [
    applicationTable(list.rows, "No applications match."),
    pager(list),
  ]));
}

/**
 * The page is at another origin, so a session needs a pass to it.
 * @param {string} id
 */
function ownPage(id) {
  if (!visitor()?.signedIn) return link(`/proxy/${id}/`, "Open its own page");
  const open = () => act(`applications/${id}/page`).then(({ url }) => location.assign(url), (error) => notify(messageOf(error)));
  return button("Open its own page", open);
}

/** @param {string} id */
export function application(id) {
  const summary = live(`applications/${encodeURIComponent(id)}`, (/** @type {data.ApplicationDetails} */ { application: app, hasPage, used, attempts }) => [
    heading(
      [app.name || app.id, " ", badge(app.outcome)],
      [app.id, app.kind, userLink(app.user), queueLink(app.queue), `priority ${app.priority}`],
      [hasPage && ownPage(app.id), applicationActions(app)]),
    app.restricted && el("p", {}, "You may not view its details. Its owner can, after signing in with `triply console`."),
    div("figures",
      figure("Progress", app.progress === null ? "–" : percent(app.progress), `after ${duration(app.elapsed)}`, app.progress ?? undefined),
      figure("Containers", count(app.containers), `${count(app.pendingContainers)} asked for`),
      figure("Memory", memory(app.allocated.memory), used ? `really uses ${memory(used.memory)}` : ""),
      figure("Vcores", count(app.allocated.vcores), used ? `really uses ${used.cores.toFixed(1)}` : ""),
      figure("Used so far", `${count(app.vcoreSeconds)} vcore-s`, `${count(app.memorySeconds)} MiB-s`)),
    app.diagnostics !== "" && card(app.waiting.length ? "Why it waits" : "Diagnostics", null, el("pre", { tabIndex: 0 }, app.diagnostics)),
    card("Attempts", null, table(attempts, (each) => each.id, {
      Attempt: (each) => link(`/cluster/appattempt/${each.id}`, `attempt ${each.number}`),
      State: (each) => [badge(each.state), small(each.diagnostics.split("\n", 1)[0])],
      Started: (each) => [clock(each.started), small(duration(each.elapsed))],
      Node: (each) => each.node && nodeLink(each.node),
      "Master's logs": (each) => each.node && each.container && logLinks(each.node, each.container),
    }, "None that you may see.")),
  ], { className: "cards" });
  return [summary, failedContainers({ application: id }), containers({ application: id }), recentEvents({ application: id })];
}

/** @param {string} id */
export function attempt(id) {
  const summary = live(`applications/${encodeURIComponent(applicationOf(id))}`, (/** @type {data.ApplicationDetails} */ { application: app, attempts }) => {
    const found = attempts.find((each) => each.id === id);
    const owner = applicationLink(app.id, app.name || app.id);
    if (!found) return heading(id, [owner, app.restricted ? "You may not view its attempts." : "It has no such attempt, or no longer keeps it."]);
    const { state, started, elapsed, node, container, diagnostics } = found;
    return [
      heading([id, " ", badge(state)], [owner, `started ${clock(started)}`, duration(elapsed), node && nodeLink(node)]),
      node && container && card("Master's logs", null, logLinks(node, container)),
      diagnostics !== "" && card("Diagnostics", null, el("pre", { tabIndex: 0 }, diagnostics)),
    ];
  }, { className: "cards" });
  return [summary, failedContainers({ attempt: id }), containers({ attempt: id })];
}
