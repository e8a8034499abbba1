// Parses a git patch into lines for display.

/**
 * @typedef {object} Line
 * @property {"file" | "about" | "hunk" | "same" | "added" | "removed"} kind
 * @property {string} text
 * @property {number} [before] The line number in the old file.
 * @property {number} [after] The line number in the new file.
 */

const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;
const ABOUT = /^(new file|deleted file|old mode|new mode|rename from|rename to) /;

/**
 * @param {string} patch
 * @returns {Line[]}
 */
export function parsePatch(patch) {
  /** @type {Line[]} */
  const lines = [];
  let [isInHunk, before, after] = [false, 0, 0];
  for (const line of patch.split("\n")) {
    const [hunk, sign, text] = [HUNK.exec(line), line[0], line.slice(1)];
    if (line.startsWith("diff --git ")) {
      isInHunk = false;
      lines.push({ kind: "file", text: pathOf(line.slice("diff --git ".length)) });
    } else if (hunk) {
      [isInHunk, before, after] = [true, Number(hunk[1]), Number(hunk[2])];
      lines.push({ kind: "hunk", text: line });
    } else if (!isInHunk) {
      if (ABOUT.test(line)) lines.push({ kind: "about", text: line });
      if (line === "GIT binary patch") lines.push({ kind: "about", text: "binary file" });
    } else if (sign === "+") lines.push({ kind: "added", text, after: after++ });
    else if (sign === "-") lines.push({ kind: "removed", text, before: before++ });
    else if (sign === " ") lines.push({ kind: "same", text, before: before++, after: after++ });
    else if (sign === "\\") lines.push({ kind: "about", text: text.trim() });
  }
  return lines;
}

/**
 * Returns the new path from `a/OLD b/NEW`. Either path may contain spaces or be quoted.
 * @param {string} pair
 */
function pathOf(pair) {
  const quoted = / "b\/(.*)"$/.exec(pair)?.[1];
  if (quoted !== undefined) return unquoted(quoted);
  return (/^a\/(.*) b\/\1$/.exec(pair) ?? / b\/(.*)$/.exec(pair))?.[1] ?? pair;
}

/**
 * Decodes the octal escapes that git uses for non-ASCII bytes in a path, and escaped quotes and
 * backslashes. Other escapes, such as `\t`, are readable and are left unchanged.
 * @param {string} path
 */
function unquoted(path) {
  return path.replace(/\\["\\]|(?:\\[0-7]{3})+/g, (escapes) => {
    if (escapes.length === 2) return escapes.slice(1);
    const octals = escapes.split("\\").slice(1);
    return new TextDecoder().decode(Uint8Array.from(octals, (octal) => parseInt(octal, 8)));
  });
}
