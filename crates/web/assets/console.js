// Fills the page with the view that its address names.

import { live } from "./panels.js";
import { viewFor } from "./views.js";

/** @import { Totals } from "./data.js" */

document.querySelector("#source")?.append(live("totals", (/** @type {Totals} */ { replica, version }) => `${replica} · ${version}`));
document.querySelector("main")?.append(...viewFor(location.pathname));
document.querySelector(`nav a[href="${CSS.escape(location.pathname)}"]`)?.setAttribute("aria-current", "page");
