// A transcript's user and assistant entries as typed messages, and back. Python's _entries.py is the same.
import type { SessionStoreEntry } from "@anthropic-ai/claude-agent-sdk";
import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import {
  Format,
  type Message,
  MessageSchema,
  type Part,
  PartSchema,
  Role,
  type Usage,
  UsageSchema,
} from "../../client/index.js";
import { asId } from "../ids.js";
import { argumentsOf, isObject, type JsonObject } from "../json.js";
import { parseMedia, sourceText } from "../media.js";
import { fillTemplate, templateOf } from "../templates.js";

export const FRAMEWORK = "claude-agent-sdk";

/** Stands for the content of a deleted message, because Anthropic refuses an empty one. */
const REMOVED = "[removed]";

const PLACE_FIELDS = [
  "type",
  "uuid",
  "parentUuid",
  "sessionId",
  "timestamp",
  "isSidechain",
  "agentId",
  "isMeta",
  "isCompactSummary",
  "cwd",
];

const isText = (value: unknown): value is string => typeof value === "string";

/** The fields that link an entry into its transcript, which must outlast a redaction. */
export const placeOf = (entry: SessionStoreEntry) =>
  Object.fromEntries(PLACE_FIELDS.map((field) => [field, entry[field]])) as SessionStoreEntry;

/** Undefined for an entry that is the SDK's own bookkeeping. */
export function messageOf(entry: SessionStoreEntry): Message | undefined {
  const { type: speaker, message: said } = entry;
  const id = asId(entry.uuid);
  if (!id || (speaker !== "user" && speaker !== "assistant") || !isObject(said)) return undefined;
  if (!isText(said.content) && !Array.isArray(said.content)) return undefined;
  const parts = partsOf(said.content, speaker);
  const onlyResults = parts.length > 0 && parts.every(({ kind }) => kind.case === "toolResult");
  const time = Date.parse(entry.timestamp ?? "");
  return create(MessageSchema, {
    id,
    parts,
    createTime: Number.isNaN(time) ? undefined : timestampFromMs(time),
    providerFields: { json: templateOf(parts, FRAMEWORK, entry) },
    ...(speaker === "user"
      ? { role: onlyResults ? Role.TOOL : Role.USER }
      : {
          role: Role.ASSISTANT,
          groupId: asId(said.id),
          model: asId(said.model),
          finishReason: asId(said.stop_reason),
        }),
  });
}

/** What a finished response spent. Each of its entries repeats that, and so does a fork's copy. */
export function usageOf(entry: SessionStoreEntry): Usage | undefined {
  const { message: said, forkedFrom, sessionId, requestSessionId = sessionId } = entry;
  if (forkedFrom || requestSessionId !== sessionId) return undefined;
  if (!isObject(said) || !isText(said.stop_reason) || !isObject(said.usage)) return undefined;
  const { usage } = said;
  const tokens = (name: string) => BigInt(Number(usage[name] ?? 0));
  const [cacheReadTokens, cacheWriteTokens] = [
    tokens("cache_read_input_tokens"),
    tokens("cache_creation_input_tokens"),
  ];
  return create(UsageSchema, {
    inputTokens: tokens("input_tokens") + cacheReadTokens + cacheWriteTokens,
    cacheReadTokens,
    cacheWriteTokens,
    outputTokens: tokens("output_tokens"),
  });
}

/** With no message, it has been erased. */
export function entryOf(
  place: SessionStoreEntry,
  message: Message = create(MessageSchema),
): SessionStoreEntry {
  const entry = fillTemplate(message, FRAMEWORK);
  if (entry) return entry as SessionStoreEntry;
  const blocks = message.parts.flatMap(blocksOf);
  const response = {
    type: "message",
    id: message.groupId || place.uuid,
    model: message.model,
    usage: { input_tokens: 0, output_tokens: 0 },
    stop_reason: message.finishReason || null,
  };
  const content = blocks.length > 0 ? blocks : [{ type: "text", text: REMOVED }];
  return { ...place, message: { role: place.type, content, ...(place.type === "assistant" && response) } };
}

function partsOf(content: unknown, speaker: string): Part[] {
  const blocks = isText(content) ? [{ type: "text", text: content }] : content;
  if (!Array.isArray(blocks)) return [];
  return blocks.map((block) =>
    create(
      PartSchema,
      (isObject(block) && typed(block, speaker)) || {
        kind: { case: "opaque", value: { format: Format.ANTHROPIC, json: JSON.stringify(block) } },
      },
    ),
  );
}

function typed(block: JsonObject, speaker: string): MessageInitShape<typeof PartSchema> | undefined {
  const { type, text, thinking, signature, id, name, input, tool_use_id: callId, source } = block;
  if (type === "text" && isText(text)) return { kind: { case: "text", value: text.toWellFormed() } };
  if (type === "thinking" && speaker === "assistant" && isText(thinking) && isText(signature)) {
    const value = { text: thinking.toWellFormed() };
    return { kind: { case: "reasoning", value }, signature, signatureFormat: Format.ANTHROPIC };
  }
  if (type === "tool_use" && speaker === "assistant" && isText(id) && isText(name) && id && name)
    return { kind: { case: "toolCall", value: { id, name, arguments: JSON.stringify(input) } } };
  if (type === "tool_result" && speaker === "user" && isText(callId) && callId) {
    const value = { callId, parts: partsOf(block.content, "tool"), isError: block.is_error === true };
    return { kind: { case: "toolResult", value } };
  }
  if ((type === "image" || type === "document") && isObject(source) && source.type === "base64") {
    const media = parseMedia(`data:${source.media_type};base64,${source.data}`);
    if (media.source.case === "data") return { kind: { case: "media", value: media } };
  }
  return undefined;
}

/** Nothing for a part that Anthropic would refuse. */
function blocksOf({ kind, signature }: Part): unknown[] {
  switch (kind.case) {
    case "text":
    case "json":
      return kind.value ? [{ type: "text", text: kind.value }] : [];
    case "reasoning":
      return signature ? [{ type: "thinking", thinking: kind.value.text, signature }] : [];
    case "toolCall":
      return [
        {
          type: "tool_use",
          id: kind.value.id,
          name: kind.value.name,
          input: argumentsOf(kind.value.arguments),
        },
      ];
    case "toolResult": {
      const { callId, parts, isError } = kind.value;
      const output = parts.flatMap(blocksOf);
      const content = output.length > 0 ? output : REMOVED;
      return [{ type: "tool_result", tool_use_id: callId, content, is_error: isError }];
    }
    case "media": {
      const { mediaType, source } = kind.value;
      if (source.case !== "data") return [];
      const type = mediaType.startsWith("image/") ? "image" : "document";
      return [{ type, source: { type: "base64", media_type: mediaType, data: sourceText(source) } }];
    }
    case "opaque":
      return kind.value.format === Format.ANTHROPIC ? [JSON.parse(kind.value.json)] : [];
    default:
      return [];
  }
}
