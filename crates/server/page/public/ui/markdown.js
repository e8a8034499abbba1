// Renders a model's Markdown. Elements are built from the parser's tokens, so no text is ever
// parsed as HTML, and there is nothing to sanitise.

import { codeBlock } from "./code.js";
import { h, showDirection } from "./dom.js";
import { withLongText } from "./text.js";
import { MarkdownIt } from "../vendor/libraries.js";

/** A longer text is shown as plain text, because rendering it would freeze the tab. */
const MAX_CHARS = 200_000;
/** So is a text with more parts. A few lines can make a table of thousands of empty cells. */
const MAX_TOKENS = 100_000;
const PLAIN_TAGS = /** @type {const} */ ([
  ...["p", "blockquote", "ul", "li", "em", "strong", "s"],
  ...["table", "thead", "tbody", "tr"],
]);

const parser = new MarkdownIt({ html: false, linkify: true, breaks: true });
// Otherwise file names such as main.rs would become links.
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false });
parser.block.ruler.before("table", "limit", (state, _, endLine) => {
  if (state.tokens.length <= MAX_TOKENS) return false;
  state.line = endLine;
  return true;
});

// The parser has no rule for the items of a task list.
parser.core.ruler.before("inline", "tasks", ({ tokens }) => {
  for (const [index, token] of tokens.entries()) {
    if (token.type !== "inline" || tokens[index - 2]?.type !== "list_item_open") continue;
    token.content = token.content.replace(/^\[x\] /i, "☑ ").replace(/^\[ \] /, "☐ ");
  }
});

/** @typedef {ReturnType<typeof parser.parse>[number]} Token */

/** Creates an element for a text that may grow. Blocks that have not changed are not rebuilt. */
export function markdownView() {
  const element = h("div", { class: "markdown" });
  /** @type {string[]} */
  let shownKeys = [];
  let shownText = "";

  /** @param {string} text */
  function set(text) {
    if (text === shownText) return;
    shownText = text;
    const tokens = text.length <= MAX_CHARS && parser.parse(text, {});
    if (!tokens || tokens.length > MAX_TOKENS) {
      shownKeys = [];
      return element.replaceChildren(withLongText(h("div", { class: "prose" }), text));
    }
    const blocks = topLevel(tokens);
    const keys = blocks.map((block) => block.map((it) => it.tag + it.info + it.content).join("\n"));
    let kept = 0;
    while (kept < keys.length && keys[kept] === shownKeys[kept]) kept += 1;
    while (element.childNodes.length > kept) element.lastChild?.remove();
    for (const block of blocks.slice(kept)) element.append(render(block));
    shownKeys = keys;
  }

  return { element, set };
}

/** @param {string} text */
export function markdown(text) {
  const view = markdownView();
  view.set(text);
  return view.element;
}

/** @param {Token[]} tokens */
function topLevel(tokens) {
  /** @type {Token[][]} */
  const blocks = [];
  for (const token of tokens) {
    if (token.level === 0 && token.nesting >= 0) blocks.push([]);
    blocks.at(-1)?.push(token);
  }
  return blocks;
}

/**
 * @param {Token[]} tokens
 * @returns {DocumentFragment}
 */
function render(tokens) {
  const root = new DocumentFragment();
  /** @type {ParentNode[]} */
  const open = [root];
  for (const token of tokens) {
    const parent = open.at(-1) ?? root;
    if (token.hidden) continue;
    if (token.nesting < 0) open.pop();
    else if (token.nesting === 0) parent.append(leaf(token));
    else {
      const element = container(token);
      if (token.block && token.level === 0) element.dir = "auto";
      const scroller = { class: "scrolls", role: "group", "aria-label": "Table", tabindex: 0 };
      parent.append(token.tag === "table" ? h("div", scroller, element) : element);
      open.push(element);
    }
  }
  return root;
}

/**
 * @param {Token} token
 * @returns {HTMLElement}
 */
function container(token) {
  const { tag } = token;
  if (tag === "a") return link(String(token.attrGet("href")));
  if (tag === "ol") return h("ol", { start: token.attrGet("start") });
  if (tag === "th" || tag === "td") {
    return h(tag, {
      "data-align": /right|center/.exec(String(token.attrGet("style")))?.[0] ?? null,
    });
  }
  // A model's choice of levels must not change the outline of the page.
  if (/^h\d$/.test(tag)) return h("h2", { "data-level": tag.slice(1) });
  return h(PLAIN_TAGS.find((it) => it === tag) ?? "span");
}

/** @param {Token} token */
function leaf(token) {
  switch (token.type) {
    case "inline":
      return render(token.children ?? []);
    case "fence":
    case "code_block":
      return codeBlock(token.content.replace(/\n$/, ""), token.info.trim().split(/[\s,]/)[0]);
    case "code_inline":
      return h("code", {}, token.content);
    case "softbreak":
    case "hardbreak":
      return h("br");
    case "hr":
      return h("hr");
    case "image": {
      // Loading the image would send its address, which the model chose, to another site.
      const element = link(String(token.attrGet("src")));
      element.append(showDirection(token.content ? `Image: ${token.content}` : "Image"));
      return element;
    }
    default:
      return showDirection(token.content);
  }
}

/**
 * Only other sites are linked. A relative address names a file in the workspace.
 * @param {string} href
 */
function link(href) {
  const isAbsolute = /^(https?:\/\/|mailto:)/i.test(href) && URL.canParse(href);
  const isLinked = isAbsolute && new URL(href).origin !== location.origin;
  if (!isLinked) return h("span", { title: href });
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" });
}
