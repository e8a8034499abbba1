// The box in which a prompt is written.

import { h } from "./dom.js";
import { forTab } from "./storage.js";
import { act, problemLine } from "./widgets.js";

/**
 * A draft and its key outlive a reload. The key changes only with the text, so sending again after
 * a lost reply starts no second run.
 * @param {object} options
 * @param {string} options.draftId
 * @param {string} options.label
 * @param {string} options.verb
 * @param {(run: { prompt: string, key: string }) => Promise<void>} options.send
 */
export function composer({ draftId, label, verb, send }) {
  const [textName, keyName] = [`draft:${draftId}`, `key:${draftId}`];
  const problem = problemLine();
  const box = h("textarea", { "aria-label": label, placeholder: label, oninput: keep, onkeydown });
  const hint = "Enter sends. Shift+Enter starts a new line.";
  const button = h("button", { class: "primary", title: hint }, verb);
  const form = h(
    "form",
    { class: "composer for-editors", onsubmit },
    h("div", {}, box, button),
    problem.element,
  );
  box.value = forTab.get(textName) ?? "";

  function keep() {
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
      keep();
    });
  }

  return form;
}

/** `crypto.randomUUID` is missing over plain HTTP, except on loopback. */
function newKey() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return `page-${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}
