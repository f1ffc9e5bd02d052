import { MessageStatus, Role } from "../../src/common/api.js";

const saying =
  (role) =>
  (text: string, more = {}) => ({
    role,
    parts: [{ kind: { case: "text", value: text } }],
    ...more,
  });

export const system = saying(Role.SYSTEM);
export const user = saying(Role.USER);
export const assistant = saying(Role.ASSISTANT);

export const part = (kind: string, value: unknown, more = {}) => ({ kind: { case: kind, value }, ...more });
export const callPart = (id: string, args = "{}") => part("toolCall", { id, name: "tool", arguments: args });
export const resultPart = (callId: string, text = "done") =>
  part("toolResult", { callId, parts: [part("text", text)] });

export const call = (id: string, more = {}) => ({ role: Role.ASSISTANT, parts: [callPart(id)], ...more });
export const result = (id: string, more = {}) => ({ role: Role.TOOL, parts: [resultPart(id)], ...more });
export const live = (id: string, more = {}) => ({
  id,
  role: Role.ASSISTANT,
  status: MessageStatus.STREAMING,
  ...more,
});

/** Alternating user and assistant messages, each with its text as its id. */
export const talk = (...ids: string[]) => ids.map((id, index) => (index % 2 ? assistant : user)(id, { id }));

export const delta = (kind: string, value: unknown, part = 0) => ({ part, change: { case: kind, value } });
export const words = (...texts: string[]) => texts.map((text) => delta("text", text));
export const change = (kind: string, value = {}) => ({ change: { case: kind, value } });

export const seconds = (count: number) => ({ seconds: BigInt(count) });
export const ms = (time) => Number(time.seconds) * 1000 + Math.floor(time.nanos / 1e6);

export const range = (length: number) => Array.from({ length }, (_, index) => index);
export const idsOf = (items) => items.map(({ id }) => id);
export const textOf = ({ parts }) =>
  parts.map(({ kind }) => (kind.case === "text" ? kind.value : "")).join("");
