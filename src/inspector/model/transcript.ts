import type { Message, Part, ToolResult } from "../../client/index.js";
import { pairCalls } from "../../common/tool-pairs.js";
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
 * Shows each result beside its call. A message of nothing but such results gets no entry, unless it came
 * late or has alternatives or sidechains. A running call may have many results, so those stay where they came.
 */
export function toEntries(chain: Message[], tree: MessageTree): Entry[] {
  const entries: Entry[] = [];
  const pairs = pairCalls(chain);
  const places = new Map<Part | undefined, { entry: Entry; position: number }>();
  for (const message of chain) {
    const entry: Entry = { message, answers: new Map(), paired: new Set() };
    let late = false;
    for (const [position, part] of message.parts.entries()) {
      const { kind } = part;
      if (kind.case === "toolCall") {
        places.set(part, { entry, position });
      } else if (kind.case === "toolResult" && !kind.value.running) {
        const call = places.get(pairs.get(part));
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
