import { type Message, type Note, NoteKind, type Part } from "../../common/api.js";
import { quote } from "../../domain/errors.js";
import { jsonOf } from "../block-writer.js";
import type { HostedToolBlock, Rules } from "../dialect.js";
import { Input } from "../input.js";
import { note } from "../notes.js";
import type { SizedBlock } from "./blocks.js";
import { wasStopped, withoutTrailingReasoning } from "./repair.js";

// A provider's built-in tools are stored as opaque blocks, yet it refuses a call of one without its result,
// and a result without its call. Only the provider can write such a result, so an unpaired block is dropped.

export function unpairedHostedBlocks(
  rules: Rules,
  blocks: readonly SizedBlock[],
  keepOpen: boolean,
): Map<Part, HostedToolBlock> {
  const unpaired = new Map<Part, HostedToolBlock>();
  if (!rules.hostedToolOf) return unpaired;
  const open = new Map<string, Part>();
  const newestTurn = blocks.findLastIndex(({ kind }) => kind === "opener");
  const newest = blocks.findLastIndex(({ kind }) => kind !== "system");
  for (const [index, { messages, answers }] of blocks.entries()) {
    for (const message of messages) {
      for (const part of message.parts) {
        const hosted = part.kind.case === "opaque" && rules.hostedToolOf(new Input(jsonOf(part), ""));
        if (!hosted || answers.has(part)) continue;
        const call = open.get(hosted.id);
        if (hosted.isResult) {
          if (call) unpaired.delete(call);
          else unpaired.set(part, hosted);
          open.delete(hosted.id);
          continue;
        }
        open.set(hosted.id, part);
        const awaited = hosted.resumes ? index > newestTurn : keepOpen && index === newest;
        if (!awaited || wasStopped(message)) unpaired.set(part, hosted);
      }
    }
  }
  return unpaired;
}

export function withoutHostedBlocks(
  messages: Message[],
  unpaired: Map<Part, HostedToolBlock>,
  notes: Note[],
): Message[] {
  return messages.flatMap((message) => {
    const parts = message.parts.filter((part) => {
      const hosted = unpaired.get(part);
      if (!hosted) return true;
      const text = `Half of the built-in tool call ${quote(hosted.id)} was left out, because the other is missing.`;
      notes.push(note(NoteKind.OPAQUE_LEFT_OUT, text, message.id, hosted.id));
      return false;
    });
    if (parts.length === message.parts.length) return message;
    return parts.length > 0 ? withoutTrailingReasoning([{ ...message, parts }], notes) : [];
  });
}
