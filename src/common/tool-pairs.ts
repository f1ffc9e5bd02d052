import { Format, type Message, type Part, type ToolCall, type ToolResult } from "./api.js";

export type CallPart = Part & { kind: { case: "toolCall"; value: ToolCall } };
export type ResultPart = Part & { kind: { case: "toolResult"; value: ToolResult } };

export const OPENAI_FORMATS = [Format.OPENAI_CHAT, Format.OPENAI_RESPONSES];
const ANSWERABLE = ["tool_search_call", "function_call", "custom_tool_call", "function", "custom"];

export const isCall = (part: Part): part is CallPart => part.kind.case === "toolCall";
export const isResult = (part: Part): part is ResultPart => part.kind.case === "toolResult";

/**
 * Maps each tool result in a chain to its call: the nearest earlier unanswered call with its id and, within
 * a message, the first. A result with no id answers the oldest unanswered call to its tool. A running result
 * leaves its call open. A result that answers no call is not in the map.
 */
export function pairCalls(messages: readonly Message[]): Map<Part, CallPart> {
  const pairs = new Map<Part, CallPart>();
  const answered = new Set<CallPart>();
  // Every call is in both maps, so one that was answered through the other map has to be skipped.
  const byId = new Map<string, CallPart[]>();
  const byName = new Map<string, CallPart[]>();
  const callsUnder = (index: Map<string, CallPart[]>, key: string): CallPart[] => {
    const calls = index.get(key) ?? [];
    index.set(key, calls);
    return calls;
  };
  for (const { parts } of messages) {
    const calls = parts.filter(isCall);
    for (const call of calls) callsUnder(byName, call.kind.value.name).push(call);
    for (const call of calls.reverse()) callsUnder(byId, call.kind.value.id).push(call);
    for (const result of parts.filter(isResult)) {
      const { callId, name, running } = result.kind.value;
      const next = () => (callId ? byId.get(callId)?.pop() : byName.get(name)?.shift());
      let call = next();
      while (call && answered.has(call)) call = next();
      if (!call) continue;
      pairs.set(result, call);
      if (!running) answered.add(call);
      else if (callId) byId.get(callId)?.push(call);
      else byName.get(name)?.unshift(call);
    }
  }
  return pairs;
}

/**
 * The id of a call that is stored as an opaque block, and that an ordinary result may answer all the same:
 * OpenAI's tool search that the client runs, or a call that came without a name.
 */
export function opaqueCallId({ kind }: Part): string | undefined {
  if (kind.case !== "opaque" || !OPENAI_FORMATS.includes(kind.value.format)) return undefined;
  const { type = "function", id, call_id: callId = id } = JSON.parse(kind.value.json) ?? {};
  return typeof callId === "string" && ANSWERABLE.includes(type) ? callId : undefined;
}
