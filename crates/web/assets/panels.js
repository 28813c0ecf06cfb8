// Panels that follow the cluster. One that is not known to be current is greyed, under an alarm.

import { clock, div, link, nodesOf } from "./parts.js";
import { patchChildren } from "./patch.js";
import { NoAnswer, messageOf, request } from "./session.js";

/** @import { Content } from "./content.js" */
/** @import { OtherConsole } from "./data.js" */

const REFRESH_MS = 1000;
/** Data whose refresh is overdue by this much is out of date, whatever the cause. */
const OVERDUE_MS = 5000;
/** A request is given up after this, and made again. */
const REQUEST_TIMEOUT_MS = 15000;
const CHECK_MS = 250;
const OTHERS_REFRESH_MS = 60_000;
const NO_ANSWER = "This replica does not answer. Any other shows the same console.";
const SLOW = "Waiting for this replica to answer. Any other shows the same console.";
const NO_LEADER = "This replica has no leader, so it shows its own state.";

/**
 * A moment by both clocks: the steady one may stop while the computer sleeps, and the wall clock may be set back.
 * @typedef {{ wall: number, steady: number }} Moment
 */

/** @returns {Moment} */
const now = () => ({ wall: Date.now(), steady: performance.now() });
/** @param {Moment} moment */
const ageMs = (moment) => Math.max(Date.now() - moment.wall, performance.now() - moment.steady);

/**
 * @typedef {object} Options
 * @property {string} [className]
 * @property {number} [refreshMs]
 * @property {() => Record<string, string>} [query] By default the page's own, which holds the filters.
 * @property {() => void} [drawn] Runs after each update.
 */

class Panel {
  /** When the data on show was asked for. Until there is some, when the panel was made. */
  askedAt = now();
  hasData = false;
  /** Why the last request gave no current data. */
  failure = "";
  request = new AbortController();
  timer = 0;

  /**
   * @param {string} path
   * @param {(data: any) => Content} draw
   * @param {Options} options
   */
  constructor(path, draw, options) {
    this.path = path;
    this.draw = draw;
    this.options = options;
    this.refreshMs = options.refreshMs ?? REFRESH_MS;
    this.element = div(options.className ?? "");
  }

  /** Why it is out of date, or nothing if it is current. */
  problem() {
    return this.failure || (ageMs(this.askedAt) > this.refreshMs + OVERDUE_MS ? SLOW : "");
  }

  async refresh() {
    clearTimeout(this.timer);
    this.request.abort();
    this.request = new AbortController();
    const [superseded, askedAt] = [this.request.signal, now()];
    const query = new URLSearchParams(this.options.query?.() ?? location.search);
    try {
      const data = await load(`${this.path}?${query}`, AbortSignal.any([superseded, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]));
      if (superseded.aborted) return;
      patchChildren(this.element, nodesOf(this.draw(data)));
      this.options.drawn?.();
      this.askedAt = askedAt;
      this.hasData = true;
      this.failure = data.stale ? NO_LEADER : "";
    } catch (error) {
      if (superseded.aborted) return;
      this.failure = error instanceof NoAnswer ? NO_ANSWER : messageOf(error);
    }
    markOutOfDate();
    if (!document.hidden) this.timer = setTimeout(() => this.refresh(), this.refreshMs);
  }
}

/** @type {Panel[]} */
const panels = [];
/** Kept for when this replica can no longer name them. @type {OtherConsole[]} */
let others = [];

/**
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {Promise<any>}
 */
async function load(path, signal) {
  const response = await request(`/console/data/${path}`, { signal });
  return response.json().catch(() => Promise.reject(new NoAnswer()));
}

function markOutOfDate() {
  const sentences = new Set(panels.map((panel) => panel.problem()).filter(Boolean));
  for (const panel of panels) panel.element.classList.toggle("stale", panel.problem() !== "");
  const greyed = panels.filter((panel) => panel.problem() && panel.hasData);
  if (greyed.length > 0) {
    // A replica without a leader answers at once, but nobody knows how old its state is.
    const times = greyed.filter((panel) => panel.failure !== NO_LEADER).map((panel) => panel.askedAt.wall);
    sentences.add(`What is greyed may be out of date${times.length > 0 ? `: it was read at ${clock(Math.min(...times))}` : ""}.`);
  }
  const alarm = /** @type {HTMLElement} */ (document.querySelector("#alarm"));
  alarm.hidden = sentences.size === 0;
  const isReplicasFault = [NO_ANSWER, NO_LEADER, SLOW].some((sentence) => sentences.has(sentence));
  const links = others.map(({ name, url }) => link(url + location.pathname + location.search, `Open on ${name}`));
  patchChildren(alarm, nodesOf([[...sentences].join(" "), isReplicasFault && links]));
}

/**
 * An element that is drawn from `path` under /console/data, and kept up to date.
 * @template Data
 * @param {string} path
 * @param {(data: Data) => Content} draw
 * @param {Options} options
 */
export function live(path, draw, options = {}) {
  const panel = new Panel(path, draw, options);
  if (panels.length === 0) findOthers();
  panels.push(panel);
  panel.refresh();
  return panel.element;
}

async function findOthers() {
  const found = await load("consoles", AbortSignal.timeout(REQUEST_TIMEOUT_MS)).catch(() => []);
  // A replica that is cut off finds none, which is when they are needed.
  if (found.length > 0) others = found;
  setTimeout(findOthers, OTHERS_REFRESH_MS);
}

export function refreshAll() {
  markOutOfDate();
  for (const panel of panels) panel.refresh();
}

setInterval(markOutOfDate, CHECK_MS);
// A hidden tab asks for nothing, so what it shows on waking is old until the answers come.
document.addEventListener("visibilitychange", refreshAll);
