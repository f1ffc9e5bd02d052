import { type Message, type Note, NoteKind, type ToolCall } from "../../common/api.js";
import { quote } from "../../domain/errors.js";
import { jsonOf } from "../block-writer.js";
import type { Dialect, Rules } from "../dialect.js";
import { digest } from "../digest.js";
import { isObject, type Json } from "../json.js";
import { note } from "../notes.js";
import type { Steps } from "../pace.js";
import {
  type CallPart,
  changeCall,
  changeResult,
  holdsCalls,
  isCall,
  isResult,
  opaquePart,
} from "../parts.js";
import { answered } from "./repair.js";

/** Fits the shortest limit on a call id, with a suffix. */
const ID_STEM_LENGTH = 30;
/** For Mistral, which takes no other length. */
const SHORT_ID_LENGTH = 9;

/**
 * Makes call ids and tool names ones that the provider takes. A new id derives from the call's place in its
 * message, so it is the same in every window.
 */
export function* repairCalls(
  { rules }: Dialect,
  messages: readonly Message[],
  notes: Note[],
): Steps<Message[]> {
  const used = new Set<string>();
  const rewritten = new Map<ToolCall | undefined, ToolCall>();

  const repairCall = (call: CallPart, message: Message, index: number): CallPart => {
    const stored = call.kind.value;
    let { id } = stored;
    for (let attempt = 0; !id || used.has(id) || rules.callId?.test(id) === false; attempt++) {
      const seed = JSON.stringify([stored.id, message.id, index, attempt]);
      id = `${plain(stored.id || "call", ID_STEM_LENGTH)}_${digest(seed, 8)}`;
      if (rules.callId?.test(id) === false) id = digest(seed, SHORT_ID_LENGTH);
    }
    used.add(id);
    const name = validToolName(rules, stored.name);
    if (id === stored.id && name === stored.name) return call;
    const text = `The call ${quote(stored.id)} to ${quote(stored.name)} is sent as ${quote(id)} to ${quote(name)}.`;
    notes.push(note(NoteKind.CALL_REWRITTEN, text, message.id, stored.id));
    const changed = changeCall(call, { id, name });
    rewritten.set(stored, changed.kind.value);
    return changed;
  };

  const repairMessage = (message: Message): Message => {
    const ids = new Map<Json | undefined, string>();
    const parts = message.parts.map((part, index) => {
      if (isCall(part)) {
        const call = repairCall(part, message, index);
        ids.set(part.kind.value.id, call.kind.value.id);
        return call;
      }
      if (part.kind.case === "opaque" && rules.callKey) {
        const block = jsonOf(part);
        const id = isObject(block) && ids.get(block.get(rules.callKey));
        return id ? opaquePart(part.kind.value.format, block.set(rules.callKey, id)) : part;
      }
      if (!isResult(part)) return part;
      const call = rewritten.get(answered.get(part.kind.value));
      return call ? changeResult(part, { callId: call.id, name: call.name }) : part;
    });
    if (parts.every((part, index) => part === message.parts[index])) return message;
    const renamed = [...ids].some(([before, after]) => before !== after) && rules.withCallIds?.(message, ids);
    return { ...(renamed || message), parts };
  };

  const repaired: Message[] = [];
  for (const message of messages) {
    if (rules.idsMayRepeat && message.parts.some(isResult)) used.clear();
    repaired.push(rewritten.size > 0 || holdsCalls(message) ? repairMessage(message) : message);
    yield;
  }
  return repaired;
}

export function validToolName({ toolName }: Rules, name: string): string {
  if (!toolName || toolName.test(name)) return name;
  const valid = plain(name, 64);
  // Gemini takes no digit or hyphen first.
  return toolName.test(valid) ? valid : `_${valid}`;
}

function plain(text: string, length: number): string {
  return text.slice(0, length).replace(/[^\w-]/g, "_");
}
