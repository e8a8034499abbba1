// Renders a tool call in a transcript.

/** @import { CallResult, Input } from "../wire.js" */
/** @import { Row } from "./dom.js" */
/** @import { Call, Entry } from "./journal.js" */
/** @import { Tree } from "./tree-view.js" */
import * as api from "./api.js";
import { callApprovals } from "./call-approvals.js";
import { fold, h, slot } from "./dom.js";
import { duration } from "./format.js";
import { treeLink } from "./route.js";
import { argumentList, showInvisible, withLongText } from "./text.js";
import { act, badge, errorLine } from "./widgets.js";

const PREVIEW_CHARS = 160;
const WHOLE_OUTPUT_FIRST_CHARS = 1_000_000;

/**
 * @param {Call} call
 * @param {Tree} tree
 * @returns {Row<Entry>}
 */
export function callRow(call, tree) {
  const { name, input } = call.block;
  const rootId = tree.journal.root.id;
  const [state, outcome, below] = [h("span", { class: "state" }), h("div"), h("div")];
  const [setState, setOutcome, setBelow] = [slot(state), slot(outcome), slot(below)];
  const approvals = callApprovals(call);
  const preview = h("span", { class: "gist" }, showInvisible(previewOf(input)));
  const details = fold("call", [h("code", {}, showInvisible(name)), preview, state], () => [
    h("div", { class: "body" }, argumentList(input), outcome),
  ]);
  details.addEventListener("toggle", showOutcome);

  function showOutcome() {
    if (!details.open) return;
    const { review, result } = call;
    setOutcome([review, result], () => [
      review && h("p", { class: "muted" }, `Allowed by the reviewer: ${review}`),
      result && resultBlock(result, rootId),
    ]);
  }

  function update() {
    const { result, subagent } = call;
    const status = statusOf(call, tree);
    setState([status], () => [
      result && h("small", {}, duration(result.at - call.at)),
      badge(status),
    ]);
    showOutcome();
    approvals.update();
    setBelow([subagent], () => [
      subagent &&
        h(
          "a",
          { class: "subagent", href: treeLink({ rootId, agentId: subagent.id }) },
          `Open ${subagent.name}`,
        ),
    ]);
  }

  return { element: h("li", {}, details, approvals.element, below), update };
}

/**
 * @param {Call} call
 * @param {Tree} tree
 */
function statusOf({ hold, result }, tree) {
  if (result) return result.outcome ?? "done";
  if (hold) return api.needsApproval(hold) ? "waiting" : "waiting for client";
  return tree.isOwned ? "running" : "pending";
}

/**
 * Returns a one-line summary of the arguments, to distinguish the call from similar ones.
 * @param {Input} input
 */
function previewOf(input) {
  const main = input.command ?? input.pattern ?? input.path ?? input.prompt;
  const isEmpty = Object.keys(input).length === 0;
  const text = typeof main === "string" ? main : isEmpty ? "" : JSON.stringify(input);
  return text.length > PREVIEW_CHARS ? `${text.slice(0, PREVIEW_CHARS)}…` : text;
}

/**
 * @param {CallResult} result
 * @param {string} rootId
 */
function resultBlock({ output, fullOutput }, rootId) {
  const text = withLongText(h("pre", { class: "output", tabindex: 0 }), output);
  if (fullOutput === undefined) return output ? text : h("p", { class: "muted" }, "No output");
  const problem = errorLine();
  const load = async () => {
    const all = await api.output(rootId, fullOutput);
    text.replaceChildren();
    withLongText(text, all, WHOLE_OUTPUT_FIRST_CHARS).focus();
    button.remove();
  };
  const onclick = () => act(button, problem, load);
  /** @type {HTMLButtonElement} */
  const button = h("button", { class: "more", onclick }, "Show the full output");
  return h("div", {}, text, button, problem.element);
}
