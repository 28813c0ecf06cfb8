// Filters and pages. They live in the address, so that a view can be bookmarked and shared.

import { refreshAll } from "./panels.js";
import { button, count, div, el } from "./parts.js";

/** @import { List } from "./data.js" */

/** @param {string} name */
export const chosen = (name) => new URLSearchParams(location.search).get(name) ?? "";

/** @param {Record<string, string | number>} choices An empty one is dropped. */
export function choose(choices, path = location.pathname) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(choices)) {
    if (value === "") query.delete(name);
    else query.set(name, String(value));
  }
  history.replaceState(null, "", query.size ? `${path}?${query}` : path);
  refreshAll();
}

/** @type {(name: string) => (event: Event) => void} */
const chooser = (name) => (event) => choose({ [name]: /** @type {HTMLInputElement} */ (event.target).value, page: "", before: "" });

/** @param {string} placeholder */
export function searchBox(placeholder) {
  return el("input", { type: "search", placeholder, ariaLabel: "Search", ariaKeyShortcuts: "/", value: chosen("search"), oninput: chooser("search") });
}

/**
 * A filter that takes one whole name.
 * @param {string} name
 */
export function nameBox(name) {
  return el("input", { className: "narrow", placeholder: `Any ${name}`, ariaLabel: name, value: chosen(name), oninput: chooser(name) });
}

/**
 * @param {string} name
 * @param {Record<string, string>} options The words for each value.
 */
export function menu(name, options) {
  /** @param {[string, string]} option */
  const option = ([value, text]) => el("option", { value, selected: chosen(name).toLowerCase() === value.toLowerCase() }, text);
  return el("select", { ariaLabel: name, oninput: chooser(name) }, Object.entries(options).map(option));
}

/** @param {string[]} states */
export function stateMenu(states) {
  return menu("state", { "": "any state", ...Object.fromEntries(states.map((state) => [state, state.toLowerCase()])) });
}

/** @param {List<unknown>} list */
export function pager({ rows, total, page, pageSize }) {
  const first = page * pageSize;
  return total > pageSize && div("foot",
    button("Previous", () => choose({ page: page - 1 || "" }), page === 0),
    button("Next", () => choose({ page: page + 1 }), first + pageSize >= total),
    `${count(first + 1)} to ${count(first + rows.length)} of ${count(total)}`);
}
