// Fills the page with the view that its address names.

import { application, applications, attempt } from "./applications.js";
import { container } from "./containers.js";
import { events } from "./events.js";
import { choose } from "./filters.js";
import { logs } from "./logs.js";
import { node, nodes } from "./nodes.js";
import { overview } from "./overview.js";
import { live } from "./panels.js";
import { card, el, link, nodesOf } from "./parts.js";
import { queues, users } from "./queues.js";
import { beginSession } from "./session.js";
import { usage } from "./usage.js";

/** @import { Content } from "./content.js" */
/** @import { Totals } from "./data.js" */

/**
 * The tab's title, the entry of the menu, and the content.
 * @param {string[]} path
 * @returns {[string, string, Content]}
 */
function viewFor([view = "", ...ids]) {
  // YARN's bookmarks put the state in the path.
  if (["apps", "nodes"].includes(view) && ids[0]) choose({ state: ids[0].toUpperCase() }, `/cluster/${view}`);
  const [id = ""] = ids;
  switch (view) {
    case "": case "cluster": return ["Overview", "", overview()];
    case "apps": return ["Applications", "/apps", applications()];
    case "app": return [id, "/apps", application(id)];
    case "appattempt": return [id, "/apps", attempt(id)];
    case "container": return [id, "/apps", container(id)];
    case "logs": return [ids.slice(1).reverse().join(" of "), "/apps", logs(id, ids[1], ids[2])];
    case "nodes": case "nodelabels": return ["Nodes", "/nodes", nodes()];
    case "node": return [id, "/nodes", node(id)];
    case "scheduler": return ["Queues", "/scheduler", [queues(true), users()]];
    case "events": return ["Events", "/events", events()];
    case "usage": return ["Usage", "/usage", usage()];
    default: return ["No such page", "", card("No such page", null, el("p", {}, link("/cluster", "Go to the overview")))];
  }
}

/** @param {string} part */
function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || event.target instanceof HTMLInputElement || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
}

await beginSession();
const [title, section, content] = viewFor(location.pathname.split("/").slice(2).map(decoded));
document.title = `${title} · Triply`;
document.querySelector("#source")?.append(live("totals", (/** @type {Totals} */ { replica, version }) => `${replica} · ${version}`));
document.querySelector("main")?.append(...nodesOf(content));
document.querySelector(`nav a[href="/cluster${section}"]`)?.setAttribute("aria-current", "page");
document.addEventListener("keydown", focusSearch);
