// Finds the words of a search in a part of the page, and highlights them.

const MAX_MATCHES = 1000;

/**
 * Returns a pattern that matches any of the words.
 * @param {string} words
 */
export function patternOf(words) {
  const escaped = words.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(escaped.split(/\s+/).join("|") || "(?!)", "giu");
}

/**
 * Focuses a row, and shows all of it that fits. If there are words, unfolds the row and shows them.
 * @param {Element} row
 * @param {string} [words]
 * @param {string} [part] A selector for the part of the row that has the words.
 */
export async function showMatch(row, words, part) {
  row.setAttribute("tabindex", "-1");
  if (row instanceof HTMLElement) row.focus({ preventScroll: true });
  if (!words) return row.scrollIntoView({ block: "nearest" });
  const folded = [...row.querySelectorAll("details")].filter(({ open }) => !open);
  for (const details of folded) details.open = true;
  // A fold builds its content when it is toggled.
  await Promise.all(
    folded.map((it) => new Promise((done) => it.addEventListener("toggle", done, { once: true }))),
  );
  highlight((part && row.querySelector(part)) || row, patternOf(words));
}

/**
 * Highlights the matches in `scope`, and scrolls to the first match of the rarest word.
 * @param {Element} scope
 * @param {RegExp} pattern
 */
function highlight(scope, pattern) {
  let ranges = rangesIn(scope, pattern);
  // The match may be in the part of a long text that is not shown yet.
  for (let more; ranges.length === 0 && (more = scope.querySelector(".prose > button.more"));) {
    if (more instanceof HTMLElement) more.click();
    ranges = rangesIn(scope, pattern);
  }
  CSS.highlights?.set("match", new Highlight(...ranges));
  const words = ranges.map((range) => String(range).toLowerCase());
  const counts = words.map((word) => words.filter((it) => it === word).length);
  const first = ranges[counts.indexOf(Math.min(...counts))];
  if (!first) return;
  for (let box = first.startContainer.parentElement; box; box = box.parentElement) {
    const [match, outer] = [first.getBoundingClientRect(), box.getBoundingClientRect()];
    if (match.bottom > outer.bottom - outer.height / 4) {
      box.scrollTop += match.top - outer.top - outer.height / 2;
    }
    if (match.right > outer.right) box.scrollLeft += match.left - outer.left - outer.width / 2;
  }
}

/**
 * @param {Element} scope
 * @param {RegExp} pattern
 */
function rangesIn(scope, pattern) {
  /** @type {Range[]} */
  const ranges = [];
  const walker = document.createTreeWalker(scope, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode());) {
    if (node.parentElement?.closest("button, .said, .state, .gist")) continue;
    for (const { index, 0: text } of (node.textContent ?? "").matchAll(pattern)) {
      const range = new Range();
      range.setStart(node, index);
      range.setEnd(node, index + text.length);
      if (ranges.push(range) === MAX_MATCHES) return ranges;
    }
  }
  return ranges;
}
