// A tree's agents, and the selected agent's wait, to-do list and background work.

/** @import { Wire } from "../../wire.js" */
/** @import { Job } from "./background.js" */
/** @import { Row } from "../ui/dom.js" */
/** @import { TreeAgent } from "../transcript/journal.js" */
/** @import { Tree } from "../views/tree-view.js" */
import { describeWait, followActivity, isUnfinished, waited } from "./activity.js";
import { gistOf } from "../ui/brief.js";
import { h, keyedList, setAttribute, setText, slot } from "../ui/dom.js";
import { counted, excerpt, joined } from "../ui/format.js";
import { outline } from "./outline.js";
import { treeLink } from "../route.js";
import { badge } from "../ui/widgets.js";

/** The number of background jobs that are listed. Those that are still running come first. */
const MAX_JOBS = 20;

/** @type {Record<string, string>} */
const TODO_STATES = {
  pending: "Pending",
  in_progress: "In progress",
  completed: "Done",
  cancelled: "Cancelled",
};

/**
 * @param {Tree} tree
 * @param {(member: TreeAgent) => void} select
 * @param {AbortSignal} signal
 */
export function sidebar(tree, select, signal) {
  const { journal } = tree;
  const known = tree.work.agents;
  followActivity(tree, signal, render);
  const agents = outline(tree, choose, waitOf);
  const [wait, todos, jobs] = [waitLine(), todoList(), jobList(tree)];
  const progress = h(
    "section",
    { class: "progress", "aria-label": "Progress", tabindex: 0, hidden: true },
    ...[wait.element, todos.element, jobs.element],
  );
  // On a narrow screen, this button stands for the whole sidebar until it is pressed.
  const [who, what] = [h("bdi", { class: "name" }), h("bdi", { class: "name muted" })];
  /** @type {HTMLButtonElement} */
  const toggle = h(
    "button",
    { "aria-expanded": "false", onclick: () => setOpen(toggle.ariaExpanded === "false") },
    ...[h("span", { class: "twisty" }), who, " ", what],
  );
  const element = h("div", { class: "side" }, toggle, agents.element, progress);
  /** @type {TreeAgent | undefined} */
  let selected;

  /** @param {boolean} isOpen */
  function setOpen(isOpen) {
    setAttribute(toggle, "aria-expanded", String(isOpen));
    if (isOpen) agents.reveal();
  }

  /** @param {TreeAgent} member */
  function choose(member) {
    if (toggle.checkVisibility()) toggle.focus();
    setOpen(false);
    select(member);
  }

  /** @param {TreeAgent} member */
  function waitOf(member) {
    if (!isUnfinished(journal.statusOf(member, tree))) return undefined;
    return known.get(member.id)?.activity ?? undefined;
  }

  function render() {
    const agent = known.get(selected?.id ?? "");
    const activity = selected && waitOf(selected);
    agents.update(selected);
    wait.update(activity, agent?.queuedRuns ?? 0);
    todos.update(agent?.todos ?? []);
    jobs.update(tree.work.background.of(selected?.id ?? ""));
    progress.hidden = [wait, todos, jobs].every((part) => part.element.hidden);

    const subagents = journal.members.size - 1;
    const title = subagents > 0 ? counted(subagents, "subagent") : "Progress";
    const task = agent?.todos?.find(({ status }) => status === "in_progress")?.content;
    setText(who, selected?.parent ? selected.name : title);
    const subject = selected?.parent ? selected.task : activity && task;
    setText(what, joined(activity && describeWait(activity), excerpt(subject ?? "")));
    element.classList.toggle("lone", subagents === 0);
  }

  return {
    element,
    /** @param {TreeAgent | undefined} member The selected agent. */
    update(member) {
      selected = member;
      render();
    },
  };
}

function waitLine() {
  const [what, since, why] = [h("bdi"), h("small"), h("p", { class: "muted" })];
  const element = h("div", { class: "wait" }, h("p", {}, what, since), why);
  return {
    element,
    /**
     * @param {Wire["Activity"] | undefined} activity
     * @param {number} queuedRuns
     */
    update(activity, queuedRuns) {
      element.hidden = !activity;
      if (!activity) return;
      setText(what, describeWait(activity));
      setText(since, waited(activity));
      const failure = activity.waitsFor === "retry" && gistOf(activity.reason ?? "");
      setText(why, joined(failure, queuedRuns > 0 && `${counted(queuedRuns, "follow-up")} queued`));
    },
  };
}

/**
 * Creates a list with a heading that folds it.
 * @param {string} title
 * @param {string} className
 */
function foldedList(title, className) {
  const [count, list] = [h("small"), h("ul", { class: className })];
  const summary = h("summary", {}, h("strong", {}, title), count);
  return { element: h("details", { open: true }, summary, list), count, list };
}

function todoList() {
  const { element, count, list } = foldedList("To-do", "todos");
  const setItems = slot(list);
  return {
    element,
    /** @param {Wire["Todo"][]} items */
    update(items) {
      element.hidden = items.length === 0;
      const done = items.filter(({ status }) => status === "completed");
      setText(count, `${done.length} of ${items.length} done`);
      setItems([JSON.stringify(items)], () =>
        items.map(({ content, status }) =>
          h(
            "li",
            { "data-status": status },
            h("span", { role: "img", "aria-label": TODO_STATES[status] ?? status }),
            h("bdi", {}, content),
          ),
        ),
      );
    },
  };
}

/** @param {Tree} tree */
function jobList(tree) {
  const { journal } = tree;
  const { element, count, list } = foldedList("Background", "jobs");
  const setRows = keyedList(list, row);

  /** @param {Job} job */
  function statusOf({ subagentId, ending }) {
    const subagent = journal.members.get(subagentId ?? "");
    if (subagent) return journal.statusOf(subagent, tree);
    // A command cannot outlive the process that started it.
    return ending === undefined && tree.isOwned ? "running" : "ended";
  }

  /**
   * @param {Job} job
   * @returns {Row<Job>}
   */
  function row(job) {
    const [status, ending] = [h("span"), h("p", { class: "muted" })];
    const setStatus = slot(status);
    const href = treeLink({ rootId: journal.root.id, agentId: job.subagentId });
    const label = excerpt(job.label);
    const name = job.subagentId
      ? h("a", { class: "name", href }, label)
      : h("code", { class: "name", title: label }, label);
    return {
      element: h("li", {}, name, status, ending),
      update() {
        setStatus([statusOf(job)], () => [badge(statusOf(job))]);
        setText(ending, excerpt(job.ending ?? ""));
      },
    };
  }

  return {
    element,
    /** @param {Job[]} all */
    update(all) {
      element.hidden = all.length === 0;
      const hasEnded = (/** @type {Job} */ job) => {
        const status = statusOf(job);
        return status === "ended" || !isUnfinished(status);
      };
      const [active, ended] = [all.filter((job) => !hasEnded(job)), all.filter(hasEnded)];
      setText(count, `${active.length} of ${all.length} active`);
      setRows([...active, ...ended].slice(0, MAX_JOBS));
    },
  };
}
