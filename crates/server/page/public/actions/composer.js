// The box for writing and sending a prompt or a steer.

/** @import { Attachment } from "./attachments.js" */
import { attachments } from "./attachments.js";
import { h, setText } from "../ui/dom.js";
import { forTab } from "../client/storage.js";
import { act, errorLine } from "../ui/widgets.js";

/** @typedef {"next" | "now" | "after"} When When the agent sees a message. "after" is a new run. */
/** @typedef {{ prompt: string, key: string, attachments: Attachment[] }} Prompt */

/** @type {Record<When, string>} */
const TIMES = { next: "At its next step", now: "Now, interrupting it", after: "After this run" };

/**
 * Creates a prompt box. The draft and its idempotency key survive a reload. The key changes only
 * when the draft does, so sending again after a lost response does not start a second run.
 * @param {object} options
 * @param {string} options.draftId
 * @param {string} options.label
 * @param {string} options.verb
 * @param {boolean} [options.onlySteers] Whether the agent takes no prompts, and so no images.
 * @param {(prompt: Prompt, when: When) => Promise<string | void>} options.send May return a note.
 */
export function composer({ draftId, label, verb, onlySteers = false, send }) {
  const [textName, imagesName] = [`draft:${draftId}`, `images:${draftId}`];
  const attemptName = `attempt:${draftId}`;
  let isWorking = onlySteers;
  const problem = errorLine();
  const note = h("p", { class: "muted", role: "status" });
  const box = h("textarea", { "aria-label": label, placeholder: label, oninput, onkeydown });
  const images = attachments(JSON.parse(forTab.get(imagesName) ?? "[]"), {
    onChange: saveImages,
    onError: problem.show,
  });
  const times = Object.entries(TIMES).filter(([value]) => !onlySteers || value !== "after");
  const choice = h(
    "select",
    { "aria-label": "When the agent sees it", onchange: () => forTab.set(attemptName, null) },
    ...times.map(([value, text]) => h("option", { value }, text)),
  );
  const hint = "Enter sends. Shift+Enter starts a new line.";
  const button = h("button", { class: "primary", title: hint }, verb);
  const element = h(
    "form",
    { class: "composer for-editors", onsubmit },
    images.list,
    h("div", {}, !onlySteers && images.button, box, h("span", {}, choice, button)),
    ...[images.picker, note, problem.element],
  );
  if (!onlySteers) acceptFiles(element, images.add);
  box.value = forTab.get(textName) ?? "";
  showChoice();

  function oninput() {
    forTab.set(textName, box.value || null);
    forTab.set(attemptName, null);
    setText(note, "");
  }

  function saveImages() {
    forTab.set(imagesName, images.all().length > 0 ? JSON.stringify(images.all()) : null);
    forTab.set(attemptName, null);
    showChoice();
  }

  /** A steer is only text, so a message with images waits for the run to end. */
  function showChoice() {
    choice.hidden = !isWorking;
    box.placeholder = isWorking && !onlySteers ? "Steer, or queue a prompt" : label;
    choice.disabled = images.all().length > 0;
    choice.title = choice.disabled ? "An image can only be sent with a new run." : "";
    if (choice.disabled) choice.value = "after";
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) onsubmit(event);
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    const prompt = box.value;
    if (prompt.trim() === "") {
      if (images.all().length > 0) problem.show("Write a message to send with the image.");
      return box.focus();
    }
    act(button, problem, async () => {
      await images.ready();
      // A repeated attempt takes the same route, even if the first has since started a run.
      const fresh = `${newKey()} ${isWorking ? choice.value : "after"}`;
      const attempt = forTab.get(attemptName) ?? fresh;
      forTab.set(attemptName, attempt);
      const [key, when] = /** @type {[string, When]} */ (attempt.split(" "));
      const attached = images.all();
      const outcome = await send({ prompt, key, attachments: attached }, when);
      choice.value = "next";
      images.remove(attached);
      saveImages();
      if (box.value === prompt) box.value = "";
      oninput();
      setText(note, outcome ?? "");
    });
  }

  return {
    element,
    isBlank: () => box.value === "" && note.textContent === "",
    /** @param {boolean} value Whether the agent has a run that a message could steer. */
    setWorking(value) {
      isWorking = value;
      showChoice();
    },
  };
}

/**
 * Passes the files that are pasted into `element` or dropped on it to `add`.
 * @param {HTMLElement} element
 * @param {(files: File[]) => void} add
 */
function acceptFiles(element, add) {
  element.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData ?? new DataTransfer();
    // Text that is copied from a spreadsheet or a document comes with a picture of itself.
    if (files.length === 0 || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    add([...files]);
  });
  element.addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    element.classList.add("dropping");
  });
  element.addEventListener("dragleave", () => element.classList.remove("dropping"));
  element.addEventListener("drop", (event) => {
    element.classList.remove("dropping");
    if (!event.dataTransfer?.files.length) return;
    event.preventDefault();
    add([...event.dataTransfer.files]);
  });
}

/** Returns a random key. Over plain HTTP, `crypto.randomUUID` is only available on loopback. */
function newKey() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return `page-${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}
