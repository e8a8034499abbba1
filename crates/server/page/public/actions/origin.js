// Says which agent is asking: its path from the root, and the task of each subagent on that path.

/** @import { Wire } from "../../wire.js" */
import * as api from "../client/api.js";
import { fold, h } from "../ui/dom.js";
import { excerpt } from "../ui/format.js";
import { treeLink } from "../route.js";
import { showInvisible } from "../ui/text.js";

const SHORT_TASK_CHARS = 140;

/**
 * Shows the agent's id until the path has loaded, or if it cannot be loaded.
 * @param {{ rootAgentId: string, agentId: string }} approval
 */
export function origin({ rootAgentId: rootId, agentId }) {
  const element = h(
    "ol",
    { class: "origin", "aria-label": "Asked by" },
    step({ agentId, name: "", task: "" }),
  );

  /** @param {Wire["Ancestor"]} agent */
  function step({ agentId: id, name, task }) {
    const href = treeLink({ rootId, agentId: id });
    return h(
      "li",
      {},
      h("a", { href }, h("bdi", {}, showInvisible(name || "Agent"))),
      h("small", {}, id.slice(0, 8)),
      task !== name && taskText(task),
    );
  }

  const loaded = api.lineage(agentId).then(
    (agents) => element.replaceChildren(...agents.map(step)),
    () => {},
  );
  return { element, loaded };
}

/** @param {string} task */
function taskText(task) {
  const whole = () => h("bdi", { class: "task prose" }, showInvisible(task));
  if (task.length <= SHORT_TASK_CHARS) return whole();
  const start = h("bdi", {}, showInvisible(excerpt(task, SHORT_TASK_CHARS)));
  return fold("task", [start], () => [whole()]);
}
