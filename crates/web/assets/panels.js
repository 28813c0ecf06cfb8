// Panels that follow the cluster. One that is not known to be current is greyed, under an alarm.

import { clock, div, nodesOf } from "./parts.js";
import { patchChildren } from "./patch.js";

/** @import { Content } from "./content.js" */

const REFRESH_MS = 1000;
/** Data that was asked for longer ago than this is out of date, whatever the cause. */
const CURRENT_FOR_MS = 6000;
/** A request is given up after this, and made again. */
const REQUEST_TIMEOUT_MS = 15000;
const CHECK_MS = 250;
const NO_ANSWER = "This replica does not answer. Any other shows the same console.";
const NO_LEADER = "This replica has no leader, so it shows its own state.";

/**
 * A moment by both clocks: the steady one may stop while the computer sleeps, and the wall clock may be set back.
 * @typedef {{ wall: number, steady: number }} Moment
 */

/** @returns {Moment} */
const now = () => ({ wall: Date.now(), steady: performance.now() });
/** @param {Moment} moment */
const ageMs = (moment) => Math.max(Date.now() - moment.wall, performance.now() - moment.steady);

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
   * @param {HTMLElement} element
   */
  constructor(path, draw, element) {
    this.path = path;
    this.draw = draw;
    this.element = element;
  }

  /** Why it is out of date, or nothing if it is current. */
  problem() {
    if (this.failure || ageMs(this.askedAt) <= CURRENT_FOR_MS) return this.failure;
    return "Waiting for this replica to answer. Any other shows the same console.";
  }

  async refresh() {
    clearTimeout(this.timer);
    this.request.abort();
    this.request = new AbortController();
    const [superseded, askedAt] = [this.request.signal, now()];
    try {
      const data = await load(this.path, AbortSignal.any([superseded, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]));
      if (superseded.aborted) return;
      patchChildren(this.element, nodesOf(this.draw(data)));
      this.askedAt = askedAt;
      this.hasData = true;
      this.failure = data.stale ? NO_LEADER : "";
    } catch (error) {
      if (superseded.aborted) return;
      this.failure = error instanceof Error ? error.message : String(error);
    }
    markOutOfDate();
    if (!document.hidden) this.timer = setTimeout(() => this.refresh(), REFRESH_MS);
  }
}

/** @type {Panel[]} */
const panels = [];

/**
 * The page's query goes along, as it holds the filters.
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {Promise<any>}
 */
async function load(path, signal) {
  const lost = () => Promise.reject(new Error(NO_ANSWER));
  const response = await fetch(`/console/data/${path}${location.search}`, { signal, cache: "no-store" }).catch(lost);
  const text = await response.text().catch(lost);
  const data = response.headers.get("content-type")?.includes("json") ? JSON.parse(text) : text;
  if (!response.ok) throw new Error(data.RemoteException?.message ?? `The answer was ${response.status}: ${text.slice(0, 200)}`);
  return data;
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
  patchChildren(alarm, nodesOf([...sentences].join(" ")));
}

/**
 * An element that is drawn from `path` under /console/data, and kept up to date.
 * @template Data
 * @param {string} path
 * @param {(data: Data) => Content} draw
 */
export function live(path, draw, className = "") {
  const panel = new Panel(path, draw, div(className));
  panels.push(panel);
  panel.refresh();
  return panel.element;
}

export function refreshAll() {
  markOutOfDate();
  for (const panel of panels) panel.refresh();
}

setInterval(markOutOfDate, CHECK_MS);
// A hidden tab asks for nothing, so what it shows on waking is old until the answers come.
document.addEventListener("visibilitychange", refreshAll);
