// Who used how much, over time.

import { stackedChart } from "./chart.js";
import { chosen, menu, nameBox } from "./filters.js";
import { live } from "./panels.js";
import { card, count, div, el, memory, small, table } from "./parts.js";

/** @import * as data from "./data.js" */

const REFRESH_MS = 10_000;
const PERIODS = { "": "the last day", hour: "the last hour", week: "the last week", month: "the last 30 days", year: "the last year" };

/** @param {number} amount */
const rounded = (amount) => amount.toLocaleString("en", amount < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });

/** @param {data.Usage} usage */
function draw({ rows, incomplete, begin, end }) {
  if (rows.length === 0) return el("p", { className: "quiet" }, "Nothing that you may see ran in this period.");
  const resource = chosen("resource") === "vcores" ? "vcores" : "memory";
  /** @param {data.UsagePoint} point */
  const average = ({ begin, end, seconds }) => ({ begin, end, amount: seconds[resource] / Math.max(1, (end - begin) / 1000) });
  const series = rows.map(({ name, points }) => ({ name, steps: points.map(average) }));
  const named = [...new Set(rows.flatMap((row) => Object.keys(row.seconds.named)))];
  /** @type {(name: string) => [string, (row: data.UsageRow) => string]} */
  const namedColumn = (name) => [`${name} hours`, (row) => rounded((row.seconds.named[name] ?? 0) / 3600)];
  return [
    stackedChart(series, { begin, end }, resource === "memory" ? memory : rounded, `The ${resource} held over time. The table has the totals.`),
    table(rows, (row) => row.name, {
      [chosen("by") === "user" ? "User" : "Queue"]: (row) => [el("span", { className: `swatch series-${rows.indexOf(row)}` }), row.name],
      Applications: (row) => count(row.applications),
      "GiB-hours": (row) => rounded(row.seconds.memory / 1024 / 3600),
      "Vcore-hours": (row) => rounded(row.seconds.vcores / 3600),
      ...Object.fromEntries(named.map(namedColumn)),
    }, ""),
    incomplete && el("p", { className: "wary" }, "Some small amounts are kept without their user or queue, and these filters leave them out."),
    div("foot", small("What was granted, whether or not it was used. `triply usage` has every row, for any period.")),
  ];
}

export function usage() {
  const filters = [
    nameBox("user"), nameBox("queue"),
    menu("by", { "": "by queue", user: "by user" }), menu("resource", { "": "memory", vcores: "vcores" }), menu("period", PERIODS),
  ];
  return card("Usage", filters, live("usage", draw, { refreshMs: REFRESH_MS }));
}
