// Manages the API token. It is read from the link and saved for the tab. If there is none, a dialog
// asks the user for it.

import { byId } from "../ui/dom.js";
import { forTab } from "./storage.js";

const MARK = "#token=";

const dialog = byId("token-dialog", HTMLDialogElement);
const field = byId("token", HTMLInputElement);
const problem = byId("token-problem", HTMLElement);

/** @type {(() => void)[]} */
const waiting = [];

byId("token-form", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  accept(field.value);
});
// The page cannot work without a token, so reopen the dialog if the user presses Escape.
dialog.addEventListener("close", () => !hasToken() && dialog.showModal());

/** Saves the token from the URL, if there is one, and removes it from the address bar. */
export function takeTokenFromLink() {
  if (!location.hash.startsWith(MARK)) return;
  accept(location.hash);
  history.replaceState(null, "", "#/");
}

export function hasToken() {
  return forTab.get("token") !== null;
}

/**
 * Returns the token. If none is saved, waits for the user to enter one.
 * @returns {Promise<string>}
 */
export async function token() {
  const kept = forTab.get("token");
  if (kept !== null) return kept;
  if (!dialog.open) dialog.showModal();
  await new Promise((resolve) => waiting.push(() => resolve(undefined)));
  return token();
}

/**
 * Discards a token that the server rejected and asks for another, unless it has been replaced.
 * @param {string} refused
 * @param {string} why
 */
export function forgetToken(refused, why) {
  if (forTab.get("token") !== refused) return;
  forTab.set("token", null);
  problem.textContent =
    `The server refused that token: ${why}. ` +
    "The token in the server's link changes on each restart, unless ABIDE_TOKEN is set.";
  if (!dialog.open) dialog.showModal();
}

/** @param {string} text A token, or a link that contains one. */
function accept(text) {
  const at = text.indexOf(MARK);
  const given = (at < 0 ? text : decoded(text.slice(at + MARK.length))).trim();
  if (!/^[ -~]+$/.test(given)) {
    problem.textContent = "That is not a token. A token has only printable ASCII characters.";
    return;
  }
  forTab.set("token", given);
  field.value = problem.textContent = "";
  waiting.splice(0).forEach((wake) => wake());
  dialog.close();
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
