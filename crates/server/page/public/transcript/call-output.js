// Renders a call's result.

/** @import { CallResult } from "../../wire.js" */
import * as api from "../client/api.js";
import { coloured } from "../ui/code.js";
import { h } from "../ui/dom.js";
import { download } from "../ui/download.js";
import { whole } from "../ui/format.js";
import { act, errorLine } from "../ui/widgets.js";

/** A larger output is only offered as a download, because laying it out would freeze the tab. */
const MAX_SHOWN_BYTES = 300_000;

/**
 * @param {CallResult} result
 * @param {string} rootId
 */
export function callOutput({ output, fullOutput, seq }, rootId) {
  if (!output && !fullOutput) return h("p", { class: "muted" }, "No output");
  const text = h(
    "pre",
    { class: "output", tabindex: 0 },
    coloured(output.slice(0, MAX_SHOWN_BYTES)),
  );
  if (!fullOutput && output.length <= MAX_SHOWN_BYTES) return text;

  const problem = errorLine();
  const status = h("p", { class: "facts", role: "status" });
  const load = async () => (fullOutput ? api.output(rootId, fullOutput) : new Blob([output]));
  /**
   * @param {string} label
   * @param {(all: Blob) => unknown} use
   */
  function button(label, use) {
    const element = h("button", { class: "more" }, label);
    element.addEventListener("click", () => act(element, problem, () => load().then(use)));
    return element;
  }

  const save = button("Download the full output", (all) => download(all, `output-${seq}.txt`));
  const show = button("Show the full output", async (all) => {
    const isSmall = all.size <= MAX_SHOWN_BYTES;
    if (isSmall) text.replaceChildren(coloured(await all.text()));
    else status.textContent = `The output has ${whole(all.size)} bytes, which is too much to show.`;
    (isSmall ? text : save).focus();
    show.remove();
  });
  return h(
    "div",
    {},
    text,
    h("div", { class: "output-controls" }, show, save),
    status,
    problem.element,
  );
}
