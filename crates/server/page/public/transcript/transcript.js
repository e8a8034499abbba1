// The tab that shows one agent's conversation.

/** @import { Entry, TreeAgent } from "./journal.js" */
/** @import { Target } from "../route.js" */
/** @import { Panel, Tree } from "../views/tree-view.js" */
import { isPointingAtCard } from "../actions/approval.js";
import { h, setText } from "../ui/dom.js";
import { entryRow } from "./entry.js";
import { counted, joined, whole } from "../ui/format.js";
import { patternOf, showMatch } from "../ui/match.js";
import { retryNotice } from "./retry.js";
import { scrollWindow } from "../ui/scroll-window.js";
import { emptyState } from "../ui/widgets.js";

/**
 * @param {Tree} tree
 * @param {TreeAgent} member
 * @param {HTMLElement} scroller
 * @param {AbortSignal} signal Fires when the panel is removed.
 * @returns {Panel}
 */
export function transcriptPanel(tree, member, scroller, signal) {
  const retry = retryNotice(tree, member, signal);
  const list = scrollWindow({
    className: "entries",
    create: (/** @type {Entry} */ entry) => entryRow(entry, tree, member),
    isReadFromStart: ({ kind }) => kind === "reply" || kind === "answer",
    mustHoldStill: isPointingAtCard,
    foot: retry,
    scroller,
    memoryKey: `place:${member.id}`,
    signal,
  });
  const facts = h("p", { class: "facts" });
  const empty = emptyState("No messages yet", "Send the first one below.");
  empty.hidden = true;
  /** @type {Entry[]} */
  let entries = [];

  return {
    element: h("div", { class: "transcript" }, facts, list.element, empty),
    toEnd: list.toEnd,
    update() {
      const { steers, queued } = member;
      entries = member.entries.concat(
        tree.drafts.of(member.id),
        ...steers.values(),
        ...queued.values(),
      );
      empty.hidden = entries.length > 0;
      setText(facts, entries.length > 0 ? describe(member) : "");
      list.update(entries);
    },
    reveal(target) {
      const entry = find(entries, target);
      const row = entry && list.show(entry);
      const isResult = entry?.kind === "call" && entry.seq !== target.seq;
      if (row) showMatch(row, target.words, isResult ? ".body .output" : undefined);
    },
  };
}

/**
 * One event can make several entries, and then the words decide.
 * @param {Entry[]} entries
 * @param {Target} target
 */
function find(entries, { seq, call, words = "" }) {
  const found = entries.filter((it) =>
    it.kind === "call"
      ? it.block.id === call || it.seq === seq || (it.result && it.result.seq === seq)
      : it.seq === seq && it.kind !== "reasoning",
  );
  const scores = found.map((it) => {
    const text = it.kind === "call" ? JSON.stringify([it.block.name, it.block.input]) : it.text;
    return new Set(text.toLowerCase().match(patternOf(words))).size;
  });
  return found[scores.indexOf(Math.max(...scores))];
}

/** @param {TreeAgent} member */
function describe({ model, entries, tally: { steps, inputTokens, cachedTokens, outputTokens } }) {
  const calls = entries.filter(({ kind }) => kind === "call").length;
  const cached = cachedTokens > 0 ? ` (${whole(cachedTokens)} cached)` : "";
  const tokens = `${counted(inputTokens, "token")} in${cached}, ${whole(outputTokens)} out`;
  return joined(model, counted(steps, "step"), counted(calls, "call"), tokens);
}
