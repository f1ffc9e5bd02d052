import { Format, type Media, type Message, type Note, NoteKind, type Part, Role } from "../../common/api.js";
import {
  contentMessage,
  keepExtraFields,
  listMark,
  readCall,
  readContent,
  typedOrOpaque,
} from "../block-reader.js";
import { type BlockWriter, jsonOf, Mark } from "../block-writer.js";
import { asBlocks, writeCacheControl } from "../cache-marks.js";
import type { Dialect, HostedToolBlock, ProviderResponse } from "../dialect.js";
import { Input } from "../input.js";
import { type Json, type JsonObject, object, objectsIn } from "../json.js";
import {
  ANY_IMAGE,
  base64Of,
  bufferOf,
  fromBase64,
  fromFileId,
  isCommonImage,
  isFileOf,
  isPortable,
  isRefusedData,
  isTextFile,
  mediaPart,
  PDF,
  typeOf,
} from "../media.js";
import { ANTHROPIC_MEDIA } from "../media-rules.js";
import { note } from "../notes.js";
import type { Steps } from "../pace.js";
import {
  isCall,
  type Place,
  placeOf,
  readable,
  reasoningPart,
  resultPart,
  signed,
  textPart,
} from "../parts.js";
import { FormatFields } from "../provider-fields.js";
import { readDefinition, type ToolFormat } from "../tool-definitions.js";
import { billedUsage } from "./anthropic-usage.js";

const own = new FormatFields(Format.ANTHROPIC);

const ROLES = { user: Role.USER, assistant: Role.ASSISTANT, system: Role.SYSTEM };

/** Marks thinking that came without a signature. */
const UNSIGNED = "unsigned";
/** Marks a source that was base64, whatever its type. */
const BASE64 = "base64";

function readResponse(body: Input): ProviderResponse | undefined {
  if (body.get("type").text !== "message" && !body.get("stop_reason").present) return undefined;
  return {
    messages: [readMessage(body.role(ROLES), body.get("content"))],
    id: body.get("id"),
    model: body.get("model"),
    finishReason: body.get("stop_reason"),
    rawUsage: body.get("usage"),
    usage: billedUsage(body),
  };
}

function readSystem(prompt: Input): Message | undefined {
  const message = readMessage(Role.SYSTEM, prompt);
  return message.parts.length > 0 && prompt.text !== "" ? message : undefined;
}

function readEntry(entry: Input): Message[] {
  const role = entry.role(ROLES);
  const content = entry.get("content");
  if (!content.present) content.expected("a string or a list of blocks");
  const message = own.mark(readMessage(role, content), role === Role.SYSTEM && Mark.inline);
  return [keepExtraFields(anthropic, message, entry, writeMessage)];
}

function readMessage(role: Role, content: Input): Message {
  return contentMessage(anthropic, role, readBlocks(content, placeOf(role)), content);
}

function readBlocks(content: Input, place: Place): Part[] {
  return readContent(content, (block) =>
    typedOrOpaque(anthropic, block, place, typedBlock(block), writeBlock),
  );
}

function typedBlock(block: Input): Part | undefined {
  switch (block.get("type").text) {
    case "text":
      return textPart(block.get("text").string());
    case "thinking": {
      const signature = block.get("signature").text;
      const part = signed(reasoningPart(block.get("thinking").string()), signature, own.format);
      return own.mark(part, !signature && UNSIGNED);
    }
    case "redacted_thinking":
      return signed(reasoningPart("", true), block.get("data").nonEmpty(), own.format);
    case "tool_use":
      return readCall(block, "id", "name");
    case "tool_result": {
      const content = block.get("content");
      const callId = block.get("tool_use_id").nonEmpty();
      const status = block.get("status").text;
      const isError = block.get("is_error").value === true || status === "failed";
      return own.mark(
        resultPart({ callId, isError, running: status === "running", parts: readBlocks(content, "result") }),
        listMark(content),
      );
    }
    case "image":
      return readMedia(block.get("source"), Mark.image);
    case "document":
      return readMedia(block.get("source"), Mark.file);
    default:
      return undefined;
  }
}

function readMedia(source: Input, mark: string): Part | undefined {
  const type = source.get("type").text;
  const data = source.get("data").text;
  const url = source.get("url").text;
  let from: Media["source"] | undefined;
  if (type === BASE64) from = fromBase64(data);
  else if (type === "file") from = fromFileId(source.get("file_id").text);
  else if (type === "url" && url) from = { case: "url", value: url };
  else if (type === "text" && data) from = { case: "data", value: new TextEncoder().encode(data) };
  const implied =
    type === "text" ? "text/plain" : mark === Mark.image ? ANY_IMAGE : type === "url" ? PDF : "";
  return (
    from &&
    own.mark(mediaPart(from, source.get("media_type").text ?? implied), mark, type === BASE64 && BASE64)
  );
}

function accepts(part: Part, place: Place, strict: boolean): boolean {
  const { kind } = part;
  if (kind.case === "text") return !strict || kind.value.trim() !== "";
  if (kind.case === "reasoning")
    return part.signatureFormat === own.format || (!strict && own.has(part, UNSIGNED));
  if (strict && kind.case === "opaque" && place !== "assistant")
    return !isRefusedData(new Input(jsonOf(part), "").get("source").get("data").text);
  if (kind.case !== "media") return true;
  if (place !== "user" && place !== "result") return false;
  const media = kind.value;
  if (isFileOf(part, [own.format]) || (!strict && (own.has(part, Mark.image) || own.has(part, Mark.file))))
    return true;
  return isPortable(media) && (isCommonImage(media) || typeOf(media) === PDF || isTextFile(media));
}

/** Only newer models take a system message in `messages`, so one stays there only if it came that way. */
function joinsSystemPrompt(message: Message): boolean {
  return !own.has(message, Mark.inline);
}

/** An opaque block, parsed only if it may be of this type. */
function blockOfType(part: Part, type: string): Input | undefined {
  const { kind } = part;
  if (kind.case !== "opaque" || kind.value.format !== own.format || !kind.value.json.includes(`"${type}"`))
    return undefined;
  const block = new Input(jsonOf(part), "");
  return block.get("type").text === type ? block : undefined;
}

/** One without content is a compaction that failed, which the API passes over. */
function isCompaction(part: Part): boolean {
  return blockOfType(part, "compaction")?.has("content") ?? false;
}

function isSignedCompaction(part: Part): boolean {
  return isCompaction(part) && new Input(jsonOf(part), "").has("signature");
}

/** When another model took over a reply, the API does not take back the first one's thinking and calls. */
function prepare(reply: Message, notes: Note[]): Message {
  const handover = reply.parts.findLastIndex((part) => blockOfType(part, "fallback"));
  const declined = (part: Part) =>
    isCall(part) || part.kind.case === "reasoning" || blockOfType(part, "connector_text");
  const parts = reply.parts.filter((part, index) => index >= handover || !declined(part));
  if (parts.length === reply.parts.length) return reply;
  notes.push(
    note(
      NoteKind.DECLINED_OUTPUT_LEFT_OUT,
      "The thinking and calls of a model that declined were left out.",
      reply.id,
    ),
  );
  return { ...reply, parts };
}

function hostedToolOf(block: Input): HostedToolBlock | undefined {
  const type = block.get("type").text ?? "";
  const isResult = type.endsWith("_tool_result");
  const id = block.get(isResult ? "tool_use_id" : "id").text;
  return id && (isResult || type.endsWith("_tool_use")) ? { id, isResult, resumes: true } : undefined;
}

function* write(messages: readonly Message[], out: BlockWriter): Steps<JsonObject> {
  const prompts: Message[] = [];
  const entries: JsonObject[] = [];
  for (const message of out.each(messages)) {
    yield;
    const misplaced = out.strict && (entries.at(-1)?.get("role") ?? "assistant") === "assistant";
    if (message.role !== Role.SYSTEM || !(joinsSystemPrompt(message) || misplaced)) {
      entries.push(writeMessage(message, out));
      continue;
    }
    if (entries.length > 0)
      out.note(NoteKind.CONTENT_MOVED, "A later system message joined the system prompt.");
    const parts = message.parts.filter((part) => joinsSystemPrompt(message) || readable(part) !== undefined);
    if (parts.length < message.parts.length)
      out.note(NoteKind.OPAQUE_LEFT_OUT, "The system prompt takes only text.");
    if (parts.length > 0) prompts.push({ ...message, parts });
  }
  const promptParts = prompts.flatMap(({ parts }) => parts);
  let system = prompts[0] && out.content(prompts[0], promptParts, (part) => writeBlock(part, out));
  if (out.strict) {
    trimPrefill(entries.at(-1), out);
    if (system && out.options.cacheBreakpoints) system = asBlocks(system);
    writeCacheControl(objectsIn(system), entries, out);
  }
  return object({ system, messages: entries });
}

export function trimPrefill(last: JsonObject | undefined, out: BlockWriter): void {
  if (last?.get("role") !== "assistant") return;
  const block = objectsIn(last.get("content")).at(-1);
  const [holder, key] = block ? [block, "text"] : [last, "content"];
  const text = holder.get(key);
  if (typeof text !== "string" || text === text.trimEnd()) return;
  holder.set(key, text.trimEnd());
  out.note(NoteKind.EMPTY_LEFT_OUT, "A last assistant message may not end in white space.");
}

function writeMessage(message: Message, out: BlockWriter): JsonObject {
  const content = out.content(message, message.parts, (part) => writeBlock(part, out));
  return out.block(message, { role: placeOf(message.role), content });
}

function writeBlock(part: Part, out: BlockWriter): Json {
  const { kind } = part;
  switch (kind.case) {
    case "reasoning":
      return kind.value.redacted
        ? out.block(part, { type: "redacted_thinking", data: part.signature })
        : out.block(part, { type: "thinking", thinking: kind.value.text, signature: part.signature });
    case "toolCall": {
      const input = out.input(kind.value);
      return out.block(part, { type: "tool_use", id: kind.value.id, name: kind.value.name, input });
    }
    case "toolResult": {
      const { callId, parts, isError, running } = kind.value;
      const content =
        parts.length > 0 ? out.content(part, parts, (inner) => writeBlock(inner, out)) : undefined;
      const block = out.block(part, {
        type: "tool_result",
        tool_use_id: callId,
        content,
        is_error: isError || undefined,
        status: running ? "running" : undefined,
      });
      // The API refuses the two together.
      if (out.strict && block.get("status") && block.delete("is_error") && isError)
        block.set("status", "failed");
      return block;
    }
    case "media": {
      const image = out.asImage(part, kind.value);
      return out.block(part, {
        type: image ? "image" : "document",
        source: writeSource(part, kind.value, out),
      });
    }
    case "opaque":
      return out.opaque(part);
    default:
      return withoutShiftedCitations(out.block(part, { type: "text", text: readable(part) }), out);
  }
}

/** Some citations name their source by its place in the request, which a cut changes. */
function withoutShiftedCitations(block: JsonObject, out: BlockWriter): JsonObject {
  const citations = out.options.gap ? objectsIn(block.get("citations")) : [];
  const kept = citations.filter((cited) => !cited.has("document_index") && !cited.has("search_result_index"));
  if (kept.length === citations.length) return block;
  out.note(NoteKind.FIELD_LEFT_OUT, "A citation's document may have been cut.");
  if (kept.length === 0) block.delete("citations");
  else block.set("citations", kept);
  return block;
}

function writeSource(part: Part, media: Media, out: BlockWriter): JsonObject {
  if (media.source.case === "url") return object({ type: "url", url: media.source.value });
  if (media.source.case === "fileId") return object({ type: "file", file_id: media.source.value });
  if (!isTextFile(media) || (!out.strict && own.has(part, BASE64))) {
    return object({ type: BASE64, media_type: typeOf(media), data: base64Of(media) });
  }
  return object({ type: "text", media_type: "text/plain", data: bufferOf(media.source.value).toString() });
}

const tools: ToolFormat = {
  read: (fields) =>
    [...fields.get("tools").items, ...fields.get("mcp_servers").items].map((tool) =>
      tool.has("input_schema") ? readDefinition(tool, tool.get("input_schema").value) : undefined,
    ),
  write: (list) =>
    object({
      tools: list.map(({ name, description, schema }) => object({ name, description, input_schema: schema })),
    }),
};

export const anthropic: Dialect = {
  own,
  listKey: "messages",
  systemKeys: ["system"],
  signers: [Format.ANTHROPIC],
  requiredKeys: ["input", "content"],
  unsendableKeys: [
    "id",
    "type",
    "model",
    "usage",
    "stop_reason",
    "stop_sequence",
    "stop_details",
    "container",
    "context_management",
    "parsed_output",
  ],
  notNull: { key: "caller", inTypes: /tool_(use|result)$/ },
  joins: ["calls", "results"],
  rules: {
    callId: /^[\w-]+$/,
    toolName: /^[\w-]{1,128}$/,
    userFirstAndLast: true,
    keepsResultOrder: true,
    textOnlyErrors: true,
    hostedToolOf,
    joinsSystemPrompt,
    hasImageBlocks: true,
    takesRunningResults: true,
    isCompaction,
    isSignedCompaction,
    toolFields: ["tools", "mcp_servers"],
    media: ANTHROPIC_MEDIA,
  },
  tools,
  recognizes: {
    body: (body) => body.has("stop_reason", "anthropic_version"),
    block: (block) =>
      block.hasType(/^(\w*tool_(use|result)|\w*thinking|document|search_result|container_upload)$/) ||
      block.has("source", "citations"),
  },
  readResponse,
  readSystem,
  readEntry,
  prepare,
  accepts,
  write,
};
