// Building blocks. Text only ever enters the page as text nodes, never as markup.

/** @import { Content } from "./content.js" */
/** @import { Amounts } from "./data.js" */

/**
 * @param {Content} content
 * @returns {Node[]}
 */
export function nodesOf(content) {
  if (Array.isArray(content)) return content.flatMap(nodesOf);
  if (content === false || content === null || content === undefined) return [];
  return [content instanceof Node ? content : new Text(String(content))];
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Content[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...nodesOf(children));
  return element;
}

/** @type {(className: string, ...children: Content[]) => HTMLElement} */
export const div = (className, ...children) => el("div", { className }, ...children);
/** @type {(text: Content, className?: string) => HTMLElement} */
export const small = (text, className = "") => el("small", { className }, text);
/** @type {(href: string, text: string) => HTMLElement} */
export const link = (href, text) => el("a", { href }, text);
/** @type {(text: string, onclick: () => unknown, disabled?: boolean) => HTMLButtonElement} */
export const button = (text, onclick, disabled = false) => el("button", { type: "button", onclick, disabled }, text);
/** @type {(number: number) => string} */
export const count = (number) => number.toLocaleString("en");
/** @type {(fraction: number) => string} */
export const percent = (fraction) => `${Math.round(fraction * 100)}%`;
/** @type {(number: number, noun: string) => string} */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
/** @type {(ms: number) => string} */
export const clock = (ms) => new Date(ms).toLocaleString(undefined, { dateStyle: "short", timeStyle: "medium" });

/** @param {number} mb */
export function memory(mb) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(mb, 1)) / 10));
  return `${+(mb / 1024 ** power).toFixed(1)} ${["MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** @param {Amounts} amounts */
export function amounts({ memory: mb, vcores, named }) {
  const others = Object.entries(named).map(([name, amount]) => `${count(amount)} ${name}`);
  return mb + vcores + others.length === 0 ? "–" : [memory(mb), plural(vcores, "vcore"), ...others].join(", ");
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return `${Math.floor(seconds / 86400)} days`;
}

/** @type {(id: string, text?: string) => HTMLElement} */
export const applicationLink = (id, text = id) => link(`/cluster/app/${encodeURIComponent(id)}`, text);
/** @type {(id: string) => HTMLElement} */
export const nodeLink = (id) => link(`/cluster/node/${encodeURIComponent(id)}`, id);
/** @type {(user: string) => HTMLElement} */
export const userLink = (user) => link(`/cluster/apps?${new URLSearchParams({ user })}`, user);
/** @type {(queue: string, text?: string) => HTMLElement} */
export const queueLink = (queue, text = queue) => el("a", { href: `/cluster/apps?${new URLSearchParams({ queue })}`, title: queue }, text);
/** @type {(...nodeContainerAndFile: string[]) => string} */
export const logPath = (...parts) => ["logs", ...parts].map(encodeURIComponent).join("/");

/**
 * @param {string} node
 * @param {string} container
 */
export function logLinks(node, container) {
  const files = ["stdout", "stderr"].map((file) => link(`/cluster/${logPath(node, container, file)}`, file));
  return div("tools", files, link(`/cluster/${logPath(node, container)}`, "all"));
}

/**
 * The application of an attempt or a container. Any other text is left for the replica to refuse.
 * @param {string} id
 */
export const applicationOf = (id) => id.replace(/^(?:appattempt|container(?:_e\d+)?)_(\d+_\d+)_.*/, "application_$1");

/**
 * @param {Content} title
 * @param {Content[]} facts
 * @param {Content} [tools]
 */
export function heading(title, facts, tools) {
  const line = facts.filter(Boolean).flatMap((fact, index) => [index > 0 && " · ", fact]);
  return div("heading", div("", el("h1", {}, title), el("span", { className: "quiet" }, line)), div("tools", tools));
}

const TONES = {
  good: ["leader", "SUCCEEDED", "FINISHED"],
  busy: ["RUNNING", "follower"],
  wary: ["ACCEPTED", "candidate", "DECOMMISSIONING", "DRAINING", "KILLED"],
  bad: ["FAILED", "LOST", "UNHEALTHY", "unknown"],
};

/** @param {string} word */
export function badge(word) {
  const tone = Object.entries(TONES).find(([, words]) => words.includes(word))?.[0] ?? "";
  return el("span", { className: `badge ${tone}` }, word.toLowerCase());
}

/**
 * All three are fractions of the whole. Use beyond the guarantee is drawn as borrowed.
 * @param {number} used
 * @param {number} [guarantee]
 */
export function bar(used, guarantee, limit = 1) {
  /** @type {(className: string, side: "width" | "left", fraction: number) => HTMLElement} */
  const part = (className, side, fraction) => {
    const element = div(className);
    element.style[side] = `${Math.min(1, fraction || 0) * 100}%`;
    return element;
  };
  const shared = guarantee !== undefined;
  return div(
    "bar",
    part("limit", "width", limit),
    shared && part("borrowed", "width", used),
    part("used", "width", Math.min(used, guarantee ?? 1)),
    shared && part("mark", "left", guarantee),
  );
}

/**
 * @param {string} title
 * @param {string} value
 * @param {string} note
 * @param {number} [used]
 */
export function figure(title, value, note, used) {
  return div("figure", small(title), el("strong", {}, value), used !== undefined && bar(used), small(note));
}

/**
 * @param {string} title
 * @param {Content} tools
 * @param {Content[]} body
 */
export function card(title, tools, ...body) {
  const element = el("section", { className: "card" }, div("top", el("h2", {}, title), tools), ...body);
  element.dataset.key = title;
  return element;
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string} keyOf What tells a row from the others, from one refresh to the next.
 * @param {Record<string, (row: Row) => Content>} columns Each heading, and the function that draws its cell.
 * @param {string} whenEmpty
 */
export function table(rows, keyOf, columns, whenEmpty) {
  if (rows.length === 0) return el("p", { className: "quiet" }, whenEmpty);
  /** @param {Row} item */
  const row = (item) => {
    const element = el("tr", {}, Object.values(columns).map((cell) => el("td", {}, cell(item))));
    element.dataset.key = keyOf(item);
    return element;
  };
  const headings = el("tr", {}, Object.keys(columns).map((heading) => el("th", {}, heading)));
  return el("table", {}, el("thead", {}, headings), el("tbody", {}, rows.map(row)));
}
