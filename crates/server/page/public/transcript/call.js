// Renders a tool call in a transcript.

/** @import { CallBlock, Input } from "../../wire.js" */
/** @import { Row } from "../ui/dom.js" */
/** @import { Call, Entry, TreeAgent } from "./journal.js" */
/** @import { Tree } from "../views/tree-view.js" */
import * as api from "../client/api.js";
import { callArguments } from "../actions/approval.js";
import { briefly } from "../ui/brief.js";
import { callApprovals } from "./call-approvals.js";
import { callOutput } from "./call-output.js";
import { fold, h, slot } from "../ui/dom.js";
import { forkButton } from "../actions/fork.js";
import { counted, duration } from "../ui/format.js";
import { storedImage } from "./image.js";
import { treeLink } from "../route.js";
import { showInvisible } from "../ui/text.js";
import { badge } from "../ui/widgets.js";

const PREVIEW_CHARS = 160;

/** @type {WeakSet<Call>} The calls that the reader has unfolded, even if their rows are gone. */
const unfolded = new WeakSet();

/**
 * @param {Call} call
 * @param {Tree} tree
 * @returns {Row<Entry>}
 */
export function callRow(call, tree) {
  const { name, input } = call.block;
  const rootId = tree.journal.root.id;
  const state = h("span", { class: "state" });
  const [inputs, outcome, checks, below] = [h("div"), h("div"), h("div"), h("div")];
  const [setState, setInputs, setOutcome] = [slot(state), slot(inputs), slot(outcome)];
  const [setChecks, setBelow] = [slot(checks), slot(below)];
  const approvals = callApprovals(call);
  const preview = h("span", { class: "gist" });
  const setPreview = slot(preview);
  const details = fold("call", [h("code", {}, showInvisible(name)), preview, state], () => []);
  details.append(h("div", { class: "body" }, inputs, outcome));
  details.open = unfolded.has(call);
  details.addEventListener("toggle", () => {
    unfolded[details.open ? "add" : "delete"](call);
    showBody();
  });

  function showBody() {
    if (!details.open) return;
    const { changedInput, result } = call;
    setInputs([changedInput], () => [
      changedInput && h("p", { class: "muted" }, "The model sent:"),
      callArguments(name, input),
      changedInput && h("p", { class: "muted" }, "A guard changed that to:"),
      changedInput && callArguments(name, changedInput),
    ]);
    setOutcome([result], () =>
      result ? [callOutput(result, rootId), forkButton(tree, result.seq)] : [],
    );
  }

  function update() {
    const { result, subagent, changedInput } = call;
    const status = statusOf(call, tree);
    setPreview([changedInput], () => [
      showInvisible(previewOf({ name, input: changedInput ?? input })),
    ]);
    setState([status], () => [timeOf(call), badge(status)]);
    showBody();
    setChecks([call.checks], () =>
      call.checks.map((it) => h("div", { class: "check" }, briefly(it))),
    );
    approvals.update();
    setBelow([subagent, result], () => [
      subagent && subagentLink(subagent, tree),
      ...(result?.images ?? []).map((image) => storedImage(rootId, image)),
    ]);
  }

  return { element: h("li", {}, details, checks, approvals.element, below), update };
}

/**
 * @param {TreeAgent} subagent
 * @param {Tree} tree
 */
export function subagentLink({ id, name }, { journal }) {
  const href = treeLink({ rootId: journal.root.id, agentId: id });
  return h("p", { class: "subagent" }, h("a", { href }, `Open ${name}`));
}

/**
 * @param {Call} call
 * @param {Tree} tree
 */
function statusOf(call, { isOwned }) {
  const { hold, result, startedAt, endedAt, client, subagent, isRead } = call;
  if (result) return result.outcome ?? (call.isBackground ? "sent to background" : "done");
  if (endedAt) return "returned";
  if (client) return "running in client";
  if (hold) return api.needsApproval(hold) ? "waiting" : "waiting for client";
  if (subagent?.held.size) return "waiting";
  if (startedAt === undefined) return "not started";
  if (isOwned) return "running";
  return subagent ? "paused" : isRead ? "not started" : "interrupted";
}

/** @param {Call} call */
function timeOf({ result, startedAt, endedAt, isBackground }) {
  const hasRun = result && !isBackground && (result.outcome ?? "error") === "error";
  if (!hasRun || startedAt === undefined || endedAt === undefined) return undefined;
  return h("small", {}, duration(endedAt - startedAt));
}

/**
 * Returns a one-line summary of the arguments, to distinguish the call from similar ones.
 * @param {Pick<CallBlock, "name" | "input">} call
 */
function previewOf({ name, input }) {
  if (name === "todo" && Array.isArray(input.todos)) {
    const done = input.todos.filter((it) => it?.status === "completed");
    return `${done.length} of ${counted(input.todos.length, "item")} done`;
  }
  const main =
    input.command ?? input.pattern ?? input.path ?? input.prompt ?? input.question ?? input.url;
  const pair = (/** @type {[string, unknown]} */ [key, value]) =>
    `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`;
  const text = typeof main === "string" ? main : Object.entries(input).map(pair).join(", ");
  return text.length > PREVIEW_CHARS ? `${text.slice(0, PREVIEW_CHARS)}…` : text;
}
