// The header of a tree's view: its name, its status, what it needs from a person, and its buttons.

/** @import { Call } from "../transcript/journal.js" */
/** @import { Tree } from "../views/tree-view.js" */
import * as api from "../client/api.js";
import { gistOf } from "../ui/brief.js";
import { cancelDialog } from "../actions/cancel-dialog.js";
import { h, setText, slot } from "../ui/dom.js";
import { clock, cost, counted, joined } from "../ui/format.js";
import { limitNotice } from "../actions/limit-notice.js";
import { treeLink } from "../route.js";
import { leftWaitingText } from "../actions/run-state.js";
import { commitLabel } from "../actions/starting-point.js";
import { steadyButton } from "../actions/steady.js";
import { act, badge, errorLine } from "../ui/widgets.js";

/**
 * @param {Tree} tree
 * @param {() => void} onChanged
 */
export function treeHeader(tree, onChanged) {
  const { journal, runs } = tree;
  const rootId = journal.root.id;
  const problem = errorLine();
  const heading = h("h1", { tabindex: -1, dir: "auto" }, "Loading…");
  const [status, facts, commit] = [
    h("span", { role: "status" }),
    h("span"),
    h("span", { class: "base" }),
  ];
  const [stop, waiting] = [h("div"), h("p", { class: "asking" })];
  const [setStatus, setCommit] = [slot(status), slot(commit)];
  const [setStop, setWaiting] = [slot(stop), slot(waiting)];

  const resumeButton = () => actionButton("Resume", "primary", api.resume);
  const resume = resumeButton();
  const archive = actionButton("Archive", "", api.archive);
  const unarchive = actionButton("Unarchive", "primary", api.unarchive);
  const dialog = cancelDialog(runs, (runId) => act(cancel, problem, () => cancelRun(runId)));
  const cancel = h("button", { class: "for-editors", onclick: dialog.open }, "Cancel run");
  const buttons = [resume, cancel, archive, unarchive];
  for (const button of buttons) button.hidden = true;

  /**
   * These buttons take each other's places as the status changes.
   * @param {string} label
   * @param {string} className
   * @param {(id: string) => Promise<unknown>} request
   */
  function actionButton(label, className, request) {
    const button = steadyButton({
      label,
      className: `${className} for-editors`,
      onPress: () => act(button, problem, () => request(rootId).then(onChanged)),
      onIgnored: () => problem.show(`${label} has just appeared here. Press it again to confirm.`),
    });
    return button;
  }

  /** @param {string} runId */
  async function cancelRun(runId) {
    const run = await api.cancel(runId);
    onChanged();
    if (["finished", "failed"].includes(run.status)) {
      problem.show(`That run had already ${run.status}, so nothing was cancelled.`);
    }
  }

  function update() {
    const { root, members, tally } = journal;
    setText(heading, root.name);
    setStatus([tree.status], () => [badge(tree.status)]);
    const counts = [counted(members.size, "agent"), counted(tally.steps, "step")];
    setText(facts, joined(...counts, counted(tally.tokens, "token"), cost(tally)));
    setCommit([runs.commit], () => (runs.commit ? ["from commit ", commitLabel(runs.commit)] : []));

    const held = [...members.values()].flatMap((it) => [...it.held.values()]);
    const asking = held.filter(({ hold }) => hold && api.needsApproval(hold));
    const isLeft = tree.isLeftWaiting === true && held.length === 0;
    const isStopped = isLeft || tree.status === "suspended" || tree.status === "interrupted";
    const run = runs.current;
    // A stop at a limit has a form, which must last while the status catches up with the events.
    const isAtLimit = run?.suspension?.cause === "limit";

    const hadFocus = element.contains(document.activeElement);
    resume.hidden = !run || !isStopped || isAtLimit || run.needsProgram;
    cancel.hidden = !run;
    archive.hidden = !["idle", "finished", "failed", "cancelled"].includes(tree.status) || !!run;
    unarchive.hidden = tree.status !== "archived";
    dialog.update();
    const kind = isLeft ? "left" : (isStopped || tree.status === "archived") && tree.status;
    setStop([isAtLimit || kind, run?.suspension, tree.retryAt], () => [
      run && isAtLimit ? limitNotice(run, resumeButton(), onChanged) : warning(...explain(isLeft)),
      run?.needsProgram && isStopped && warning("Run the program that started it to continue."),
    ]);
    setWaiting([asking.length, asking[0]?.hold], () => [asking.length > 0 && waitingLink(asking)]);
    const focused = document.activeElement;
    if (hadFocus && !(element.contains(focused) && focused?.checkVisibility())) heading.focus();
  }

  /** @param {boolean} isLeft */
  function explain(isLeft) {
    const { status: now, retryAt } = tree;
    const reason = runs.current?.suspension?.reason;
    const retry = retryAt ? ` (a worker will retry at ${clock(retryAt)})` : "";
    if (isLeft) return runs.current?.needsProgram ? [] : leftWaitingText(rootId);
    if (now === "suspended" && reason) return [`Suspended: ${gistOf(reason)}${retry}`];
    if (now === "interrupted") return ["The process that was running this tree has stopped."];
    return now === "archived" ? ["This agent is archived. Unarchive it to continue."] : [];
  }

  /** @param {Call[]} asking */
  function waitingLink(asking) {
    const questions = asking.filter(({ hold }) => hold?.cause === "question").length;
    const calls = asking.length - questions;
    const [agentId, call] = [asking[0]?.hold?.agentId, asking[0]?.block.id];
    const text = joined(
      calls > 0 && `${counted(calls, "call")} waiting for approval`,
      questions > 0 && `${counted(questions, "question")} waiting for an answer`,
    );
    return h("a", { href: treeLink({ rootId, agentId, target: { call } }) }, text);
  }

  const about = h("p", { class: "facts" }, status, facts, commit, h("code", {}, rootId));
  const element = h(
    "header",
    { class: "tree-header" },
    h("div", { class: "title" }, h("div", {}, heading, about), waiting, ...buttons),
    ...[stop, problem.element, dialog.element],
  );
  return { element, update };
}

/** @param {(Node | string)[]} content */
function warning(...content) {
  return content.length > 0 && h("p", { class: "notice", "data-tone": "warn" }, ...content);
}
