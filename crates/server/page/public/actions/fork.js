// Starts a new agent from a step of an existing one.

/** @import { Tree } from "../views/tree-view.js" */
import * as api from "../client/api.js";
import { h } from "../ui/dom.js";
import { treeLink } from "../route.js";
import { act, errorLine } from "../ui/widgets.js";

const HINT = "Copy the conversation and the files up to this step into a new agent";

/**
 * Creates a button that forks the tree after the event `seq`, and opens the fork.
 * @param {Tree} tree
 * @param {number} seq
 */
export function forkButton({ runs }, seq) {
  const problem = errorLine();
  const onclick = () => act(button, problem, fork);
  /** @type {HTMLButtonElement} */
  const button = h("button", { title: HINT, onclick }, "Fork from here");

  async function fork() {
    const { agentId } = await api.fork(runs.rootId, runs.forkPoint(seq));
    if (button.isConnected) location.hash = treeLink({ rootId: agentId });
  }

  return h("div", { class: "fork for-editors" }, button, problem.element);
}
