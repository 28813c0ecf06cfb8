// Amounts over time, stacked.

import { clock, div, small } from "./parts.js";

const SVG = "http://www.w3.org/2000/svg";
/** The plot's own units. It is stretched to fit. */
const SIZE = 1000;

/** @typedef {{ begin: number, end: number, amount: number }} Step */

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {Node[]} children
 */
function shape(tag, attributes, ...children) {
  const element = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/**
 * @param {{ name: string, steps: Step[] }[]} series Their steps either coincide or do not overlap.
 * @param {{ begin: number, end: number }} period
 * @param {(amount: number) => string} show
 * @param {string} description For those who cannot see it.
 */
export function stackedChart(series, period, show, description) {
  /** The height so far, by the beginning of each step. @type {Map<number, number>} */
  const heights = new Map();
  const layers = series.map(({ steps }) => steps.map((step) => {
    const base = heights.get(step.begin) ?? 0;
    heights.set(step.begin, base + step.amount);
    return { ...step, base };
  }));
  const peak = Math.max(...heights.values()) || 1;
  /** @param {number} time */
  const x = (time) => ((time - period.begin) / (period.end - period.begin) * SIZE).toFixed(2);
  /** @param {number} amount */
  const y = (amount) => (SIZE - amount / peak * SIZE).toFixed(2);
  const paths = layers.map((steps, index) => {
    const d = steps.map(({ begin, end, base, amount }) => `M${x(begin)} ${y(base)}V${y(base + amount)}H${x(end)}V${y(base)}Z`).join("");
    return shape("path", { d, class: `series-${index}` }, shape("title", {}, new Text(series[index].name)));
  });
  const attributes = { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", "shape-rendering": "crispEdges", role: "img", "aria-label": description };
  return div("chart",
    div("axis", small(show(peak)), small(show(peak / 2)), small(show(0))),
    shape("svg", attributes, ...paths),
    div("times", small(clock(period.begin)), small(clock((period.begin + period.end) / 2)), small(clock(period.end))));
}
