import { Format } from "../../common/api.js";
import { formatOf, parseJson } from "../../formats/index.js";
import type { Input } from "../../formats/input.js";
import type { Entry } from "./split.js";

/** How far to read ahead for a line that shows the file's format. Text-only lines fit several. */
const lookAhead = { entries: 1000, bytes: 2 * 1024 * 1024 };
/** The formats in which a line of plain text messages looks the same. */
const lookalikes = [Format.OPENAI_CHAT, Format.ANTHROPIC, Format.AI_SDK];

/** Pairs each entry with the format in which to read the file's text-only lines. */
export async function* withPlainFormat<T extends Entry>(
  entries: AsyncIterable<T>,
  plain: Format | undefined,
): AsyncGenerator<[T, Format | undefined]> {
  const held: T[] = [];
  let heldBytes = 0;
  const release = () => held.splice(0).map((entry): [T, Format | undefined] => [entry, plain]);
  for await (const entry of entries) {
    held.push(entry);
    if (plain === undefined && "text" in entry) {
      heldBytes += entry.text.length;
      plain = formatShownBy(entry.text);
    }
    if (held.length >= lookAhead.entries || heldBytes >= lookAhead.bytes) plain ??= Format.OPENAI_CHAT;
    if (plain !== undefined || heldBytes === 0) yield* release();
  }
  yield* release();
}

/** The format in which to read the file's text-only lines. Undefined if this line is text-only too, or broken. */
function formatShownBy(text: string): Format | undefined {
  try {
    const format = formatOf(parseJson(text, ""), Format.UNSPECIFIED);
    if (format === Format.UNSPECIFIED) return undefined;
    return format && lookalikes.includes(format) ? format : Format.OPENAI_CHAT;
  } catch {
    return undefined;
  }
}

/** Whether a value is one message or event, and not a conversation. */
export function isMessage(value: Input): boolean {
  // A custom tool call of the Responses API has an `input` of its own.
  const holdsList =
    value.has("messages", "contents", "mapping", "turnstore") ||
    (value.has("input") && !value.has("call_id"));
  return (value.has("role", "type", "parts") || (value.has("from") && value.has("value"))) && !holdsList;
}
