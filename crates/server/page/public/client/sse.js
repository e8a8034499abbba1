// Reads server-sent events with fetch, because EventSource cannot send an Authorization header.

/**
 * The idle timeout. The server sends a comment every 10 seconds, so a connection that is idle for
 * this long is dead.
 */
const IDLE_TIMEOUT_MS = 25_000;

/**
 * Yields the `data` of the messages in each chunk, until the stream ends, fails or times out.
 * @param {Response} response
 * @returns {AsyncGenerator<string[]>}
 */
export async function* messages({ body }) {
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  const close = () => reader.cancel().catch(() => {});
  let unfinished = "";
  try {
    for (;;) {
      const timer = setTimeout(close, IDLE_TIMEOUT_MS);
      const chunk = await reader.read().catch(() => undefined);
      clearTimeout(timer);
      if (chunk?.value === undefined) return;
      const blocks = (unfinished + chunk.value).split("\n\n");
      unfinished = blocks.pop() ?? "";
      yield blocks.map(dataOf).filter(Boolean);
    }
  } finally {
    close();
  }
}

/** @param {string} block */
function dataOf(block) {
  const lines = block.split("\n").filter((line) => line.startsWith("data:"));
  return lines.map((line) => line.slice("data:".length)).join("\n");
}
