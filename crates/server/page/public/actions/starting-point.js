// Says which commit a new agent starts from, and whether that leaves out any of the user's files.

import * as api from "../client/api.js";
import { h } from "../ui/dom.js";

/** @param {string} commit */
export function commitLabel(commit) {
  return h("code", { class: "commit", title: commit }, commit.slice(0, 7));
}

/**
 * The server runs git to answer, so the line is updated only when the user may be about to send.
 * @param {HTMLElement} box The box in which the prompt is written.
 * @param {AbortSignal} signal
 */
export function startingPoint(box, signal) {
  const element = h("p", { class: "starting-point for-editors" });

  async function update() {
    const workspace = await api.workspace().catch(() => undefined);
    if (!workspace?.commit) return element.replaceChildren();
    element.replaceChildren("Starts from commit ", commitLabel(workspace.commit), ". ");
    if (!workspace.hasUncommittedChanges) return;
    const warning = "The server's checkout has uncommitted changes, which the agent will not see.";
    element.append(h("strong", {}, warning));
  }

  box.addEventListener("focusin", update);
  addEventListener("focus", update, { signal });
  update();
  return element;
}
