import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { type Message, MessageSchema, type Part, PartSchema, Role, type ToolCall } from "../common/api.js";
import { checked } from "./check.js";
import { jsonText } from "./json.js";

export type MessageInit = MessageInitShape<typeof MessageSchema>;
export type PartInit = MessageInitShape<typeof PartSchema>;

/** A message's content: a string stands for a text part. */
export type Content = string | PartInit | readonly (string | PartInit)[];

/** A message's other fields, such as `id`, `parentId`, `model` and `usage`. */
export type MessageFields = Omit<Exclude<MessageInit, Message>, "role" | "parts">;

function message(role: Role, content: Content, fields: MessageFields | undefined): Message {
  const parts = [content]
    .flat()
    .map((part): PartInit => (typeof part === "string" ? { kind: { case: "text", value: part } } : part));
  return checked(MessageSchema, { ...fields, role, parts }, "message");
}

export function systemMessage(content: Content, fields?: MessageFields): Message {
  return message(Role.SYSTEM, content, fields);
}

export function userMessage(content: Content, fields?: MessageFields): Message {
  return message(Role.USER, content, fields);
}

export function assistantMessage(content: Content, fields?: MessageFields): Message {
  return message(Role.ASSISTANT, content, fields);
}

/** A part for `assistantMessage`. A string of arguments is kept as it is; any other value becomes JSON. */
export function toolCall(id: string, name: string, args: unknown = {}): Part {
  const text = typeof args === "string" ? args : jsonText(args, "arguments");
  return create(PartSchema, { kind: { case: "toolCall", value: { id, name, arguments: text } } });
}

/** A string as text, any other value as JSON. */
export function toolOutput(output: unknown): { case: "text" | "json"; value: string } {
  return typeof output === "string"
    ? { case: "text", value: output }
    : { case: "json", value: jsonText(output, "output") };
}

/** A tool message that answers a call. A string is stored as text, any other value as JSON. */
export function toolResult(
  callId: string,
  output: unknown,
  { isError, ...fields }: MessageFields & { isError?: boolean } = {},
): Message {
  const value = { callId, isError, parts: [{ kind: toolOutput(output) }] };
  return message(Role.TOOL, { kind: { case: "toolResult", value } }, fields);
}

/** One message or several. A string stands for one message of text. */
export type Messages = string | MessageInit | readonly MessageInit[];

export function messageList(messages: Messages, role: Role, name: string): Message[] {
  if (typeof messages === "string") return [message(role, messages, undefined)];
  if (!Array.isArray(messages)) return [checked(MessageSchema, messages as MessageInit, name)];
  return messages.map((init, index) => checked(MessageSchema, init, `${name}[${index}]`));
}

export { textOf } from "../common/turns.js";

/** A message's whole tool calls. */
export function toolCallsOf({ parts }: { parts: readonly Part[] }): ToolCall[] {
  return parts.flatMap(({ kind }) => (kind.case === "toolCall" ? [kind.value] : []));
}
