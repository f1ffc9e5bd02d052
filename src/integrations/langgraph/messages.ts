// LangChain's messages as typed messages, and back.
import { hash } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { base64Decode } from "@bufbuild/protobuf/wire";
import {
  AIMessage,
  AIMessageChunk,
  BaseMessage,
  HumanMessage,
  SystemMessage,
  ToolMessage,
} from "@langchain/core/messages";
import type { SerializerProtocol } from "@langchain/langgraph-checkpoint";
import {
  type Message,
  MessageSchema,
  type Part,
  type PartInit,
  ProviderFieldsSchema,
  Role,
  toolCallsOf,
} from "../../client/index.js";
import { base64Encode } from "../../common/base64.js";
import { asId } from "../ids.js";
import { argumentsOf, isObject, type JsonObject } from "../json.js";
import { parseMedia, sourceText } from "../media.js";
import { fillTemplate, templateOf } from "../templates.js";
import type { Identity } from "./known-messages.js";

const FRAMEWORK = "langchain";
const DEEPEST_JSON = 64;
const MEDIA_BLOCKS = ["image", "audio", "video", "file"];

const KINDS = [
  [Role.SYSTEM, SystemMessage],
  [Role.USER, HumanMessage],
  [Role.ASSISTANT, AIMessage],
  [Role.TOOL, ToolMessage],
] as const;
const CLASSES = new Map<Role, new (fields: never) => BaseMessage>(KINDS);
/** By name, since an application can have several copies of LangChain's classes. */
const ROLES = new Map(KINDS.map(([role, kind]) => [kind.lc_name(), role]));
/** A model's stream adds up to one, which an application's own reducer may leave in the state. */
const CHUNK = AIMessageChunk.lc_name();
ROLES.set(CHUNK, Role.ASSISTANT);

interface Template {
  fields: JsonObject;
  chunk?: true;
  /** The fields that JSON cannot hold: the serializer's type, and its bytes in base64. */
  serialized?: Record<string, [type: string, base64: string]>;
}

/** The rarer kinds of message stay in their channel's value. */
export const isStorable = (value: unknown): value is BaseMessage =>
  BaseMessage.isInstance(value) && ROLES.has(value[Symbol.toStringTag]);

/** Whether JSON gives the value back as it is, but for undefined properties. */
function isJson(value: unknown, depth = 0): boolean {
  if (typeof value !== "object")
    return ["string", "boolean"].includes(typeof value) || Number.isFinite(value);
  if (value === null) return true;
  if (depth === DEEPEST_JSON) return false;
  if (Array.isArray(value)) return value.every((item) => isJson(item, depth + 1));
  return (
    Object.getPrototypeOf(value) === Object.prototype &&
    Object.values(value).every((member) => member === undefined || isJson(member, depth + 1))
  );
}

async function templateFor(message: BaseMessage, serde: SerializerProtocol): Promise<Template> {
  const template: Template = { fields: {} };
  if (message[Symbol.toStringTag] === CHUNK) template.chunk = true;
  for (const name of Object.keys(message)) {
    const value: unknown = Reflect.get(message, name);
    if (value === undefined || name === "type" || name.startsWith("lc_")) continue;
    if (isJson(value)) template.fields[name] = value;
    else {
      const [type, bytes] = await serde.dumpsTyped(value);
      template.serialized = { ...template.serialized, [name]: [type, base64Encode(bytes)] };
    }
  }
  return template;
}

export async function identityOf(message: BaseMessage, serde: SerializerProtocol): Promise<Identity> {
  const json = JSON.stringify([message.type, await templateFor(message, serde)]);
  return { fingerprint: hash("sha256", json, "base64"), messageId: message.id ?? "" };
}

function mediaAt(url: string, otherwise: string): PartInit[] {
  const { prefix, source, mediaType } = parseMedia(url);
  const elsewhere = { source: { case: "url", value: url.toWellFormed() }, mediaType: otherwise } as const;
  return [{ kind: { case: "media", value: prefix ? { source, mediaType } : elsewhere } }];
}

/** Blocks of other kinds are only in the template. */
function partsOf(block: unknown): PartInit[] {
  if (typeof block === "string")
    return block ? [{ kind: { case: "text", value: block.toWellFormed() } }] : [];
  if (!isObject(block)) return [];
  const type = String(block.type);
  const content = block[type];
  if (type === "text" && typeof content === "string") return partsOf(content);
  if (["reasoning", "thinking"].includes(type) && typeof content === "string")
    return [{ kind: { case: "reasoning", value: { text: content.toWellFormed() } } }];
  if (type === "image_url") {
    const url = isObject(content) ? content.url : content;
    return typeof url === "string" ? mediaAt(url, "image/*") : [];
  }
  if (!MEDIA_BLOCKS.includes(type)) return [];
  const mediaType = String(block.mimeType ?? block.mime_type ?? (type === "file" ? "" : `${type}/*`));
  const data = block.data instanceof Uint8Array ? base64Encode(block.data) : block.data;
  if (typeof data === "string") return mediaAt(`data:${mediaType};base64,${data}`, mediaType);
  return typeof block.url === "string" ? mediaAt(block.url, mediaType) : [];
}

function contentOf(message: BaseMessage): PartInit[] {
  const content = [message.content].flat().flatMap(partsOf);
  if (AIMessage.isInstance(message)) {
    const calls = (message.tool_calls ?? []).filter(({ name }) => asId(name));
    return content.concat(
      calls.map(({ id = "", name, args }): PartInit => {
        const json = isJson(args) ? JSON.stringify(args) : "{}";
        return {
          kind: { case: "toolCall", value: { id: asId(id), idGenerated: !asId(id), name, arguments: json } },
        };
      }),
    );
  }
  if (!ToolMessage.isInstance(message)) return content;
  const parts = content.filter(({ kind }) => kind?.case !== "reasoning");
  const [callId, name] = [asId(message.tool_call_id ?? ""), asId(message.name ?? "")];
  const value = { callId, name, isError: message.status === "error", parts };
  return callId ? [{ kind: { case: "toolResult", value } }] : parts;
}

function describe({ response_metadata, usage_metadata: usage }: AIMessage) {
  const metadata: JsonObject = response_metadata;
  const count = (tokens = 0) => BigInt(Number.isSafeInteger(tokens) && tokens > 0 ? tokens : 0);
  return {
    model: asId(String(metadata.model_name ?? metadata.model ?? "")),
    finishReason: asId(String(metadata.finish_reason ?? metadata.stop_reason ?? "")),
    usage: usage && {
      inputTokens: count(usage.input_tokens),
      cacheReadTokens: count(usage.input_token_details?.cache_read),
      cacheWriteTokens: count(usage.input_token_details?.cache_creation),
      outputTokens: count(usage.output_tokens),
      reasoningTokens: count(usage.output_token_details?.reasoning),
    },
  };
}

export async function toStored(message: BaseMessage, serde: SerializerProtocol): Promise<Message> {
  const stored = create(MessageSchema, {
    role: ROLES.get(message[Symbol.toStringTag]),
    // Unlike the template, the group id outlasts an edit or a redaction.
    groupId: asId(message.id ?? ""),
    parts: contentOf(message),
    ...(AIMessage.isInstance(message) && describe(message)),
  });
  const json = templateOf(stored.parts, FRAMEWORK, await templateFor(message, serde));
  stored.providerFields = create(ProviderFieldsSchema, { json });
  return stored;
}

function blocksOf({ kind }: Part): JsonObject[] {
  if (kind.case === "text" || kind.case === "json") return [{ type: "text", text: kind.value }];
  if (kind.case !== "media") return [];
  const { mediaType, source } = kind.value;
  const type = MEDIA_BLOCKS.find((family) => mediaType.startsWith(`${family}/`)) ?? "file";
  if (source.case === "data") return [{ type, mimeType: mediaType, data: sourceText(source) }];
  return source.case === "url" ? [{ type, url: source.value }] : [];
}

/** A message that was edited or redacted, from its parts alone. */
function fieldsOf(stored: Message): JsonObject {
  const [result] = stored.parts.flatMap(({ kind }) => (kind.case === "toolResult" ? [kind.value] : []));
  const blocks = (result ?? stored).parts.flatMap(blocksOf);
  const content = blocks.every(({ type }) => type === "text")
    ? blocks.map(({ text }) => text).join("")
    : blocks;
  const fields = { id: stored.groupId || undefined, content };
  if (stored.role === Role.TOOL) {
    const status = result?.isError ? "error" : "success";
    return { ...fields, tool_call_id: result?.callId ?? "", name: result?.name || undefined, status };
  }
  const calls = toolCallsOf(stored).map((call) => ({
    id: call.id,
    name: call.name,
    args: argumentsOf(call.arguments),
  }));
  return calls.length > 0 ? { ...fields, tool_calls: calls } : fields;
}

export async function fromStored(stored: Message, serde: SerializerProtocol): Promise<BaseMessage> {
  const template = fillTemplate(stored, FRAMEWORK) as Template | undefined;
  const fields = template?.fields ?? fieldsOf(stored);
  for (const [name, [type, base64]] of Object.entries(template?.serialized ?? {}))
    fields[name] = await serde.loadsTyped(type, base64Decode(base64));
  const kind = template?.chunk ? AIMessageChunk : (CLASSES.get(stored.role) ?? HumanMessage);
  return new kind(fields as never);
}
