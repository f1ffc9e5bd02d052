import {
  type AppendResponse,
  ErrorReason,
  hasReason,
  type Message,
  type Turnstore,
} from "../client/index.js";

type Request = Parameters<Turnstore["append"]>[0] & { messages: Message[] };

/** Frameworks allow a tool result that answers no open call. Its output is stored as plain parts. */
export async function appendWithOrphans(client: Turnstore, request: Request): Promise<AppendResponse> {
  for (;;) {
    try {
      return await client.append(request);
    } catch (error) {
      if (!hasReason(error, ErrorReason.ORPHAN_TOOL_RESULT)) throw error;
      const [, message, part] = /^messages\[(\d+)\]\.parts\[(\d+)\]/.exec(error.detail.field) ?? [];
      const parts = request.messages[Number(message)]?.parts ?? [];
      const kind = parts[Number(part)]?.kind;
      if (kind?.case !== "toolResult") throw error;
      parts.splice(Number(part), 1, ...kind.value.parts);
    }
  }
}
