// The view that searches what every agent and subagent was told, said and did.

/** @import { Wire } from "../../wire.js" */
/** @import { View } from "../main.js" */
/** @import { SearchRoute } from "../route.js" */
import * as api from "../client/api.js";
import { h } from "../ui/dom.js";
import { ago, counted, date } from "../ui/format.js";
import { foreignLink, searchLink, treeLink } from "../route.js";
import { emptyState, errorLine } from "../ui/widgets.js";

const TYPING_MS = 250;

/**
 * @param {AbortSignal} signal
 * @returns {View}
 */
export function searchView(signal) {
  const problem = errorLine();
  const label = "Words in a prompt, reply, call or result";
  const input = h("input", { type: "search", "aria-label": label, placeholder: label, oninput });
  const status = h("p", { class: "facts", role: "status" });
  const results = h("div");
  const form = h("form", { class: "search-box", role: "search", onsubmit }, input);
  const heading = h("h1", { tabindex: -1 }, "Search");
  let searching = new AbortController();
  let timer = 0;
  document.title = "Search · abide";

  function oninput() {
    clearTimeout(timer);
    timer = window.setTimeout(submit, TYPING_MS);
  }

  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    submit();
  }

  function submit() {
    clearTimeout(timer);
    if (!signal.aborted) location.replace(searchLink({ q: input.value }));
  }

  /**
   * @param {SearchRoute} route
   * @param {AbortSignal} stop
   */
  async function search({ q, cursor }, stop) {
    problem.clear();
    status.textContent = q.trim() && "Searching…";
    if (!q.trim()) return results.replaceChildren();
    try {
      const { hits, nextCursor } = await api.search({ q, cursor }, stop);
      if (stop.aborted) return;
      status.textContent = `${counted(hits.length, "result")}${nextCursor ? ", and more" : ""}`;
      const pages = h(
        "div",
        { class: "foot" },
        cursor && h("a", { href: searchLink({ q }) }, "Latest"),
        nextCursor && h("a", { href: searchLink({ q, cursor: nextCursor }) }, "Older"),
      );
      const none = emptyState("Nothing matches", "One message or call must contain every word.");
      const list = h("ol", { class: "hits", "aria-label": "Results" }, ...hits.map(hitRow));
      results.replaceChildren(hits.length > 0 ? list : none, pages);
    } catch (error) {
      if (stop.aborted) return;
      status.textContent = "";
      results.replaceChildren();
      problem.show(error);
    }
  }

  return {
    element: h("div", { class: "sheet" }, heading, form, status, problem.element, results),
    show(route) {
      if (route.view !== "search") return;
      if (document.activeElement !== input || !input.value) input.value = route.q;
      if (!route.q) input.focus();
      searching.abort();
      searching = new AbortController();
      search(route, AbortSignal.any([signal, searching.signal]));
    },
  };
}

/** @param {Wire["SearchHit"]} hit */
function hitRow({ rootId, rootName, agentId, agentName, seq, at, kind, parts, framework }) {
  const words = new Set(parts.filter((it) => it.isMatch).map((it) => it.text));
  const href = (framework ? foreignLink : treeLink)({
    rootId,
    agentId,
    target: { seq, words: [...words].join(" ") },
  });
  const names = agentId === rootId ? [rootName] : [rootName, agentName];
  const head = h(
    "span",
    { class: "said" },
    h("strong", { class: "name" }, names.map((it) => it || "Untitled").join(" › ")),
    h("small", {}, kind),
    h("time", { title: date(at) }, ago(at)),
  );
  const texts = parts.map(({ text, isMatch }) =>
    isMatch ? h("mark", { class: "match" }, text) : text,
  );
  return h("li", {}, h("a", { href }, head, h("span", { dir: "auto" }, ...texts)));
}
