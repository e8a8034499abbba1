// The dialog that confirms the cancellation of one run.

/** @import { RunState } from "./run-state.js" */
import { h, setText } from "../ui/dom.js";
import { counted, excerpt } from "../ui/format.js";

/**
 * @param {RunState} runs
 * @param {(runId: string) => void} onConfirmed
 */
export function cancelDialog(runs, onConfirmed) {
  let runId = "";
  const prompt = h("p", { class: "prose", dir: "auto" });
  const queue = h("p", { class: "muted" });
  const element = h(
    "dialog",
    { "aria-labelledby": "cancel-title" },
    h("h2", { id: "cancel-title" }, "Cancel this run?"),
    prompt,
    h("p", { class: "muted" }, "The run and all its subagents will end, and cannot be resumed."),
    queue,
    h(
      "form",
      { method: "dialog", class: "controls" },
      h("button", {}, "Keep it"),
      h("button", { class: "danger", onclick: () => onConfirmed(runId) }, "Cancel it"),
    ),
  );

  return {
    element,
    /** Asks about the current run. */
    open() {
      runId = runs.current?.id ?? "";
      // A queued run may have taken the place of the one that the user meant.
      setText(prompt, `“${excerpt(runs.current?.prompt ?? "")}”`);
      const queued = runs.open.size - 1;
      setText(queue, `The ${counted(queued, "prompt")} queued behind it will then run.`);
      queue.hidden = queued < 1;
      element.showModal();
    },
    /** Closes the dialog if its run has ended. */
    update() {
      if (element.open && !runs.open.has(runId)) element.close();
    },
  };
}
