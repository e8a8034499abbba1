// Gives text to the user as a file, or on the clipboard.

import { h, setText } from "./dom.js";

const KEEP_FILE_MS = 60_000;
const CONFIRM_MS = 2000;

/**
 * @param {Blob} data
 * @param {string} name
 */
export function download(data, name) {
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_FILE_MS);
}

/**
 * @param {string} label
 * @param {() => string} text
 */
export function copyButton(label, text) {
  const onclick = async () => {
    const isCopied = await copy(text()).catch(() => false);
    setText(button, isCopied ? "Copied" : "Could not copy");
    setTimeout(() => setText(button, label), CONFIRM_MS);
  };
  const button = h("button", { class: "copy", "aria-live": "polite", onclick }, label);
  return button;
}

/** @param {string} text */
async function copy(text) {
  if (isSecureContext) return navigator.clipboard.writeText(text).then(() => true);
  // A page that another machine serves over plain HTTP has only the older API.
  const oncopy = (/** @type {ClipboardEvent} */ event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", oncopy);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", oncopy);
  return isCopied;
}
