// A container's logs. A file is shown a window at a time, and followed while the window is its last.

import { choose, chosen } from "./filters.js";
import { live } from "./panels.js";
import { applicationLink, applicationOf, button, card, count, div, el, heading, link, logPath, nodeLink, nodesOf, plural, small, table } from "./parts.js";
import { messageOf, notify, request } from "./session.js";

/** @import * as data from "./data.js" */

/** A reader this near the end, in pixels, is kept there as the file grows. */
const NEAR_END = 40;
/** By then the browser has long since taken the file. */
const DOWNLOAD_KEPT_MS = 60_000;

/**
 * @param {string} node
 * @param {string} container
 * @param {string} [file]
 */
export function logs(node, container = "", file) {
  const files = live(logPath(node, container), (/** @type {data.LogFiles} */ { rows, incomplete }) => [
    incomplete && el("p", { className: "wary" }, `This list is incomplete: ${incomplete}.`),
    table(rows, (each) => each.name, {
      File: (each) => link(`/cluster/${logPath(node, container, each.name)}`, each.name),
      Bytes: (each) => count(each.size),
    }, "It has written no logs."),
  ]);
  const above = [applicationLink(applicationOf(container)), link(`/cluster/container/${encodeURIComponent(container)}`, container), nodeLink(node)];
  return [heading(file || "Logs", above), file && viewer(logPath(node, container, file), `${container}-${file}`), card("Files", null, files)];
}

/**
 * @param {string} path Under /console/data.
 * @param {string} downloadAs
 */
function viewer(path, downloadAs) {
  let [isAtEnd, shownOffset] = [true, ""];
  const draw = (/** @type {data.LogWindow} */ { start, size, begin, end, window, text }) => {
    const shown = panel.querySelector("pre");
    isAtEnd = !shown || shown.scrollHeight - shown.scrollTop - shown.clientHeight < NEAR_END;
    const follows = chosen("offset") === "";
    return [
      div("tools",
        button("Start", () => choose({ offset: 0 }), !follows && begin === start),
        button("Earlier", () => choose({ offset: Math.max(0, begin - window) }), begin === start),
        button("Later", () => choose({ offset: end }), end >= size),
        button("Follow", () => choose({ offset: "" }), follows),
        small(`Bytes ${count(begin)} to ${count(end)} of ${count(size)}${follows ? ", and more as it comes" : ""}`)),
      start > 0 && el("p", { className: "wary" }, `The first ${count(start)} bytes have moved to the archive, so no view, search or download here has them. \`triply logs\` does.`),
      el("pre", { className: "log", tabIndex: 0, ariaLabel: "The log" }, text),
    ];
  };
  const scroll = () => {
    const [shown, offset] = [/** @type {HTMLElement} */ (panel.querySelector("pre")), chosen("offset")];
    if (offset === "" && (isAtEnd || offset !== shownOffset)) shown.scrollTop = shown.scrollHeight;
    else if (offset !== shownOffset) shown.scrollTop = 0;
    shownOffset = offset;
  };
  const panel = live(path, draw, { className: "cards", query: () => ({ offset: chosen("offset") }), drawn: scroll });
  const [form, found] = finder(path);
  return card("Contents", [form, button("Download", () => download(path, downloadAs))], found, panel);
}

/**
 * A box that searches the whole file, and the list of what it finds.
 * @param {string} path
 */
function finder(path) {
  const input = el("input", { type: "search", placeholder: "Search the whole file", ariaLabel: "Search", ariaKeyShortcuts: "/", maxLength: 200, value: chosen("search") });
  const [lines, status] = [div("found"), el("div", { role: "status" })];
  let searching = new AbortController();

  /** @param {number} offset */
  const search = async (offset) => {
    searching.abort();
    const { signal } = (searching = new AbortController());
    if (offset === 0) lines.replaceChildren();
    status.replaceChildren(...nodesOf(chosen("search") !== "" && "Searching…"));
    if (chosen("search") === "") return;
    try {
      const query = new URLSearchParams({ search: chosen("search"), offset: String(offset) });
      /** @type {data.LogMatches} */
      const { rows, next } = await (await request(`/console/data/${path}/search?${query}`, { signal })).json();
      lines.append(...rows.map(({ offset, text }) => Object.assign(button(text, () => choose({ offset })), { className: "plain" })));
      const more = next !== null && [` in the first ${count(next)} bytes. `, button("Search on", () => search(next))];
      status.replaceChildren(...nodesOf([`Found ${plural(lines.childElementCount, "line")}`, more || "."]));
    } catch (error) {
      if (!signal.aborted) status.replaceChildren(messageOf(error));
    }
  };
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    choose({ search: input.value });
    search(0);
  };
  search(0);
  return [el("form", { onsubmit }, input), div("", status, lines)];
}

/**
 * A plain link could not send the session.
 * @param {string} path
 * @param {string} name
 */
async function download(path, name) {
  notify(`Fetching ${name}…`);
  try {
    const href = URL.createObjectURL(await (await request(`/console/data/${path}/download`)).blob());
    el("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_KEPT_MS);
    notify("");
  } catch (error) {
    notify(`${name} was not downloaded: ${messageOf(error)}`);
  }
}
