// The approval cards below a call in a transcript.

/** @import { Call } from "./journal.js" */
import * as api from "../client/api.js";
import { approvalCard, describeAnswer } from "../actions/approval.js";
import { h } from "../ui/dom.js";
import { origin } from "../actions/origin.js";

/**
 * Shows a card for each hold of `call` that is seen pending, and keeps it after its answer. A call
 * that was answered before it was shown gets only a note.
 * @param {Call} call
 */
export function callApprovals(call) {
  const element = h("div");
  /** @type {{ id: string, card: ReturnType<typeof approvalCard> } | undefined} */
  let open;
  let earlierAnswer = call.answer;
  if (earlierAnswer) {
    element.append(h("p", { class: "answered prose muted" }, describeAnswer(earlierAnswer)));
  }

  function update() {
    const { hold, answer } = call;
    if (open && open.id !== hold?.id) {
      open.card.settle(answer === earlierAnswer ? undefined : answer);
      open = undefined;
    }
    if (open || !hold || !api.needsApproval(hold)) return;
    const isSubagent = hold.agentId !== hold.rootAgentId;
    open = { id: hold.id, card: approvalCard(hold, isSubagent && origin(hold).element) };
    earlierAnswer = answer;
    element.append(open.card.element);
  }

  return { element, update };
}
