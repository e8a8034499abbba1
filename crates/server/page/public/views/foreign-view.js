// The view of another framework's agent, which abide can read but not run.

/** @import { Wire } from "../../wire.js" */
/** @import { View } from "../main.js" */
/** @import { ForeignRoute } from "../route.js" */
import * as api from "../client/api.js";
import { fold, h, keyedList, setAttribute, setText, slot } from "../ui/dom.js";
import { counted, excerpt, frameworkName, joined } from "../ui/format.js";
import { poll } from "../client/live.js";
import { markdown } from "../ui/markdown.js";
import { showMatch } from "../ui/match.js";
import { pager } from "../ui/pager.js";
import { foreignLink } from "../route.js";
import { withLongText } from "../ui/text.js";
import { badge, emptyState, errorLine, time } from "../ui/widgets.js";

/** @typedef {Wire["TranscriptMessage"]} Message */

/**
 * @param {ForeignRoute} route
 * @param {AbortSignal} signal
 * @returns {View}
 */
export function foreignView({ rootId, agentId, target }, signal) {
  const problem = errorLine();
  const heading = h("h1", { tabindex: -1, dir: "auto" }, "Loading…");
  const [status, facts, foot] = [h("span"), h("span"), h("div")];
  const [setStatus, setFoot] = [slot(status), slot(foot)];
  const members = h("nav", { class: "members", "aria-label": "Agents", hidden: true });
  const setMembers = keyedList(members, memberLink, (agent) => agent.agentId);
  const list = pager({ className: "entries", create: messageRow, size: 100, startAt: "first" });
  /** @type {Message[]} */
  let messages = [];
  let version = "";

  /** @param {Wire["TreeAgent"]} member */
  function memberLink(member) {
    const href = foreignLink({ rootId, agentId: member.agentId });
    const element = h("a", { class: "name", href, dir: "auto" }, member.name || "Untitled");
    setAttribute(element, "aria-current", member.agentId === agentId && "page");
    return { element };
  }

  async function read() {
    const agents = await api.tree(rootId);
    const [root] = agents;
    // LangGraph numbers its messages again whenever the thread changes.
    const current = agents.map(({ updatedAt }) => updatedAt).join();
    const isRenumbered = root?.framework === "langgraph" && current !== version;
    const all = isRenumbered ? [] : [...messages];
    for (let more = true; more && !signal.aborted;) {
      const page = await api.messages(rootId, all.at(-1)?.seq ?? 0);
      all.push(...page.messages);
      more = page.more;
    }
    [messages, version] = [all, current];
    return agents;
  }

  poll(read, {
    signal,
    onError: problem.show,
    onValue(agents) {
      const [root] = agents;
      if (!root) return;
      const own = messages.filter((message) => message.agentId === agentId);
      const runner = `${frameworkName(root.framework ?? "")} runs this agent`;
      problem.clear();
      setText(heading, root.name || "Untitled");
      document.title = `${heading.textContent} · abide`;
      setStatus([root.status], () => [badge(root.status)]);
      setText(facts, joined(runner, counted(own.length, "message")));
      members.hidden = agents.length === 1;
      setMembers(agents);
      list.update(own);
      const found = own.find(({ seq }) => seq === target?.seq);
      const row = found && list.show(found);
      row?.scrollIntoView();
      if (row) showMatch(row, target?.words);
      target = undefined;
      setFoot([own.length === 0], () => [
        own.length === 0 && emptyState("No messages", "abide found none that it can read."),
      ]);
    },
  });

  const header = h("header", {}, heading, h("p", { class: "facts" }, status, facts));
  const parts = [header, problem.element, members, list.element, foot];
  return { element: h("div", { class: "sheet foreign" }, ...parts) };
}

/** @param {Message} message */
function messageRow({ at, steps }) {
  return { element: h("li", {}, ...steps.map((step) => stepOf(step, at))) };
}

/**
 * @param {Wire["TranscriptStep"]} step
 * @param {number} at
 */
function stepOf({ type, text, name, input, isError }, at) {
  const words = text ?? JSON.stringify(input ?? null, null, 2);
  if (type === "prompt" || type === "reply") {
    const speaker = h("strong", {}, type === "prompt" ? "Prompt" : "Reply");
    const body =
      type === "reply"
        ? markdown(words)
        : withLongText(h("div", { class: "prose", dir: "auto" }), words);
    return h("div", { class: type }, h("p", { class: "said" }, speaker, time(at)), body);
  }
  const summary = [
    h("code", {}, name ?? "result"),
    h("bdi", { class: "gist" }, excerpt(words)),
    Boolean(isError) && badge("error"),
  ];
  return fold("call", summary, () => [
    withLongText(h("pre", { class: "output", tabindex: 0 }), words),
  ]);
}
