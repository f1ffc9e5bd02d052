import { type Part, Role } from "../../common/api.js";
import type { Input } from "../../formats/input.js";
import { isObject, type JsonObject } from "../../formats/json.js";
import { isCall, reasoningPart, resultPart } from "../../formats/parts.js";
import { chain } from "./assemble.js";
import { readCall, readContent, readOutput, textParts } from "./content.js";
import type { Notes } from "./notes.js";
import type { Node, Source } from "./source.js";
import { firstOf, idOf, omit, oneOf, pick, usageOf } from "./values.js";

// LangChain's messages, as written by `dumps` ({lc, id, kwargs}), by `messages_to_dict` ({type, data}) or by
// `model_dump` (flat): in a list, one a line, or in a LangGraph state.

const roles = {
  system: Role.SYSTEM,
  developer: Role.SYSTEM,
  human: Role.USER,
  user: Role.USER,
  ai: Role.ASSISTANT,
  assistant: Role.ASSISTANT,
  tool: Role.TOOL,
  function: Role.TOOL,
};

function isMessage(message: Input): boolean {
  if (message.has("lc")) return /Message(Chunk)?$/.test(message.get("id").items.at(-1)?.text ?? "");
  const typed = message.hasType(/^(human|ai|system|tool|function|chat|generic|\w+MessageChunk)$/i);
  return (
    typed && (message.get("data").has("content") || (message.has("content") && !message.has("role", "uuid")))
  );
}

const messagesIn = (state: Input) => firstOf(state, "messages", "values.messages", "kwargs.messages");

export const log: Source["log"] = {
  matches: isMessage,
  read: (messages, notes) => ({ nodes: chain(messages.map((message) => readMessage(message, notes))) }),
};

export const document: Source["document"] = {
  matches: (state) => messagesIn(state).items.slice(0, 1).some(isMessage),
  read: (state, notes) => ({
    conversation: {
      id: state.has("lc") ? "" : idOf(firstOf(state, "thread_id", "id")),
      userId: idOf(state.get("user_id")),
      title: state.get("title").text,
    },
    metadata: otherChannels(state),
    nodes: chain(
      messagesIn(state)
        .list()
        .map((message) => readMessage(message, notes)),
    ),
  }),
};

/** A snapshot of a graph has its state under `values`. */
function otherChannels(state: Input): JsonObject {
  const others = omit(state, "thread_id", "id", "user_id", "title", "messages", "kwargs");
  const values = state.get("values");
  return isObject(values.value) ? others.set("values", omit(values, "messages")) : others;
}

function readMessage(message: Input, notes: Notes): Node {
  const fields = message.has("kwargs", "data") ? firstOf(message, "kwargs", "data") : message;
  const className = message.has("lc") ? message.get("id").items.at(-1) : message.get("type");
  const kind = className?.text?.replace(/Message(Chunk)?$/, "").toLowerCase() ?? "";
  const id = idOf(fields.get("id"));
  // It is an instruction to LangGraph, and its id is that of another message.
  if (kind === "remove") return { id: "", parts: [] };
  const role = Object.hasOwn(roles, kind)
    ? roles[kind as keyof typeof roles]
    : oneOf(fields.get("role"), roles);
  const content = fields.get("content");
  const node = { id, role, metadata: pick(fields, "name", "artifact") };
  if (role === Role.TOOL) {
    const result = resultPart({
      callId: fields.get("tool_call_id").text,
      name: fields.get("name").text,
      isError: fields.get("status").text === "error",
      parts: readOutput(content, notes),
    });
    return { ...node, parts: [result] };
  }
  if (role !== Role.ASSISTANT) return { ...node, parts: readContent(content, notes) };

  const response = fields.get("response_metadata");
  return {
    ...node,
    parts: readReply(fields, notes),
    model: firstOf(response, "model_name", "model").text,
    finishReason: firstOf(response, "finish_reason", "stop_reason", "stopReason", "done_reason").text,
    usage: usageOf(
      firstOf(fields, "usage_metadata", "response_metadata.token_usage", "response_metadata.usage"),
    ),
  };
}

/** A call may stand in three places at once. `tool_calls` has it parsed; the others are the provider's copies. */
function readReply(fields: Input, notes: Notes): Part[] {
  const raw = fields.get("additional_kwargs");
  const content = readContent(fields.get("content"), notes);
  const invalid = fields.get("invalid_tool_calls").items.filter((call) => call.get("name").text);
  const candidates = [
    [...fields.get("tool_calls").items, ...invalid].map(readCall),
    content.filter(isCall),
    (raw.has("function_call") ? [raw.get("function_call")] : raw.get("tool_calls").items).map(readCall),
  ];
  const hasReasoning = content.some(({ kind }) => kind.case === "reasoning" && kind.value.text);
  const reasoning = !hasReasoning && raw.get("reasoning_content").text;
  return [
    ...(reasoning ? [reasoningPart(reasoning)] : []),
    ...(content.length > 0 ? content.filter((part) => !isCall(part)) : textParts(raw.get("refusal").text)),
    ...(candidates.find((calls) => calls.length > 0) ?? []),
  ];
}
