// The text box for writing and sending a prompt.

import { h } from "./dom.js";
import { forTab } from "./storage.js";
import { act, errorLine } from "./widgets.js";

/**
 * Creates a prompt box. The draft and its idempotency key survive a reload. The key changes only
 * when the text does, so sending again after a lost response does not start a second run.
 * @param {object} options
 * @param {string} options.draftId
 * @param {string} options.label
 * @param {string} options.verb
 * @param {(run: { prompt: string, key: string }) => Promise<void>} options.send
 */
export function composer({ draftId, label, verb, send }) {
  const [textName, keyName] = [`draft:${draftId}`, `key:${draftId}`];
  const problem = errorLine();
  const box = h("textarea", {
    "aria-label": label,
    placeholder: label,
    oninput: saveDraft,
    onkeydown,
  });
  const hint = "Enter sends. Shift+Enter starts a new line.";
  const button = h("button", { class: "primary", title: hint }, verb);
  const form = h(
    "form",
    { class: "composer for-editors", onsubmit },
    h("div", {}, box, button),
    problem.element,
  );
  box.value = forTab.get(textName) ?? "";

  function saveDraft() {
    forTab.set(textName, box.value || null);
    forTab.set(keyName, null);
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) onsubmit(event);
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    const prompt = box.value;
    if (prompt.trim() === "") return box.focus();
    act(button, problem, async () => {
      const key = forTab.get(keyName) ?? newKey();
      forTab.set(keyName, key);
      await send({ prompt, key });
      if (box.value !== prompt) return;
      box.value = "";
      saveDraft();
    });
  }

  return form;
}

/** Returns a random key. Over plain HTTP, `crypto.randomUUID` is only available on loopback. */
function newKey() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return `page-${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}
