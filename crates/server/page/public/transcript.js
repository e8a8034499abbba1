// The tab that shows one agent's conversation.

/** @import { Row } from "./dom.js" */
/** @import { Entry, TreeAgent, Tally } from "./journal.js" */
/** @import { Panel, Tree } from "./tree-view.js" */
import { callRow } from "./call.js";
import { fold, h, setText } from "./dom.js";
import { counted, whole } from "./format.js";
import { pager } from "./pager.js";
import { withLongText } from "./text.js";
import { emptyState, time } from "./widgets.js";

const NEAR_END_PX = 16;
const FOLDED = { reasoning: "Reasoning", summary: "Older messages were summarised" };

/**
 * Creates the transcript panel, which keeps the latest entry in view unless the user scrolls up.
 * @param {Tree} tree
 * @param {TreeAgent} member
 * @param {HTMLElement} scroller
 * @returns {Panel}
 */
export function transcriptPanel(tree, member, scroller) {
  let isAtEnd = true;
  let last = { topPx: 0, heightPx: 0 };
  const list = pager({
    className: "entries",
    create: (/** @type {Entry} */ entry) => entryRow(entry, tree, member),
    size: 100,
    startAt: "last",
    isBeingRead: () => !isAtEnd,
  });
  const facts = h("p", { class: "facts" });
  const empty = emptyState("No messages yet", "Send the first one below.");
  empty.hidden = true;
  const element = h("div", { class: "transcript" }, facts, list.element, empty);

  return {
    element,
    update() {
      // A banner can shrink the scroller and move its end. That does not mean the user scrolled up.
      const isUntouched =
        scroller.scrollTop === last.topPx && element.offsetHeight === last.heightPx;
      const gapPx = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
      isAtEnd = gapPx < NEAR_END_PX || (isAtEnd && isUntouched);
      const entries = [...member.entries, ...member.queued.values()];
      empty.hidden = entries.length > 0;
      setText(facts, entries.length > 0 ? describe(member.model, member.tally) : "");
      list.update(entries);
      if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
      last = { topPx: scroller.scrollTop, heightPx: element.offsetHeight };
    },
  };
}

/**
 * @param {string} model
 * @param {Tally} tally
 */
function describe(model, { steps, calls, inputTokens, cachedTokens, outputTokens }) {
  const cached = cachedTokens > 0 ? ` (${whole(cachedTokens)} cached)` : "";
  const tokens = `${counted(inputTokens, "token")} in${cached}, ${whole(outputTokens)} out`;
  return [model, counted(steps, "step"), counted(calls, "call"), tokens]
    .filter(Boolean)
    .join(" · ");
}

/**
 * @param {Entry} entry
 * @param {Tree} tree
 * @param {TreeAgent} member
 * @returns {Row<Entry>}
 */
function entryRow(entry, tree, member) {
  if (entry.kind === "call") return callRow(entry, tree);
  const prose = () => withLongText(h("div", { class: "prose", dir: "auto" }), entry.text);
  switch (entry.kind) {
    case "note":
      return {
        element: h("li", { class: "notice", "data-tone": entry.isBad ? "bad" : "plain" }, prose()),
      };
    case "reasoning":
    case "summary":
      return {
        element: h(
          "li",
          {},
          fold("aside", [FOLDED[entry.kind]], () => [prose()]),
        ),
      };
    case "prompt":
    case "reply": {
      const from = member.parent ? "Task" : "Prompt";
      const label = h("strong", {}, entry.kind === "prompt" ? from : "Reply");
      const head = h("div", { class: "said" }, label, time(entry.at));
      return { element: h("li", { class: entry.kind }, head, prose()) };
    }
  }
}
