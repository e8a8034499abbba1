// The server's token: taken from the link, kept for the tab, and asked for when there is none.

import { byId } from "./dom.js";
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
// Nothing works without a token, so Escape does not dismiss the question.
dialog.addEventListener("close", () => waiting.length > 0 && dialog.showModal());

/** Takes a token out of the address bar, if there is one. */
export function takeTokenFromLink() {
  if (!location.hash.startsWith(MARK)) return;
  accept(location.hash);
  history.replaceState(null, "", "#/");
}

/**
 * The token, once the user has given one.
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
 * Forgets a token that the server refused, unless another has replaced it already.
 * @param {string} refused
 * @param {string} why
 */
export function forgetToken(refused, why) {
  if (forTab.get("token") !== refused) return;
  forTab.set("token", null);
  problem.textContent =
    `The server refused that token: ${why}. ` +
    "The one in its link lasts until it restarts, unless ABIDE_TOKEN is set.";
}

/** @param {string} text A token, or a link with one. */
function accept(text) {
  const at = text.indexOf(MARK);
  const given = (at < 0 ? text : decoded(text.slice(at + MARK.length))).trim();
  if (!/^[ -~]+$/.test(given)) {
    problem.textContent = "That is not a token: one has only ASCII letters, digits and signs.";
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
