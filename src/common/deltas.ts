import { create } from "@bufbuild/protobuf";
import { type Delta, type Message, type Part, PartSchema, ReasoningSchema, type ReplyDeltas } from "./api.js";

/**
 * Applies one delta to a live reply's parts. It mutates the array, but replaces the part with a copy. The
 * delta must be valid for those parts, as every delta that the server accepted is.
 */
export function applyDelta(parts: Part[], delta: Delta): void {
  const { change } = delta;
  const part = parts[delta.part] ?? create(PartSchema);
  const { kind } = part;
  switch (change.case) {
    case "wholePart":
      parts[delta.part] = change.value;
      return;
    case "signature":
      parts[delta.part] = { ...part, signature: part.signature + change.value };
      return;
    case "text": {
      const value = (kind.case === "text" ? kind.value : "") + change.value;
      parts[delta.part] = { ...part, kind: { case: "text", value } };
      return;
    }
    case "reasoning": {
      const before = kind.case === "reasoning" ? kind.value : create(ReasoningSchema);
      const value = { ...before, text: before.text + change.value };
      parts[delta.part] = { ...part, kind: { case: "reasoning", value } };
      return;
    }
    case "arguments":
      if (kind.case === "toolCall") {
        const value = { ...kind.value, arguments: kind.value.arguments + change.value };
        parts[delta.part] = { ...part, kind: { case: "toolCall", value } };
      }
  }
}

/** A live reply with those of a frame's deltas that it lacks. Undefined if some are missing in between. */
export function withDeltas(held: Message, { index, deltas }: ReplyDeltas): Message | undefined {
  if (index > held.nextDeltaIndex) return undefined;
  const fresh = deltas.slice(held.nextDeltaIndex - index);
  if (fresh.length === 0) return held;
  const parts = [...held.parts];
  for (const delta of fresh) applyDelta(parts, delta);
  return { ...held, parts, nextDeltaIndex: index + deltas.length };
}
