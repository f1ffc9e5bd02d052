import { create } from "@bufbuild/protobuf";
import { type Delta, type Part, PartSchema, ReasoningSchema } from "./api.js";

/**
 * Applies one delta to a live reply's parts. It changes the array, but never a part in it: the part is
 * replaced by a copy. The delta must fit, as every delta that the server has accepted does.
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
