import type { Message, ToolCall, ToolResult } from "../../common/api.js";

/** A chain without the tool results that answer no call, and without the messages that held nothing else. */
export function dropOrphanedResults(chain: Message[], notes: string[]): Message[] {
  const open: ToolCall[] = [];
  const answers = (result: ToolResult): boolean => {
    const index = result.callId
      ? open.findLastIndex((call) => call.id === result.callId)
      : open.findIndex((call) => call.name === result.name);
    if (index >= 0) open.splice(index, 1);
    return index >= 0;
  };
  return chain.flatMap((message) => {
    const parts = message.parts.filter(({ kind }) => {
      if (kind.case === "toolCall") open.push(kind.value);
      if (kind.case !== "toolResult" || answers(kind.value)) return true;
      notes.push(
        `dropped the result for ${JSON.stringify(kind.value.callId || kind.value.name)}, which answers no call`,
      );
      return false;
    });
    return parts.length === 0 && message.parts.length > 0 ? [] : { ...message, parts };
  });
}
