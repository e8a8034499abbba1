// The selectable list of a tree's agents.
//
// The rows are DOM siblings and the traversal is iterative, so a deep tree needs neither nested
// elements nor recursion.

/** @import { Row } from "./dom.js" */
/** @import { TreeAgent } from "./journal.js" */
/** @import { Tree } from "./tree-view.js" */
import { h, keyedList, setAttribute, setText, slot } from "./dom.js";
import { compact } from "./format.js";
import { badge } from "./widgets.js";

/** The maximum indentation level. Deeper rows show their depth as a number instead. */
const MAX_INDENT = 6;

/**
 * @param {Tree} tree
 * @param {(member: TreeAgent) => void} select
 */
export function outline(tree, select) {
  const element = h("ul", { class: "outline", role: "tree", "aria-label": "Agents", onkeydown });
  const setRows = keyedList(element, row);
  /** @type {Set<TreeAgent>} */
  const folded = new Set();
  /** @type {TreeAgent[]} */
  let visible = [];
  /** @type {TreeAgent | undefined} */
  let selected;

  function render() {
    visible = [];
    const pending = [tree.journal.root];
    for (let member; (member = pending.pop());) {
      visible.push(member);
      if (!folded.has(member)) for (const it of member.children.toReversed()) pending.push(it);
    }
    setRows(visible);
  }

  /** @param {TreeAgent} member */
  function toggle(member) {
    if (!folded.delete(member)) folded.add(member);
    render();
  }

  /**
   * @param {TreeAgent} member
   * @returns {Row<TreeAgent>}
   */
  function row(member) {
    const name = h("bdi", { class: "name" });
    const [tokens, status] = [h("span", { class: "tokens" }), h("span", { class: "status" })];
    const setStatus = slot(status);
    const item = h(
      "li",
      { role: "treeitem", "aria-level": member.depth + 1, onclick: () => select(member) },
      h("span", { class: "twisty", onclick: () => toggle(member) }),
      member.depth > MAX_INDENT && h("small", { "aria-hidden": "true" }, `↳${member.depth}`),
      ...[name, status, tokens],
    );
    item.style.setProperty("--indent", String(Math.min(member.depth, MAX_INDENT)));
    return {
      element: item,
      update() {
        const now = tree.journal.statusOf(member, tree);
        setStatus([now], () => [badge(now)]);
        setText(name, member.name);
        setText(tokens, `${compact(member.tally.tokens)} tokens`);
        const isParent = member.children.length > 0;
        setAttribute(item, "aria-expanded", isParent && String(!folded.has(member)));
        setAttribute(item, "aria-selected", String(member === selected));
        setAttribute(item, "tabindex", member === (selected ?? tree.journal.root) ? 0 : -1);
      },
    };
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const index = [...element.children].findIndex((it) => it === event.target);
    const member = visible[index];
    if (!member || event.altKey || event.ctrlKey || event.metaKey) return;
    const isOpen = member.children.length > 0 && !folded.has(member);
    /** @type {Record<string, () => void>} */
    const moves = {
      ArrowDown: () => go(visible[index + 1]),
      ArrowUp: () => go(visible[index - 1]),
      ArrowLeft: () => (isOpen ? toggle(member) : go(member.parent)),
      ArrowRight: () => (folded.has(member) ? toggle(member) : go(member.children[0])),
      Home: () => go(visible[0]),
      End: () => go(visible.at(-1)),
      Enter: () => select(member),
      " ": () => select(member),
    };
    if (!Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    moves[event.key]?.();
  }

  /** @param {TreeAgent | undefined} member */
  function rowOf(member) {
    const found = member && element.children[visible.indexOf(member)];
    return found instanceof HTMLElement ? found : undefined;
  }

  /** @param {TreeAgent | undefined} member */
  function go(member) {
    rowOf(member)?.focus();
  }

  return {
    element,
    /** @param {TreeAgent | undefined} member The selected agent. */
    update(member) {
      const isNew = member !== selected;
      selected = member;
      if (isNew) for (let it = member?.parent; it; it = it.parent) folded.delete(it);
      render();
      if (isNew) rowOf(member)?.scrollIntoView({ block: "nearest" });
    },
  };
}
