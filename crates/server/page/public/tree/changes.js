// The tab that shows what a tree changed in its workspace.

/** @import { Diff } from "../../wire.js" */
/** @import { Row } from "../ui/dom.js" */
/** @import { ChangedFile, Line } from "../ui/patch.js" */
/** @import { Panel, Tree } from "../views/tree-view.js" */
import * as api from "../client/api.js";
import { lineItem } from "../ui/diff.js";
import { copyButton, download } from "../ui/download.js";
import { h, setText, slot } from "../ui/dom.js";
import { counted, whole } from "../ui/format.js";
import { pager } from "../ui/pager.js";
import { parsePatch } from "../ui/patch.js";
import { showInvisible, withLongText } from "../ui/text.js";
import { act, emptyState, errorLine } from "../ui/widgets.js";

const FILES_PER_PAGE = 100;
const LINES_PER_PAGE = 500;
/** Files start unfolded for as long as they have no more than this many lines together. */
const UNFOLDED_LINES = 1000;

/** @typedef {ChangedFile & { isOpen: boolean }} FileState */

/**
 * @param {Tree} tree
 * @returns {Panel}
 */
export function changesPanel({ journal }) {
  const rootId = journal.root.id;
  const problem = errorLine();
  const head = h("div", {}, h("p", { class: "muted" }, "Loading…"));
  const totals = h("p");
  const list = pager({
    className: "files",
    create: fileRow,
    keyOf: (/** @type {FileState} */ file) => `${file.path}\n${file.about === "deleted"}`,
    size: FILES_PER_PAGE,
    startAt: "first",
  });
  /** @type {FileState[]} */
  let files = [];
  let shown = { checkpoints: -1, patch: "" };
  let isLoading = false;

  /** @type {HTMLButtonElement} */
  const save = h("button", { onclick: () => act(save, problem, savePatch) }, "Download patch");
  const copy = copyButton("Copy patch", () => shown.patch);
  const folder = h("button", { onclick: foldAll });
  const controls = h("div", { class: "controls" }, folder, copy, save);
  const toolbar = h("div", { class: "toolbar", hidden: true }, totals, controls);
  const element = h("div", { class: "changes" }, problem.element, toolbar, head, list.element);
  element.addEventListener("toggle", () => queueMicrotask(labelFolder), { capture: true });

  async function savePatch() {
    download(await api.patch(rootId), `abide-${rootId.slice(0, 8)}.patch`);
  }

  function labelFolder() {
    const isAnyOpen = list.element.querySelector("details[open]") !== null;
    setText(folder, isAnyOpen ? "Fold all" : "Unfold");
  }

  function foldAll() {
    if (list.element.querySelector("details[open]")) files.forEach((it) => (it.isOpen = false));
    else unfoldSome(list.shown());
    list.update(files);
  }

  /** @param {Diff} diff */
  function show(diff) {
    const wasOpen = new Map(files.map(({ path, isOpen }) => [path, isOpen]));
    files = parsePatch(diff.patch).map((file) => ({ ...file, isOpen: false }));
    unfoldSome(files.slice(0, FILES_PER_PAGE));
    for (const file of files) file.isOpen = wasOpen.get(file.path) ?? file.isOpen;
    list.update(files);
    labelFolder();

    /** @param {"added" | "removed"} kind */
    const sum = (kind) => files.reduce((total, file) => total + file[kind], 0);
    const title = h("strong", {}, `${counted(files.length, "file")} changed`);
    totals.replaceChildren(title, counts({ added: sum("added"), removed: sum("removed") }));
    toolbar.hidden = files.length === 0;
    // The server replaced any bytes that are not UTF-8, so a copy might not apply.
    const isExact = !diff.patch.includes("\ufffd");
    copy.hidden = !isExact;
    const notices = [
      ...listed("These files were not saved, so they are not shown", diff.leftOut),
      ...listed(
        "The agent also committed on these branches, which are not shown",
        diff.otherBranches,
      ),
      ...listed(
        "These files changed during a background command, so the changes may be yours",
        diff.uncertain,
      ),
      ...(isExact
        ? []
        : ["Some text may not be UTF-8. Download the patch to get its exact bytes."]),
    ].map((text) => withLongText(h("p", { class: "notice prose", "data-tone": "warn" }), text));
    head.replaceChildren(...notices);
    if (files.length === 0 && notices.length === 0) head.append(nothing(journal.checkpoints > 0));
  }

  async function load() {
    // The server runs git for each diff, so only fetch one if there is a new checkpoint.
    while (shown.checkpoints !== journal.checkpoints) {
      const { checkpoints } = journal;
      const diff = await api.diff(rootId);
      show(diff);
      shown = { checkpoints, patch: diff.patch };
    }
  }

  async function update() {
    if (isLoading) return;
    isLoading = true;
    await load().then(problem.clear, problem.show);
    isLoading = false;
    if (shown.checkpoints < 0) head.replaceChildren();
  }

  return { element, update };
}

/** @param {FileState[]} files */
function unfoldSome(files) {
  let room = UNFOLDED_LINES;
  for (const file of files) {
    const lines = Math.min(file.lines.length, LINES_PER_PAGE);
    file.isOpen = lines <= room;
    if (file.isOpen) room -= lines;
  }
}

/** @param {boolean} isTracked */
function nothing(isTracked) {
  return isTracked
    ? emptyState("No changes to files", "Files that git ignores are not tracked.")
    : emptyState(
        "Changes are not tracked",
        "This agent has no checkpoint, so any files that it changed cannot be shown. ",
        "abide takes checkpoints when a run works in a git checkout and they are turned on.",
      );
}

/**
 * @param {string} reason
 * @param {string[]} names
 */
function listed(reason, names = []) {
  return names.length === 0 ? [] : [`${reason}:\n${names.join("\n")}`];
}

/** @param {{ added: number, removed: number }} change */
function counts({ added, removed }) {
  return h(
    "span",
    { class: "counts" },
    h("span", { "data-tone": "good" }, ` +${whole(added)}`),
    h("span", { "data-tone": "bad" }, ` −${whole(removed)}`),
  );
}

/**
 * @param {FileState} file
 * @returns {Row<FileState>}
 */
function fileRow(file) {
  const summary = h("summary");
  const setSummary = slot(summary);
  const lines = pager({
    className: "patch",
    create: (/** @type {Line} */ line) => ({ element: lineItem(line) }),
    size: LINES_PER_PAGE,
    isRemembered: false,
    startAt: "first",
  });
  const ontoggle = () => update(Object.assign(file, { isOpen: details.open }));
  /** @type {HTMLDetailsElement} */
  const details = h("details", { class: "file", ontoggle }, summary, lines.element);
  let shownSource = "";

  /** @param {FileState} next */
  function update(next) {
    file = next;
    setSummary([file.source], () => [
      h("code", {}, showInvisible(file.path)),
      file.about && h("span", { class: "muted" }, showInvisible(file.about)),
      counts(file),
    ]);
    details.open = file.isOpen;
    const source = file.isOpen ? file.source : "";
    if (source !== shownSource) lines.update(file.isOpen ? file.lines : []);
    shownSource = source;
  }

  return { element: h("li", {}, details), update };
}
