export interface Message {
  readonly name: string;
  readonly data: string;
}

/**
 * Parses server-sent events from text that may be split at any point. An incomplete message is
 * never returned.
 */
export class SseParser {
  #partialLine = "";
  #name = "";
  #data: string[] = [];

  /** Yields the messages that `text` completes, and `undefined` for each comment. */
  *feed(text: string): Generator<Message | undefined> {
    const [first = "", ...rest] = text.split("\n");
    const lines = [this.#partialLine + first, ...rest];
    this.#partialLine = lines.pop() ?? "";
    for (const line of lines.map((line) => line.replace(/\r$/, ""))) {
      if (line.startsWith(":")) yield undefined;
      else if (line.startsWith("event:")) this.#name = line.slice("event:".length).trim();
      else if (line.startsWith("data:")) this.#data.push(line.slice("data:".length));
      else if (line === "") {
        if (this.#data.length > 0) yield { name: this.#name, data: this.#data.join("\n") };
        this.#name = "";
        this.#data = [];
      }
    }
  }
}
