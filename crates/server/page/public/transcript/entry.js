// Renders one entry of a transcript.

/** @import { Wire } from "../../wire.js" */
/** @import { Row } from "../ui/dom.js" */
/** @import { Entry, Message, Report, TreeAgent } from "./journal.js" */
/** @import { Tree } from "../views/tree-view.js" */
import { briefly } from "../ui/brief.js";
import { callRow, subagentLink } from "./call.js";
import { codeBlock } from "../ui/code.js";
import { fold, h, setText } from "../ui/dom.js";
import { copyButton } from "../ui/download.js";
import { forkButton } from "../actions/fork.js";
import { storedImage } from "./image.js";
import { markdown, markdownView } from "../ui/markdown.js";
import { withLongText } from "../ui/text.js";
import { badge, time } from "../ui/widgets.js";

/**
 * @param {Entry} entry
 * @param {Tree} tree
 * @param {TreeAgent} member
 * @returns {Row<Entry>}
 */
export function entryRow(entry, tree, member) {
  switch (entry.kind) {
    case "call":
      return callRow(entry, tree);
    case "note":
      return {
        element: h("li", { class: "notice", "data-tone": entry.tone }, briefly(entry.text)),
      };
    case "report":
      return reportRow(entry, tree);
    case "reasoning":
      return asideRow(entry, entry.isDraft ? "Reasoning…" : "Reasoning");
    case "summary":
      return asideRow(entry, "Older messages were summarised");
    case "answer": {
      const head = h("div", { class: "said" }, h("strong", {}, "Accepted answer"));
      return { element: h("li", { class: "reply" }, head, codeBlock(entry.text, "json")) };
    }
    case "reply":
      return replyRow(entry, tree);
    case "prompt":
      return promptRow(entry, member.parent ? "Task" : "Prompt", tree);
    case "steer":
      return promptRow(entry, "Steer", tree);
  }
}

/** @param {string} text */
function plain(text) {
  return withLongText(h("div", { class: "prose", dir: "auto" }), text);
}

/**
 * @param {Message} message
 * @param {string} label
 * @param {Tree} tree
 */
function promptRow(message, label, { journal }) {
  const { text, by, at, invocation, attachments = [] } = message;
  const state = h("span", { class: "delivery" });
  const sender = by && h("bdi", { class: "name muted" }, by);
  const element = h(
    "li",
    { class: "prompt" },
    h("div", { class: "said" }, h("strong", {}, label), sender, time(at)),
    plain(invocation ?? text),
    invocation && fold("aside", ["What the model received"], () => [plain(text)]),
    ...attachments.map((it) => attachment(it, journal.root.id)),
    state,
  );
  return { element, update: () => setText(state, message.delivery ?? "") };
}

/**
 * @param {Wire["StoredAttachment"]} file
 * @param {string} rootId
 */
function attachment(file, rootId) {
  const name = h("bdi", {}, `Attached: ${file.name ?? "an image"}`);
  if (file.type === "text") return fold("aside", [name], () => [plain(file.text)]);
  return h("div", {}, storedImage(rootId, file), h("p", { class: "facts" }, name));
}

/**
 * @param {Message} message
 * @param {Tree} tree
 */
function replyRow(message, tree) {
  const body = markdownView();
  const head = h(
    "div",
    { class: "said" },
    h("strong", {}, "Reply"),
    message.isDraft ? h("small", {}, "writing…") : time(message.at),
    !message.isDraft &&
      h(
        "div",
        { class: "reply-actions" },
        copyButton("Copy", () => message.text),
        forkButton(tree, message.seq),
      ),
  );
  const props = { class: message.isDraft ? "reply draft" : "reply" };
  return { element: h("li", props, head, body.element), update: () => body.set(message.text) };
}

/**
 * @param {Message} message
 * @param {string} label
 */
function asideRow(message, label) {
  const body = markdownView();
  const update = () => void (details.open && body.set(message.text));
  const details = fold("aside", [label], () => [body.element]);
  details.addEventListener("toggle", update);
  return { element: h("li", {}, details), update };
}

/**
 * @param {Report} report
 * @param {Tree} tree
 */
function reportRow({ subagent, outcome, text }, tree) {
  const title = h("span", { class: "gist" }, `${subagent.name} reported from the background`);
  const details = fold("call", [title, badge(outcome ?? "done")], () => [
    h("div", { class: "body" }, markdown(text)),
  ]);
  return { element: h("li", {}, details, subagentLink(subagent, tree)) };
}
