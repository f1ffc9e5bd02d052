import type { Message, ToolResult } from "../../client/index.js";
import type { MessageTree } from "./tree.js";

export interface Answer {
  message: Message;
  result: ToolResult;
}

/** One block of a transcript: a message, with the results of its calls. */
export interface Entry {
  message: Message;
  /** By the position of the call among the message's parts. A call that has none is open. */
  answers: Map<number, Answer>;
  /** The positions of this message's results that are shown beside their calls. */
  paired: Set<number>;
}

/**
 * Pairs each result with the nearest earlier unanswered call of its id and, within a message, the first. A
 * message of nothing but such results gets no entry, unless it came late or has alternatives or sidechains.
 */
export function toEntries(chain: Message[], tree: MessageTree): Entry[] {
  const entries: Entry[] = [];
  const open = new Map<string, { entry: Entry; position: number }[]>();
  for (const message of chain) {
    const entry: Entry = { message, answers: new Map(), paired: new Set() };
    let late = false;
    for (const [position, { kind }] of message.parts.entries()) {
      if (kind.case === "toolCall") {
        open.set(kind.value.id, [...(open.get(kind.value.id) ?? []), { entry, position }]);
      } else if (kind.case === "toolResult") {
        const calls = open.get(kind.value.callId) ?? [];
        const nearest = calls.at(-1)?.entry;
        const [call] = calls.splice(
          calls.findIndex((each) => each.entry === nearest),
          1,
        );
        if (!call) continue;
        call.entry.answers.set(call.position, { message, result: kind.value });
        entry.paired.add(position);
        late ||= call.entry !== entries.at(-1);
      }
    }
    const absorbed =
      entry.paired.size > 0 &&
      entry.paired.size === message.parts.length &&
      !late &&
      (message.sidechain ||
        (tree.alternatives(message).length === 1 && tree.sidechainsUnder(message.id).length === 0));
    if (!absorbed) entries.push(entry);
  }
  return entries;
}

/** The position of the entry that shows a message, or -1. */
export function entryShowing(entries: Entry[], id: string): number {
  const own = entries.findIndex(({ message }) => message.id === id);
  if (own >= 0) return own;
  return entries.findIndex(({ answers }) => [...answers.values()].some(({ message }) => message.id === id));
}
