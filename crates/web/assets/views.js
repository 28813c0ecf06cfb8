// Each view is a list of elements. `live` makes one that follows the cluster.

import { live, refreshAll } from "./panels.js";
import {
  badge, bar, card, clock, count, div, duration, el, figure, link, memory, percent, plural, small, table,
} from "./parts.js";

/** @import * as data from "./data.js" */
/** @import { Content } from "./content.js" */

const APPLICATION_STATES = ["ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED"];
const NODE_STATES = ["RUNNING", "UNHEALTHY", "DECOMMISSIONING", "DECOMMISSIONED", "LOST", "SHUTDOWN"];

/** @param {string} path */
export function viewFor(path) {
  const [view, ...ids] = path.split("/").slice(2);
  switch (view) {
    case "apps": return [applications()];
    case "app": return application(ids[0]);
    case "logs": return logs(ids[0], ids[1], ids[2]);
    case "nodes": return [nodes()];
    case "scheduler": return [queues("wide")];
    default: return [totals(), div("pair", replicas(), queues()), applications()];
  }
}

/**
 * Filters live in the address, so that a view can be bookmarked and shared.
 * @param {Record<string, string | number>} choices
 */
function choose(choices) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(choices)) {
    if (value) query.set(name, String(value));
    else query.delete(name);
  }
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  refreshAll();
}

/** @param {string} name */
const chosen = (name) => new URLSearchParams(location.search).get(name) ?? "";

function totals() {
  return live("totals", (/** @type {data.Totals} */ { allocated, capacity, ...now }) => [
    figure("Memory", memory(allocated.memory), `of ${memory(capacity.memory)}`, allocated.memory / capacity.memory),
    figure("Vcores", count(allocated.vCores), `of ${count(capacity.vCores)}`, allocated.vCores / capacity.vCores),
    figure("Running applications", count(now.running), `${count(now.waiting)} waiting to start`),
    figure("Containers", count(now.containers), `${count(now.pendingContainers)} asked for`),
    figure("Nodes", count(now.nodes), `${count(now.troubledNodes)} lost or unhealthy`),
  ], "figures");
}

function replicas() {
  /** @param {number | null} spare */
  const margin = (spare) => {
    if (spare === null || spare < 0) return small("No quorum", "bad");
    return spare === 0 ? small("One more failure stops all writes", "wary")
      : small(`Can lose ${plural(spare, "replica")}`, "only-if-current");
  };
  /** @param {data.LeaderChange} change */
  const change = ({ leader, since_ms }) => small(`${leader} took the lead at ${clock(since_ms)}`);
  return card("Replicas", null, live("replicas", (/** @type {data.Replicas} */ { members, spareVoters, leaders }) => [
    table(members, (each) => each.name, {
      Name: (each) => [el("strong", {}, each.name), small(each.problem, "bad")],
      Role: (each) => div("only-if-current", badge(each.role)),
      Address: (each) => each.address,
      Lag: (each) => each.lag ?? "–",
      Term: (each) => each.term ?? "–",
      Version: (each) => each.version ?? "–",
    }, "This replica belongs to no cluster yet."),
    div("foot", div("", margin(spareVoters), leaders.slice(0, 5).map(change))),
  ]));
}

function queues(width = "") {
  /** @param {data.Queue} queue */
  const name = ({ path, state }) => {
    const parts = path.split(".");
    const label = el("a", { href: `/cluster/apps?search=${encodeURIComponent(path)}`, title: path }, parts.at(-1));
    label.style.marginInline = `${parts.length - 1}em 0.5em`;
    return [label, state !== "RUNNING" && badge(state)];
  };
  /** @type {Record<string, (queue: data.Queue) => Content>} */
  const columns = {
    Queue: name,
    "Share of the cluster": (each) => bar(each.used, each.guaranteed, each.maximum),
    Used: (each) => percent(each.used),
    Guarantee: (each) => percent(each.guaranteed),
    Maximum: (each) => percent(each.maximum),
  };
  /** @type {typeof columns} */
  const more = {
    Held: (each) => memory(each.allocatedMB),
    "Asked for": (each) => memory(each.pendingMB),
    Running: (each) => count(each.running),
    Waiting: (each) => count(each.waiting),
  };
  return card("Queues", null, live("queues", (/** @type {data.Queues} */ { policy, queues }) => [
    table(queues, (each) => each.path, width ? { ...columns, ...more } : columns, "No queues."),
    div("foot", small(`The ${policy} scheduler. The mark is the guarantee; amber is borrowed beyond it.`)),
  ], width));
}

/**
 * @param {string[]} states
 * @param {string} placeholder
 */
function filters(states, placeholder) {
  /** @type {(value: string, text: string) => HTMLElement} */
  const option = (value, text) => el("option", { value, selected: chosen("state") === value }, text);
  /** @type {(name: string) => (event: Event) => void} */
  const oninput = (name) => (event) => choose({ [name]: /** @type {HTMLInputElement} */ (event.target).value, page: "" });
  return [
    el("input", { type: "search", placeholder, ariaLabel: "Search", value: chosen("search"), oninput: oninput("search") }),
    el("select", { ariaLabel: "State", oninput: oninput("state") },
      option("", "any state"), states.map((state) => option(state, state.toLowerCase()))),
  ];
}

/** @param {data.List<unknown>} list */
function pager({ rows, total, pageSize }) {
  const number = Number(chosen("page"));
  const first = number * pageSize;
  /** @type {(text: string, by: number, disabled: boolean) => HTMLElement} */
  const turn = (text, by, disabled) => el("button", { disabled, onclick: () => choose({ page: number + by }) }, text);
  return (total > pageSize || number > 0) && div("foot",
    turn("Previous", -1, number === 0),
    turn("Next", 1, first + pageSize >= total),
    `${count(first + 1)} to ${count(first + rows.length)} of ${count(total)}`);
}

/** @param {data.Application} app */
const outcome = (app) => badge(app.state === "FINISHED" && app.finalStatus !== "UNDEFINED" ? app.finalStatus : app.state);
/** @param {data.Allocation} app */
const allocation = (app) => (app.allocatedMB > 0 ? `${memory(app.allocatedMB)}, ${plural(app.allocatedVCores, "vcore")}` : "–");

function applications() {
  return card("Applications", filters(APPLICATION_STATES, "Name, id, user or queue"), live("applications", (/** @type {data.List<data.Application>} */ list) => [
    table(list.rows, (app) => app.id, {
      Application: (app) => [link(`/cluster/app/${app.id}`, app.name || app.id), small(app.id)],
      User: (app) => app.user,
      Queue: (app) => app.queue,
      State: (app) => [outcome(app), app.state === "ACCEPTED" && small(app.waiting[0])],
      Progress: (app) => (app.state === "RUNNING" ? bar(app.progress / 100) : ""),
      Holds: allocation,
      Submitted: (app) => [clock(app.startedTime), small(duration(app.elapsedTime))],
    }, "No applications match."),
    pager(list),
  ]));
}

function nodes() {
  /** @type {(used: number, free: number, show: (amount: number) => string) => Content} */
  const use = (used, free, show) => [bar(used / (used + free)), small(`${show(used)} of ${show(used + free)}`)];
  return card("Nodes", filters(NODE_STATES, "Host, rack or label"), live("nodes", (/** @type {data.List<data.ClusterNode>} */ list) => [
    table(list.rows, (node) => node.id, {
      Node: (node) => [node.id, small([node.rack, ...(node.nodeLabels ?? [])].join(" · "))],
      State: (node) => [badge(node.state), small(node.healthReport, "bad")],
      Memory: (node) => use(node.usedMemoryMB, node.availMemoryMB, memory),
      Vcores: (node) => use(node.usedVirtualCores, node.availableVirtualCores, count),
      Containers: (node) => count(node.numContainers),
      "Really uses": ({ resourceUtilization: used }) =>
        `${memory(used.aggregatedContainersPhysicalMemoryMB)}, ${used.containersCPUUsage.toFixed(1)} cores`,
      "Last heard": (node) => (node.lastHealthUpdate ? clock(node.lastHealthUpdate) : "–"),
      Version: (node) => node.version,
    }, "No nodes match."),
    pager(list),
  ]));
}

/** @param {string} id */
function application(id) {
  /** @type {(node: string, container: string) => Content} */
  const logLink = (node, container) => container && link(`/cluster/logs/${encodeURIComponent(node)}/${container}`, container);
  const element = live(`applications/${id}`, (/** @type {data.ApplicationDetails} */ { application: app, ...found }) => [
    div("",
      el("h1", {}, app.name || app.id, " ", outcome(app)),
      el("span", { className: "quiet" }, [app.id, app.applicationType, app.user, app.queue, `priority ${app.priority}`].join(" · "), " "),
      found.hasPage && link(`/proxy/${app.id}/`, "Open its own page")),
    div("figures",
      figure("Progress", percent(app.progress / 100), `after ${duration(app.elapsedTime)}`, app.progress / 100),
      figure("Containers", count(Math.max(app.runningContainers, 0)), `${count(app.pendingContainers)} asked for`),
      figure("Memory", memory(Math.max(app.allocatedMB, 0)), `really uses ${memory(found.usedMB)}`),
      figure("Vcores", count(Math.max(app.allocatedVCores, 0)), `really uses ${found.usedCores.toFixed(1)}`)),
    app.diagnostics !== "" && card(app.waiting.length ? "Why it waits" : "Diagnostics", null, el("pre", {}, app.diagnostics)),
    card("Attempts", null, table(found.attempts, (each) => String(each.id), {
      Attempt: (each) => each.id,
      State: (each) => [badge(each.appAttemptState), small(each.diagnosticsInfo)],
      Started: (each) => clock(each.startTime),
      Node: (each) => each.nodeId,
      "Master's logs": (each) => logLink(each.nodeId, each.containerId),
    }, "None that you may see.")),
    card("Containers", small("Those that run, and the latest that ended"), table(found.rows, (each) => each.containerId, {
      "Container and its logs": (each) => logLink(each.nodeId, each.containerId),
      State: (each) => [badge(each.containerState), each.finishedTime > 0 && small(`status ${each.containerExitStatus} ${each.diagnosticsInfo}`)],
      Size: allocation,
      Node: (each) => each.nodeId,
      Age: (each) => duration(each.elapsedTime),
    }, "None."), pager(found)),
  ], "cards");
  return [element];
}

/**
 * @param {string} node
 * @param {string} container
 * @param {string} [file]
 */
function logs(node, container, file) {
  const base = `logs/${node}/${container}`;
  const files = live(base, (/** @type {data.LogFiles} */ { containerLogsInfo }) =>
    table([containerLogsInfo].flat().flatMap((each) => each.containerLogInfo ?? []), (each) => each.fileName, {
      File: (each) => link(`/cluster/${base}/${encodeURIComponent(each.fileName)}`, each.fileName),
      Bytes: (each) => count(Number(each.fileSize)),
    }, "It has written no logs."));
  const listing = card(`Logs of ${container}`, null, files);
  if (!file) return [listing];
  const tail = live(`${base}/${file}`, (/** @type {string} */ text) => el("pre", {}, text));
  return [listing, card(`The end of ${decodeURIComponent(file)}`, null, tail)];
}
