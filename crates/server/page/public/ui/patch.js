// Parses a git patch into files and lines for display.

/**
 * @typedef {object} Line
 * @property {"about" | "hunk" | "same" | "added" | "removed"} kind
 * @property {string} text
 * @property {number} [before] The line number in the old file.
 * @property {number} [after] The line number in the new file.
 */
/**
 * @typedef {object} ChangedFile
 * @property {string} path
 * @property {string} source The file's part of the patch.
 * @property {string} about What happened besides edits, such as "new file". It may be empty.
 * @property {Line[]} lines
 * @property {number} added
 * @property {number} removed
 */

const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;

/**
 * @param {string} patch
 * @returns {ChangedFile[]}
 */
export function parsePatch(patch) {
  // A regular expression's `^` would also match after a carriage return inside a line.
  const sources = `\n${patch}`.split("\ndiff --git ").slice(1);
  return sources.map((source) => {
    const [paths = "", ...rest] = source.split("\n");
    const firstHunk = rest.findIndex((line) => HUNK.test(line));
    const header = firstHunk < 0 ? rest : rest.slice(0, firstHunk);
    const lines = parseHunks(rest.slice(header.length));
    /** @param {Line["kind"]} kind */
    const count = (kind) => lines.filter((line) => line.kind === kind).length;
    const about = header.flatMap(describe).join(", ");
    const path = pathOf(paths);
    return { path, source, about, lines, added: count("added"), removed: count("removed") };
  });
}

/** @param {string[]} source The lines of a patch's hunks. */
export function parseHunks(source) {
  /** @type {Line[]} */
  const lines = [];
  let [before, after] = [1, 1];
  for (const line of source) {
    const [hunk, sign, text] = [HUNK.exec(line), line[0], line.slice(1)];
    if (hunk) {
      [before, after] = [Number(hunk[1]), Number(hunk[2])];
      lines.push({ kind: "hunk", text: line });
    } else if (sign === "+") lines.push({ kind: "added", text, after: after++ });
    else if (sign === "-") lines.push({ kind: "removed", text, before: before++ });
    else if (sign === " ") lines.push({ kind: "same", text, before: before++, after: after++ });
    else if (sign === "\\") lines.push({ kind: "about", text: text.trim() });
  }
  return lines;
}

/** @param {string} line A line of a file's header. */
function describe(line) {
  if (line === "new file mode 100644") return ["new file"];
  if (line === "GIT binary patch") return ["binary file"];
  if (line.startsWith("deleted file ")) return ["deleted"];
  if (line.startsWith("rename from ")) {
    const path = line.slice("rename from ".length);
    return [`renamed from ${path.startsWith('"') ? unquoted(path.slice(1, -1)) : path}`];
  }
  return /^new (file )?mode /.test(line) ? [line] : [];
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
