// Server-sent events over fetch, because EventSource cannot send the token.

/** The server sends a comment every 10 seconds, so a longer silence is a dead connection. */
const SILENCE_MS = 25_000;

/**
 * Yields the `data` of the messages in each chunk, until the stream ends, breaks or falls silent.
 * @param {Response} response
 * @returns {AsyncGenerator<string[]>}
 */
export async function* messages({ body }) {
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  const hangUp = () => reader.cancel().catch(() => {});
  let unfinished = "";
  try {
    for (;;) {
      const timer = setTimeout(hangUp, SILENCE_MS);
      const chunk = await reader.read().catch(() => undefined);
      clearTimeout(timer);
      if (chunk?.value === undefined) return;
      const blocks = (unfinished + chunk.value).split("\n\n");
      unfinished = blocks.pop() ?? "";
      yield blocks.map(dataOf).filter(Boolean);
    }
  } finally {
    hangUp();
  }
}

/** @param {string} block */
function dataOf(block) {
  const lines = block.split("\n").filter((line) => line.startsWith("data:"));
  return lines.map((line) => line.slice("data:".length)).join("\n");
}
