// Says that an agent's request failed and is being retried. The journal has no event for this.

/** @import { Activity } from "../../wire.js" */
/** @import { TreeAgent } from "./journal.js" */
/** @import { Tree } from "../views/tree-view.js" */
import { briefly } from "../ui/brief.js";
import { h, setText, slot } from "../ui/dom.js";
import { clock } from "../ui/format.js";
import { poll } from "../client/live.js";

/**
 * @param {Tree} tree
 * @param {TreeAgent} member
 * @param {AbortSignal} signal
 */
export function retryNotice(tree, member, signal) {
  const [title, cause] = [h("strong", { role: "status" }), h("div")];
  const setCause = slot(cause);
  const element = h("div", { class: "notice", "data-tone": "warn", hidden: true }, title, cause);
  const read = async () =>
    tree.isOwned && !member.ending ? tree.work.agents.get(member.id)?.activity : null;

  /** @param {Activity | null | undefined} activity */
  function show(activity) {
    element.hidden = activity?.waitsFor !== "retry";
    if (activity?.waitsFor !== "retry") return;
    const { attempt, nextAttemptAt: at, reason } = activity;
    const when = at && at > Date.now() ? `is due at ${clock(at)}` : "has begun";
    setText(title, `The model request failed. Attempt ${attempt} ${when}.`);
    setCause([reason], () => [reason && briefly(reason)]);
  }

  poll(read, { signal, onValue: show });
  return element;
}
