// Who the visitor is, and the requests that are made in that name.

import { button, el, nodesOf } from "./parts.js";

/** @import { Session } from "./data.js" */

const STORED = "triply.session";
const SIGN_IN = "#sign-in=";
const RETRY_MS = 3000;
/** Longer than a replica waits for a leader. */
const ACT_TIMEOUT_MS = 20_000;

export class NoAnswer extends Error {}

/** Unknown until the replica has said. @type {Session | undefined} */
let session;
export const visitor = () => session;

/**
 * Fails with the replica's own words if it refuses, and with `NoAnswer` if it says nothing.
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<Response>}
 */
export async function request(path, options = {}) {
  const token = localStorage.getItem(STORED);
  const headers = { "Content-Type": "application/json", "X-Triply-Console": "1", ...(token && { "X-Hadoop-Delegation-Token": token }) };
  const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => Promise.reject(new NoAnswer()));
  if (response.ok) return response;
  if (response.status === 401 && token && !path.endsWith("/sign-in")) {
    // Another tab may have signed in afresh meanwhile.
    if (localStorage.getItem(STORED) === token) localStorage.removeItem(STORED);
    // An offer to sign in with a link says more.
    if (!document.querySelector("#notice button")) notify("Your session has ended. `triply console` prints a link for a new one.");
    showVisitor();
  }
  const text = await response.text().catch(() => "");
  const isJson = response.headers.get("content-type")?.includes("json");
  throw new Error((isJson && JSON.parse(text).RemoteException?.message) || `The answer was ${response.status}: ${text.slice(0, 200)}`);
}

/**
 * @param {string} path Under /console/act.
 * @param {object} body
 * @returns {Promise<any>}
 */
export async function act(path, body = {}) {
  const options = { method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(ACT_TIMEOUT_MS) };
  return (await request(`/console/act/${path}`, options)).json();
}

/** @param {string} text */
export function notify(text) {
  Object.assign(/** @type {HTMLElement} */ (document.querySelector("#notice")), { textContent: text, hidden: !text });
}

/** @param {unknown} error */
export function messageOf(error) {
  if (error instanceof NoAnswer) return "This replica does not answer.";
  return error instanceof Error ? error.message : String(error);
}

/** Uses the code in the address, if there is one. */
export async function beginSession() {
  addEventListener("hashchange", () => location.hash.startsWith(SIGN_IN) && location.reload());
  if (location.hash.startsWith(SIGN_IN)) {
    const code = location.hash.slice(SIGN_IN.length);
    history.replaceState(null, "", location.pathname + location.search);
    if (localStorage.getItem(STORED) === null) await signIn(code);
    else offerToReplace(code);
  }
  showVisitor();
}

/** @param {string} code */
function signIn(code) {
  return act("sign-in", { code }).then(
    ({ token }) => localStorage.setItem(STORED, token),
    (error) => notify(`That link did not sign you in: ${messageOf(error)}`),
  );
}

/**
 * Any page can send a browser to such a link, so it replaces no session unasked.
 * @param {string} code
 */
function offerToReplace(code) {
  const replace = async () => {
    notify("");
    await signIn(code);
    showVisitor();
  };
  notify("This browser has a session already. Use the link only if you made it yourself. ");
  document.querySelector("#notice")?.append(button("Sign in with the link", replace));
}

async function signOut() {
  const failure = await act("sign-out").then(() => "", messageOf);
  const hadToken = localStorage.getItem(STORED) !== null;
  localStorage.removeItem(STORED);
  if (!failure) location.reload();
  else if (hadToken) notify(`This browser has forgotten the session, but the cluster could not end it: ${failure}`);
  showVisitor();
}

async function showVisitor() {
  session = await request("/console/data/session").then((response) => response.json(), () => undefined);
  if (!session) setTimeout(showVisitor, RETRY_MS);
  const name = session && !session.anonymous && el("strong", {}, session.name);
  const content = session?.signedIn
    ? [name, session.administrator && " (administrator)", " ", localStorage.getItem(STORED) !== null && button("Sign out", signOut)]
    : [name, el("span", { className: "quiet", title: "`triply console` prints a link that signs you in." }, name ? ", not signed in" : "Not signed in")];
  document.querySelector("#visitor")?.replaceChildren(...nodesOf(content));
}
