// Describes the events that a transcript shows as notes.

/** @import { Event, EventOf } from "../../wire.js" */
/** @import { Tone } from "../ui/widgets.js" */
import { counted, dollars } from "../ui/format.js";

/** @type {Record<string, string>} */
const STOPS = {
  length: "The reply was truncated at the output limit.",
  refusal: "The model declined to continue.",
  paused: "The provider paused the reply.",
};

/**
 * Returns the text and the tone of an event's note, if it has one.
 * @param {Event} event
 * @returns {[string, Tone?] | undefined}
 */
export function noteOf(event) {
  switch (event.type) {
    case "modelSwitched":
      return [`The model was switched to ${event.model}.`];
    case "modelReplied": {
      const text = STOPS[event.stop ?? ""];
      return text === undefined ? undefined : [text, "warn"];
    }
    case "replyDiscarded":
      return [`A reply was discarded: ${event.reason}`, "warn"];
    case "requestAdapted":
      return [`The request was adapted to the provider: ${event.reason}`];
    case "reasoningDropped":
      return [`Earlier reasoning was dropped: ${event.reason}`];
    case "overflowed":
      return [`The conversation was too long for the model: ${event.reason}`, "warn"];
    case "loopNoticed":
    case "answerRejected":
      return [`The model was told: ${event.text}`, "warn"];
    case "workspaceMoved":
      return ["The run continued in another directory."];
    case "noticed":
      return [`The model was told: ${event.text}`];
    case "commandEnded":
      return [event.text];
    case "toolsChanged":
      return [`New or changed tools: ${event.tools.map((tool) => tool.name).join(", ")}`];
    case "guardsAnswered": {
      const text = event.stage === "prompt" && describeVerdict(event);
      return text ? [text, "warn"] : undefined;
    }
    case "limitsRaised":
      return [`${event.by} raised the run's limit to ${describeLimits(event)}.`];
    case "suspended":
      // A call that waits has its own card or status.
      if (["approval", "client"].includes(event.cause)) return undefined;
      return [`The run was suspended: ${event.reason}`, "warn"];
    case "errandPutOff":
      return [`An errand will be tried again: ${event.reason}`, "warn"];
    case "errandFinished":
      return [`${describeErrand(event)}: ${event.output}`, event.outcome ? "bad" : "plain"];
    case "runEnded":
      if (event.status === "finished") return undefined;
      return [`The run ${describeEnding(event)}`, event.status === "failed" ? "bad" : "plain"];
    default:
      return undefined;
  }
}

/**
 * Says what the guards did. Returns an empty string if they did nothing.
 * @param {EventOf<"guardsAnswered">} event
 */
export function describeVerdict({ stage, verdict }) {
  const subject =
    stage === "prompt" ? "the prompt" : stage === "before" ? "the call" : "the result";
  const decisions = {
    pass: "",
    allow: stage === "before" ? "allowed the call" : "",
    ask: "asked for approval",
    failed: `failed to check ${subject}`,
    deny: `refused ${subject}`,
    stop: "stopped the run",
  };
  const decision = decisions[verdict.decision ?? "pass"];
  const sentences = [
    decision && `A guard ${decision}${verdict.reason ? `: ${verdict.reason}` : "."}`,
    verdict.input && "A guard changed the arguments.",
    verdict.output !== undefined && "A guard replaced the result.",
    verdict.note && `A guard told the model: ${verdict.note}`,
  ];
  return sentences.filter(Boolean).join("\n");
}

/** @param {EventOf<"errandFinished">} event */
export function describeErrand({ name, outcome }) {
  if (!outcome) return `Errand ${name}`;
  return `Errand ${name} ${outcome === "error" ? "failed" : `was ${outcome}`}`;
}

/** @param {EventOf<"limitsRaised">} event */
function describeLimits({ maxSteps, maxTokens, maxCostNanoUsd }) {
  const limits = [
    maxSteps && counted(maxSteps, "step"),
    maxTokens && counted(maxTokens, "token"),
    maxCostNanoUsd && dollars(maxCostNanoUsd / 1e9),
  ];
  return limits.filter(Boolean).join(" and ");
}

/** @param {EventOf<"runEnded">} event */
function describeEnding({ status, reason = "no reason was given" }) {
  if (status === "failed") return `failed: ${reason}`;
  return reason.startsWith("cancelled") ? `was ${reason}.` : `was cancelled: ${reason}`;
}
