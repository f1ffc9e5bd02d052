import { type Format, type Message, type Note, type ProviderFields, Role } from "../common/api.js";
import { BlockWriter, Mark, type WriteOptions } from "./block-writer.js";
import type { Dialect } from "./dialect.js";
import { dialectOf } from "./dialects/index.js";
import { type JsonObject, stringifyJson } from "./json.js";
import { capNotes } from "./notes.js";
import { runSync, type Steps } from "./pace.js";
import { holdsCalls } from "./parts.js";
import { fieldsObject } from "./provider-fields.js";
import { withSupportedParts } from "./supported-parts.js";

/**
 * Writes messages as a request body, with the fields that were stored in that format. What came in this
 * format goes back as it came. Nothing is repaired; what the format cannot hold is left out with a note.
 */
export function writeProvider(
  format: Format,
  messages: readonly Message[],
  fields: readonly ProviderFields[],
  { showStops }: Pick<WriteOptions, "showStops"> = {},
): { json: string; notes: Note[] } {
  const dialect = dialectOf(format);
  const notes: Note[] = [];
  const kept = messages.flatMap((message) => withSupportedParts(dialect, message, false, notes) ?? []);
  const stored = fields.find((entry) => entry.format === format);
  const body = runSync(
    writeBody(dialect, kept, { fields: stored && fieldsObject(stored), notes, showStops }),
  );
  return { json: stringifyJson(body), notes: capNotes(notes) };
}

/** The messages must have been through `withSupportedParts`. */
export function* writeBody(
  dialect: Dialect,
  messages: readonly Message[],
  options: WriteOptions,
): Steps<JsonObject> {
  const joined = yield* joinNeighbours(dialect, messages, options.strict ?? false);
  const out = new BlockWriter(dialect, joined, options);
  const body = yield* dialect.write(joined, out);
  for (const [key, value] of out.fields) if (!body.has(key)) body.set(key, value);
  return body;
}

/** Merges a step's calls, or its results, into one message for the formats that need that. */
function* joinNeighbours(
  { joins, own, rules }: Dialect,
  messages: readonly Message[],
  strict: boolean,
): Steps<Message[]> {
  const joined: Message[] = [];
  let last: Message | undefined;
  /** What `last` began as. It is shared, so it is copied before anything joins it. */
  let first: Message | undefined;
  let lastAt = 0;
  let afterCalls = false;
  for (const message of messages) {
    yield;
    const { role } = message;
    if (role === Role.SYSTEM && rules.joinsSystemPrompt?.(message)) {
      joined.push(message);
      continue;
    }
    const joinsReply = strict
      ? joins.includes(afterCalls ? "calls" : "replies")
      : afterCalls && joins.includes("calls") && !own.has(message, Mark.apart);
    if (
      last?.role === role &&
      (role === Role.TOOL ? joins.includes("results") : role === Role.ASSISTANT && joinsReply)
    ) {
      if (last === first) {
        last = { ...last, parts: [...last.parts] };
        joined[lastAt] = last;
      }
      for (const part of message.parts) last.parts.push(part);
      afterCalls ||= holdsCalls(message);
    } else {
      last = first = message;
      lastAt = joined.push(message) - 1;
      afterCalls = holdsCalls(message);
    }
  }
  return joined;
}
