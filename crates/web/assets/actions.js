// Changes. Each says what it will affect, and is made only once it has been confirmed.

import { refreshAll } from "./panels.js";
import { amounts, button, div, el, plural } from "./parts.js";
import { NoAnswer, act, messageOf, notify, visitor } from "./session.js";

/** @import { Content } from "./content.js" */
/** @import * as data from "./data.js" */

/**
 * @typedef {object} Action
 * @property {string} verb On its button.
 * @property {string} subject
 * @property {string} effect
 * @property {string} path Under /console/act.
 * @property {string} command Does the same from the command line.
 * @property {(value: string) => object} body
 * @property {string} done
 * @property {{ label: string } & Partial<HTMLInputElement>} [field]
 * @property {boolean} [forAdministrators]
 * @property {boolean} [destroys]
 */

/** @param {Action} action */
function offer(action) {
  const session = visitor();
  if (action.forAdministrators && session?.signedIn && !session.administrator) return null;
  const element = button(action.verb, () => (visitor()?.signedIn ? confirm(action) : explainSignIn(action)));
  element.ariaLabel = `${action.verb} ${action.subject}`;
  element.dataset.key = action.verb;
  return element;
}

/**
 * @param {Action} action
 * @param {Content[]} content
 */
function show({ verb, subject }, ...content) {
  const title = `${verb} ${subject}?`;
  const dialog = el("dialog", { ariaLabel: title, onclose: () => dialog.remove() }, el("h2", {}, title), ...content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** @param {Action} action */
function explainSignIn(action) {
  const dialog = show(action,
    el("p", {}, "Sign in first: run ", el("code", {}, "triply console"), ", and open the link that it prints."),
    el("p", {}, "Or use the command line: ", el("code", {}, action.command)),
    div("tools", button("Close", () => dialog.close())));
}

/** @param {Action} action */
function confirm(action) {
  const { label, ...properties } = action.field ?? { label: "" };
  const input = el("input", { autofocus: true, ...properties });
  const problem = el("p", { className: "bad", role: "alert" });
  const submit = el("button", { type: "submit", className: action.destroys ? "danger" : "" }, action.verb);
  // Unless there is a field to fill, the focus starts on Cancel, so that a stray Enter changes nothing.
  const cancel = Object.assign(button("Cancel", () => dialog.close()), { autofocus: !label || !input.autofocus });
  /** @param {Event} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      await act(action.path, action.body(input.value));
      dialog.close();
      notify(action.done);
    } catch (error) {
      problem.textContent = messageOf(error) + (error instanceof NoAnswer ? " The change may or may not have been made." : "");
      submit.disabled = false;
      cancel.focus();
    }
    refreshAll();
  };
  const dialog = show(action, el("form", { onsubmit },
    el("p", {}, action.effect), label !== "" && el("label", {}, label, input), problem, div("tools", cancel, submit)));
}

/** @param {data.Application} app */
export function applicationActions(app) {
  const path = `applications/${app.id}`;
  const [subject, holds] = [app.id, `${plural(app.containers, "container")} (${amounts(app.allocated)})`];
  return !app.over && [
    offer({
      verb: "Move", subject, path: `${path}/update`, command: `triply app move ${app.id} QUEUE`,
      effect: `It leaves ${app.queue}. Its ${holds} keep running, and count against the new queue, which may preempt them.`,
      field: { label: "To the queue", required: true },
      body: (queue) => ({ queue: queue.trim() }), done: `Moved ${app.id}.`,
    }),
    offer({
      verb: "Reprioritize", subject, path: `${path}/update`, command: `triply app priority ${app.id} NUMBER`,
      effect: `This changes its turn among the applications in ${app.queue}. Higher goes first; it has ${app.priority}.`,
      field: { label: "Priority", type: "number", required: true, min: "-2147483648", max: "2147483647", value: String(app.priority) },
      body: (priority) => ({ priority: Number(priority) }), done: `Changed the priority of ${app.id}.`,
    }),
    offer({
      verb: "Kill", subject, path: `${path}/kill`, command: `triply app kill ${app.id}`, destroys: true,
      effect: `This ends ${app.user}'s "${app.name}" for good, and stops its ${holds}.`,
      field: { label: "Why, for its diagnostics", autofocus: false },
      body: (reason) => ({ reason }), done: `Killed ${app.id}.`,
    }),
  ];
}

/** @param {data.ClusterNode} node */
export function nodeAction({ id, state, containers, capacity }) {
  const open = state.startsWith("DECOMMISSION");
  return offer({
    verb: open ? "Restore" : "Drain", subject: id, path: `nodes/${encodeURIComponent(id)}`, forAdministrators: true,
    command: `triply node ${open ? "resume" : "drain"} ${id}`,
    effect: open ? `It takes new containers again, which gives the cluster ${amounts(capacity)} more.`
      : `It takes no new containers, which leaves the cluster ${amounts(capacity)} less. Its ${plural(containers, "container")} may finish.`,
    body: () => ({ open }), done: `${id} ${open ? "is back in service" : "is draining"}.`,
  });
}

/** @param {data.Queue} queue */
export function queueAction({ path, state, leaf, automatic, running, waiting }) {
  const [open, which] = [state !== "RUNNING", leaf ? "It" : "It, and every queue below it,"];
  return !automatic && offer({
    verb: open ? "Start" : "Stop", subject: path, path: `queues/${encodeURIComponent(path)}`, forAdministrators: true,
    command: "triply queue apply FILE",
    effect: `${which} ${open ? "takes applications again, unless it is stopped itself."
      : `refuses new applications. The ${plural(running + waiting, "application")} there may finish.`
    } This lasts until a queue file is next applied.`,
    body: () => ({ open }), done: `${open ? "Started" : "Stopped"} ${path}.`,
  });
}

/**
 * @param {data.Member} member
 * @param {data.Member} [leader]
 */
export function leadershipAction({ name, role }, leader) {
  return leader !== undefined && role === "follower" && offer({
    verb: "Make leader", subject: name, path: "leader", command: `triply raft transfer ${name}`, forAdministrators: true,
    effect: `${leader.name} hands over to ${name}. Writes pause for a moment; no application or container is affected.`,
    body: () => ({ to: name }), done: `${name} leads.`,
  });
}
