// The card that asks the user to approve or deny a tool call, or to answer a question.

/** @import { Answer, Approval, Input } from "../../wire.js" */
/** @import { Child } from "../ui/dom.js" */
import * as api from "../client/api.js";
import { textDiff } from "../ui/diff.js";
import { h, setText } from "../ui/dom.js";
import { RejectedError } from "../client/http.js";
import { steadyButton } from "./steady.js";
import { forTab } from "../client/storage.js";
import { argumentList, showInvisible } from "../ui/text.js";
import { act, errorLine, time } from "../ui/widgets.js";

/** @typedef {Pick<Answer, "approved" | "by"> & Partial<Answer>} Verdict */

/** Fires `answered` when this page has answered an approval. */
export const answers = new EventTarget();

/** @type {Record<string, string>} */
const CAUSES = {
  needsApproval: "Always needs approval",
  ruleAsked: "A permission rule asks for approval",
  hookAsked: "A hook asks for approval",
  hookFailed: "A hook failed",
  reviewRefused: "Rejected by the reviewer",
  reviewUnavailable: "The reviewer was unavailable",
  reviewUnreadable: "The reviewer gave no verdict",
  toolChanged: "The tool changed after it was approved",
  interrupted: "Interrupted: approving runs it again",
  question: "A question",
};

/** @param {Verdict} answer */
export function describeAnswer({ approved, by, reason, text }) {
  if (text) return `Answered by ${by}: ${text}`;
  return `${approved ? "Approved" : "Denied"} by ${by}${reason ? `: ${reason}` : ""}`;
}

/**
 * Returns whether the pointer is on a card in `list` that the user has not answered. The list must
 * then not scroll by itself.
 * @param {Element} list
 */
export function isPointingAtCard(list) {
  return list.querySelector(".approval:not(.pressed):hover") !== null;
}

/**
 * @param {Omit<Approval, "answer">} approval
 * @param {Child} [origin] Identifies the agent that made the call.
 */
export function approvalCard({ id, tool, input, cause, reason, heldAt }, origin) {
  const problem = errorLine();
  const isQuestion = cause === "question";
  const draftName = `reason:${id}`;
  const field = isQuestion
    ? h("textarea", { rows: 1, placeholder: "Your answer", "aria-label": "Your answer", onkeydown })
    : h("input", { placeholder: "Reason (optional)", "aria-label": "Reason (optional)" });
  field.value = forTab.get(draftName) ?? "";
  field.addEventListener("input", saveDraft);
  const choices = h("div", { class: "suggestions for-editors" });
  const options = isQuestion ? suggestions(input) : [];
  choices.append(...options.map(suggestionButton));
  // The reason lists a question's options, which only a viewer does not get as buttons.
  const lines = reason.split("\n");
  const isOption = (/** @type {string} */ line) => options.some((it) => line === `- ${it}`);
  const why = lines.filter((line) => !isOption(line)).join("\n");
  const controls = h(
    "div",
    { class: "controls for-editors" },
    field,
    answerButton(isQuestion ? "Decline" : "Deny", false),
    answerButton(isQuestion ? "Answer" : "Approve", true),
  );
  const wait = h("p", { class: "muted for-viewers" }, "Waiting for an editor to answer.");
  const outcome = h("p", { class: "outcome prose", role: "status", tabindex: -1 });
  const footer = h("footer", {}, choices, controls, wait, outcome);
  const element = h(
    "div",
    {
      class: "approval",
      role: "group",
      "aria-label": isQuestion ? "Question" : `Approval for ${tool}`,
    },
    h(
      "header",
      {},
      !isQuestion && h("code", {}, showInvisible(tool)),
      h("span", { class: "cause" }, CAUSES[cause] ?? cause),
      time(heldAt),
    ),
    origin,
    cause !== "needsApproval" &&
      h("p", { class: isQuestion ? "prose" : "prose muted" }, showInvisible(why)),
    h("p", { class: "prose for-viewers" }, showInvisible(lines.filter(isOption).join("\n"))),
    !isQuestion && callArguments(tool, input),
    footer,
    problem.element,
  );

  function saveDraft() {
    forTab.set(draftName, field.value || null);
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    answer(true);
  }

  /** @param {string} text */
  function suggestionButton(text) {
    const onclick = () => {
      field.value = text;
      saveDraft();
      field.focus();
    };
    return h("button", { onclick }, showInvisible(text));
  }

  /**
   * @param {string} label
   * @param {boolean} approves
   */
  function answerButton(label, approves) {
    return steadyButton({
      label,
      className: approves ? "primary" : "danger",
      onPress: () => answer(approves),
      onIgnored: () => problem.show("This card has just moved here. Check it, and press again."),
    });
  }

  /** @param {boolean} approves */
  function answer(approves) {
    const text = field.value.trim();
    const isReply = isQuestion && approves;
    if (isReply && text === "") return field.focus();
    element.classList.add("pressed");
    act(controls, problem, async () => {
      try {
        const verdict = approves ? "approve" : "deny";
        settle((await (isReply ? api.reply(id, text) : api.answer(id, verdict, text))).answer);
      } catch (error) {
        if (!(error instanceof RejectedError && error.status === 409)) throw error;
        settle((await api.approval(id)).answer);
        problem.show("Your answer came too late, and was not used.");
      }
      answers.dispatchEvent(new Event("answered"));
    });
  }

  /**
   * Replaces the controls with a note. The card does not shrink, so nothing below it moves up.
   * @param {Verdict | null | undefined} verdict Absent if the call ended without an answer.
   */
  function settle(verdict) {
    footer.style.minHeight ||= `${footer.getBoundingClientRect().height}px`;
    setText(outcome, verdict ? describeAnswer(verdict) : "Withdrawn before anyone answered");
    outcome.dataset.tone = !verdict ? "plain" : verdict.approved ? "good" : "bad";
    if (element.classList.contains("settled")) return;
    if (footer.contains(document.activeElement)) outcome.focus({ preventScroll: true });
    for (const part of [choices, controls, wait]) part.remove();
    element.classList.add("settled");
    forTab.set(draftName, null);
  }

  return { element, settle };
}

/**
 * Renders every argument in full. The two texts of an edit are shown as a diff.
 * @param {string} tool
 * @param {Input} input
 */
export function callArguments(tool, input) {
  const { old_string: before, new_string: after, ...others } = input;
  const isEdit = tool === "edit" && typeof before === "string" && typeof after === "string";
  return isEdit ? h("div", {}, argumentList(others), textDiff(before, after)) : argumentList(input);
}

/**
 * Returns the answers that a question suggests. Several questions in one call have none.
 * @param {Input} input
 * @returns {string[]}
 */
function suggestions({ options, questions }) {
  const all = Array.isArray(questions) ? questions.length === 1 && questions[0]?.options : options;
  if (!Array.isArray(all)) return [];
  return all.map((it) => it?.label ?? it).filter((it) => typeof it === "string");
}
