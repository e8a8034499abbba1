// The box below a transcript, which continues the conversation or steers the agent that is shown.

/** @import { TreeAgent } from "../transcript/journal.js" */
/** @import { Tree } from "../views/tree-view.js" */
import * as api from "../client/api.js";
import { composer } from "./composer.js";
import { h, setText } from "../ui/dom.js";

/**
 * @param {Tree} tree
 * @param {() => void} onSent
 */
export function treeComposer(tree, onSent) {
  const { journal, runs } = tree;
  const element = h("div");
  const stalled = h("p", { class: "stalled", role: "status" });
  /** @type {{ member: TreeAgent, box: ReturnType<typeof composer> } | undefined} */
  let shown;

  /** @param {TreeAgent} member */
  function boxFor(member) {
    const isRoot = member === journal.root;
    return composer({
      draftId: member.id,
      label: isRoot ? "Continue the conversation" : `Steer ${member.name}`,
      verb: isRoot ? "Send" : "Steer",
      onlySteers: !isRoot,
      async send(prompt, when) {
        if (when === "after") {
          await api.send(member.id, prompt);
          return onSent();
        }
        const steer = { text: prompt.prompt, key: prompt.key, now: when === "now" };
        const { agentId, isFollowUp } = await api.steer(member.id, steer);
        onSent();
        if (isFollowUp) return "The run had ended, so your message was queued as a new run.";
        if (agentId === member.id) return undefined;
        const recipient = journal.members.get(agentId)?.name;
        return `This subagent had ended, so your message went to ${recipient}.`;
      },
    });
  }

  return {
    element,
    /** @param {TreeAgent | undefined} member The agent whose transcript is shown, if any. */
    update(member) {
      element.hidden = !member;
      if (!member) return;
      if (shown?.member !== member) {
        shown = { member, box: boxFor(member) };
        element.replaceChildren(stalled, shown.box.element);
      }
      setText(stalled, member.steers.size + member.queued.size > 0 ? obstacle(tree) : "");
      if (member === journal.root) shown.box.setWorking(runs.current !== undefined);
      const isOver = member.parent ? Boolean(member.ending) : tree.status === "archived";
      element.hidden = isOver && shown.box.isBlank();
    },
  };
}

/**
 * Says what a person must do before the model can receive a message, if anything.
 * @param {Tree} tree
 */
function obstacle({ status, retryAt, isLeftWaiting, journal }) {
  if (status === "waiting" && [...journal.members.values()].some((it) => it.held.size > 0)) {
    return "Your message waits until the pending calls are answered.";
  }
  const isStopped = isLeftWaiting || (["suspended", "interrupted"].includes(status) && !retryAt);
  return isStopped ? "Your message waits until this agent is resumed." : "";
}
