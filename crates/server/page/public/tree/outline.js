// The selectable list of a tree's agents.
//
// The rows are DOM siblings and the traversal is iterative, so a deep tree needs neither nested
// elements nor recursion.

/** @import { Activity } from "../../wire.js" */
/** @import { Row } from "../ui/dom.js" */
/** @import { TreeAgent } from "../transcript/journal.js" */
/** @import { Tree } from "../views/tree-view.js" */
import { describeWait } from "./activity.js";
import { h, setAttribute, setText, slot } from "../ui/dom.js";
import { compact, cost, excerpt, joined } from "../ui/format.js";
import { virtualList } from "../ui/virtual-list.js";
import { badge } from "../ui/widgets.js";

/** The maximum indentation level. Deeper rows show their depth as a number instead. */
const MAX_INDENT = 4;

/**
 * @param {Tree} tree
 * @param {(member: TreeAgent) => void} select
 * @param {(member: TreeAgent) => Activity | undefined} waitOf
 */
export function outline(tree, select, waitOf) {
  const element = h("ul", { class: "outline", role: "tree", "aria-label": "Agents" });
  const list = virtualList(element, row);
  /** @type {Set<TreeAgent>} */
  const folded = new Set();
  /** @type {TreeAgent[]} */
  let visible = [];
  /** @type {TreeAgent | undefined} */
  let selected;
  /** The row that the Tab key reaches. */
  let entrance = tree.journal.root;

  function render() {
    visible = [];
    const pending = [tree.journal.root];
    for (let member; (member = pending.pop());) {
      visible.push(member);
      if (!folded.has(member)) for (const it of member.children.toReversed()) pending.push(it);
    }
    entrance = selected && visible.includes(selected) ? selected : tree.journal.root;
    list.update(visible, entrance);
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
    const [name, task] = [h("bdi", { class: "name" }), h("bdi", { class: "task" })];
    const [status, detail] = [h("span", { class: "status" }), h("bdi", { class: "detail" })];
    const setStatus = slot(status);
    const siblings = member.parent?.children ?? [member];
    const item = h(
      "li",
      {
        role: "treeitem",
        "aria-level": member.depth + 1,
        "aria-posinset": siblings.indexOf(member) + 1,
        onclick: () => select(member),
        onkeydown: (/** @type {KeyboardEvent} */ event) => onKey(member, event),
      },
      h("span", {
        class: "twisty",
        onclick(/** @type {MouseEvent} */ event) {
          if (member.children.length === 0) return;
          event.stopPropagation();
          toggle(member);
        },
      }),
      member.depth > MAX_INDENT && h("small", { "aria-hidden": "true" }, `↳${member.depth}`),
      ...[name, status, task, detail],
    );
    item.style.setProperty("--indent", String(Math.min(member.depth, MAX_INDENT)));
    return {
      element: item,
      update() {
        const now = tree.journal.statusOf(member, tree);
        const wait = waitOf(member);
        const spent = joined(`${compact(member.tally.tokens)} tokens`, cost(member.tally));
        setStatus([now], () => [badge(now)]);
        setText(name, member.name);
        // A root agent is often named after its prompt.
        setText(task, member.task === member.name ? "" : excerpt(member.task));
        setAttribute(task, "title", task.textContent);
        setText(detail, wait ? describeWait(wait) : spent);
        const isParent = member.children.length > 0;
        setAttribute(item, "aria-setsize", siblings.length);
        setAttribute(item, "aria-expanded", isParent && String(!folded.has(member)));
        setAttribute(item, "aria-selected", String(member === selected));
        setAttribute(item, "tabindex", member === entrance ? 0 : -1);
      },
    };
  }

  /**
   * @param {TreeAgent} member
   * @param {KeyboardEvent} event
   */
  function onKey(member, event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const index = visible.indexOf(member);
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
  function go(member) {
    list.reveal(member)?.focus();
  }

  return {
    element,
    reveal: () => void list.reveal(selected),
    /** @param {TreeAgent | undefined} member The selected agent. */
    update(member) {
      const isNew = member !== selected;
      selected = member;
      if (isNew) for (let it = member?.parent; it; it = it.parent) folded.delete(it);
      render();
      if (isNew) list.reveal(member);
    },
  };
}
