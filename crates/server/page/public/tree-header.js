// The header of a tree's view: its name, its status, and the Resume and Cancel buttons.

/** @import { Status } from "../wire.js" */
/** @import { Tree } from "./tree-view.js" */
import * as api from "./api.js";
import { h, setText, slot } from "./dom.js";
import { clock, cost, counted, joined } from "./format.js";
import { treeLink } from "./route.js";
import { act, badge, errorLine } from "./widgets.js";

/** @type {Status[]} */
const STOPPED = ["suspended", "interrupted"];
/** @type {Status[]} */
const UNFINISHED = ["queued", "running", "waiting", ...STOPPED];

/**
 * @param {Tree} tree
 * @param {() => void} onChanged
 */
export function treeHeader(tree, onChanged) {
  const { journal } = tree;
  const rootId = journal.root.id;
  const problem = errorLine();
  const heading = h("h1", { tabindex: -1, dir: "auto" }, "Loading…");
  const [status, facts, notice] = [h("span", { role: "status" }), h("span"), h("div")];
  const [setStatus, setNotice] = [slot(status), slot(notice)];

  const resume = h("button", { class: "primary for-editors", hidden: true }, "Resume");
  const cancel = h("button", { class: "for-editors", hidden: true }, "Cancel run");
  const question = confirmation(() => change(cancel, api.cancel));
  resume.addEventListener("click", () => change(resume, api.resume));
  cancel.addEventListener("click", () => question.showModal());

  /**
   * @param {HTMLElement} button
   * @param {(id: string) => Promise<unknown>} request
   */
  function change(button, request) {
    act(button, problem, () => request(rootId).then(onChanged));
  }

  function update() {
    const { root, members, tally, suspension } = journal;
    setText(heading, root.name);
    setStatus([tree.status], () => [badge(tree.status)]);
    const counts = [counted(members.size, "agent"), counted(tally.steps, "step")];
    setText(facts, joined(...counts, counted(tally.tokens, "token"), cost(tally)));

    const asking = [...members.values()].filter((member) => member.approvals > 0);
    const count = asking.reduce((sum, member) => sum + member.approvals, 0);
    // A tree that was started on the command line does not resume automatically after an approval.
    const isAnswered = tree.status === "waiting" && count === 0;

    const focused = document.activeElement;
    resume.hidden = !STOPPED.includes(tree.status) && !isAnswered;
    cancel.hidden = !UNFINISHED.includes(tree.status);
    if ([resume, cancel].some((it) => it === focused && it.hidden)) heading.focus();

    setNotice([tree.status, suspension, tree.retryAt, count, asking[0]], () => {
      const retry = tree.retryAt ? ` (a worker will retry at ${clock(tree.retryAt)})` : "";
      const lines = [
        tree.status === "suspended" && `Suspended: ${suspension}${retry}`,
        tree.status === "interrupted" && "The process that was running this tree has stopped.",
        asking[0] &&
          h(
            "a",
            { href: treeLink({ rootId, agentId: asking[0].id }) },
            `${counted(count, "call")} waiting for approval`,
          ),
      ];
      return lines.map((it) => it && h("p", { class: "notice", "data-tone": "warn" }, it));
    });
  }

  const element = h(
    "header",
    { class: "tree-header" },
    h(
      "div",
      { class: "title" },
      h("div", {}, heading, h("p", { class: "facts" }, status, facts, h("code", {}, rootId))),
      ...[resume, cancel],
    ),
    ...[notice, problem.element, question],
  );
  return { element, update };
}

/** @param {() => void} onConfirmed */
function confirmation(onConfirmed) {
  return h(
    "dialog",
    { "aria-labelledby": "cancel-title" },
    h("h2", { id: "cancel-title" }, "Cancel this run?"),
    h("p", { class: "muted" }, "The run and all its subagents will end, and cannot be resumed."),
    h(
      "form",
      { method: "dialog", class: "controls" },
      h("button", {}, "Keep it"),
      h("button", { class: "danger", onclick: onConfirmed }, "Cancel it"),
    ),
  );
}
