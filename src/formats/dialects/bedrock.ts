import { Format, type Message, NoteKind, type Part, Role } from "../../common/api.js";
import { keepExtraFields, readCall, readContent, typedOrOpaque } from "../block-reader.js";
import { type BlockWriter, jsonOf, Mark } from "../block-writer.js";
import { type CacheMark, limitCacheMarks, messagesToMark } from "../cache-marks.js";
import type { Dialect, HostedToolBlock, ProviderResponse } from "../dialect.js";
import { Input } from "../input.js";
import { isObject, type Json, type JsonObject, object, objectsIn } from "../json.js";
import { isRefusedData } from "../media.js";
import { BEDROCK_MEDIA } from "../media-rules.js";
import type { Steps } from "../pace.js";
import {
  jsonPart,
  newMessage,
  type Place,
  placeOf,
  readable,
  reasoningPart,
  resultPart,
  signed,
  textPart,
} from "../parts.js";
import { FormatFields } from "../provider-fields.js";
import { readDefinition, type ToolDefinition, type ToolFormat } from "../tool-definitions.js";
import { trimPrefill } from "./anthropic.js";
import { base64In, documentName, mediaKindOf, mediaMembers, readMedia } from "./bedrock-media.js";

// Amazon Bedrock's Converse API, in the JSON of its HTTP API. A block has no type: its one key says what it is.

const own = new FormatFields(Format.BEDROCK);

const ROLES = { user: Role.USER, assistant: Role.ASSISTANT, system: Role.SYSTEM };
const CACHE_POINT = "cachePoint";
const SERVER_TOOL = "server_tool_use";
/** Signed reasoning is Claude's, and Anthropic's own API takes the same signatures. */
const SIGNER = Format.ANTHROPIC;
/** How Claude's redacted thinking looks once Bedrock's own base64 is taken off. */
const CLAUDE_DATA = /^[A-Za-z\d+/]+=*$/;

const PLACEHOLDER_TOOL: ToolDefinition = {
  name: "no_tools",
  description: "No tool is available in this request. Never call this.",
  schema: object({ type: "object", properties: new Map() }),
};

/** Marks reasoning that came without a signature. */
const UNSIGNED = "unsigned";
/** Marks text that came in a block of that name. */
const CITED = "citationsContent";
const GUARDED = "guardContent";
/** Marks a result's JSON that is not an object, and yet came as JSON. */
const JSON_BLOCK = "json";

function readResponse(body: Input): ProviderResponse | undefined {
  const message = body.get("output").get("message");
  if (!message.present) return undefined;
  const usage = body.get("usage");
  const cacheReadTokens = usage.get("cacheReadInputTokens").count();
  const cacheWriteTokens = usage.get("cacheWriteInputTokens").count();
  return {
    messages: readEntry(message),
    // A response has no id, and names its model only if a prompt router chose it.
    id: body.get("id"),
    model: body.get("trace").get("promptRouter").get("invokedModelId"),
    finishReason: body.get("stopReason"),
    rawUsage: usage,
    usage: {
      inputTokens: usage.get("inputTokens").count() + cacheReadTokens + cacheWriteTokens,
      cacheReadTokens,
      cacheWriteTokens,
      outputTokens: usage.get("outputTokens").count(),
    },
  };
}

function readSystem(prompt: Input): Message | undefined {
  const parts = readBlocks(prompt, "system");
  return parts.length > 0 && prompt.text !== "" ? newMessage(Role.SYSTEM, parts) : undefined;
}

function readEntry(entry: Input): Message[] {
  const role = entry.role(ROLES);
  const content = entry.get("content");
  if (!content.isList) content.expected('a list of blocks, such as [{"text":"Hi"}]');
  const message = newMessage(role, readBlocks(content, placeOf(role)));
  own.mark(message, role === Role.SYSTEM && Mark.inline, message.parts.length === 0 && Mark.empty);
  return [keepExtraFields(bedrock, message, entry, writeMessage)];
}

function readBlocks(content: Input, place: Place): Part[] {
  return readContent(content, (block) =>
    typedOrOpaque(bedrock, block, place, typedBlock(block, place), (part, out) =>
      writeBlock(part, place, out),
    ),
  );
}

function typedBlock(block: Input, place: Place): Part | undefined {
  // A block with a type is another format's, even if it has a text.
  if (block.get("type").present) return undefined;
  if (block.get("text").present) return textPart(block.get("text").string());
  const json = block.get("json").value;
  if (json !== undefined && place === "result")
    return own.mark(jsonPart(json), !isObject(json) && JSON_BLOCK);
  const call = block.get("toolUse");
  if (call.present && call.get("type").text !== SERVER_TOOL) return readCall(call, "toolUseId", "name");
  const result = block.get("toolResult");
  // In a reply, it is the result of a tool that Bedrock ran.
  if (result.present && place !== "assistant") {
    return resultPart({
      callId: result.get("toolUseId").nonEmpty(),
      isError: result.get("status").text === "error",
      parts: readBlocks(result.get("content"), "result"),
    });
  }
  const cited = block.at(CITED, "content").items.map((piece) => piece.get("text").text ?? "");
  if (cited.length > 0) return own.mark(textPart(cited.join("")), CITED);
  const guarded = block.get(GUARDED).get("text").get("text").text;
  if (guarded !== undefined) return own.mark(textPart(guarded), GUARDED);
  return readReasoning(block.get("reasoningContent")) ?? readMedia(own, block);
}

function readReasoning(reasoning: Input): Part | undefined {
  const thought = reasoning.get("reasoningText");
  if (thought.present) {
    const signature = thought.get("signature").text;
    return own.mark(
      signed(reasoningPart(thought.get("text").string()), signature, SIGNER),
      !signature && UNSIGNED,
    );
  }
  const data = Buffer.from(base64In(reasoning.get("redactedContent")) ?? "", "base64").toString();
  return CLAUDE_DATA.test(data) ? signed(reasoningPart("", true), data, SIGNER) : undefined;
}

function accepts(part: Part, place: Place, strict: boolean): boolean {
  const { kind } = part;
  if (kind.case === "text") return !strict || kind.value.trim() !== "";
  if (kind.case === "reasoning") {
    return part.signatureFormat === SIGNER || (!strict && own.has(part, UNSIGNED));
  }
  if (strict && kind.case === "opaque") {
    const block = new Input(jsonOf(part), "");
    return !["image", "document"].some((key) =>
      isRefusedData(block.get(key).get("source").get("bytes").text),
    );
  }
  if (kind.case !== "media") return true;
  const key = mediaKindOf(kind.value)?.key;
  return key !== undefined && (place === "user" || (place === "result" && key !== "audio"));
}

/** Only newer models accept a system message among the others, so it stays there only if it came that way. */
function joinsSystemPrompt(message: Message): boolean {
  return !own.has(message, Mark.inline);
}

function hostedToolOf(block: Input): HostedToolBlock | undefined {
  const isResult = block.get("toolResult").present;
  const id = block.get(isResult ? "toolResult" : "toolUse").get("toolUseId").text;
  return id ? { id, isResult, resumes: false } : undefined;
}

function* write(messages: readonly Message[], out: BlockWriter): Steps<JsonObject> {
  const system: Json[] = [];
  const entries: JsonObject[] = [];
  const names = new Set<string>();
  for (const message of out.each(messages)) {
    yield;
    const last = entries.at(-1);
    const misplaced = out.strict && last?.get("role") !== "user";
    if (message.role === Role.SYSTEM && (joinsSystemPrompt(message) || misplaced)) {
      if (last) out.note(NoteKind.CONTENT_MOVED, "A later system message joined the system prompt.");
      for (const part of message.parts) system.push(writeBlock(part, "system", out));
      continue;
    }
    const entry = writeMessage(message, out);
    if (out.strict) repairDocuments(blocksOf(entry), names, out);
    // Roles must alternate.
    if (out.strict && last && last.get("role") === entry.get("role")) {
      for (const block of blocksOf(entry)) blocksOf(last).push(block);
    } else entries.push(entry);
  }
  if (out.strict) {
    trimPrefill(entries.at(-1), out);
    writeCachePoints(system, entries, out);
    requireToolConfig(entries, out);
  }
  return object({ system: system.length > 0 ? system : undefined, messages: entries });
}

/** The list itself, so that it can be added to. */
function blocksOf(holder: Json | undefined): Json[] {
  const content = isObject(holder) ? holder.get("content") : undefined;
  return Array.isArray(content) ? content : [];
}

/** No two documents of a request may share a name, and a message with one needs a text too. */
function repairDocuments(content: Json[], names: Set<string>, out: BlockWriter): void {
  const blocks = objectsIn(content);
  const inResults = blocks.flatMap((block) => objectsIn(blocksOf(block.get("toolResult"))));
  for (const document of [...blocks, ...inResults].map((block) => block.get("document")).filter(isObject)) {
    const given = documentName(String(document.get("name") ?? ""));
    let name = given;
    for (let number = names.size + 1; names.has(name); number++) name = `${given} (${number})`;
    names.add(name);
    document.set("name", name);
  }
  if (blocks.some((block) => block.has("document")) && !blocks.some((block) => block.has("text"))) {
    content.push(object({ text: "(see the document)" }));
    out.note(NoteKind.PLACEHOLDER_ADDED, "A message with a document needs a text too.");
  }
}

/** Bedrock refuses calls and results in a request that defines no tool. It need not be the one that was called. */
function requireToolConfig(entries: readonly JsonObject[], out: BlockWriter): void {
  const holdsCall = (entry: JsonObject) => objectsIn(blocksOf(entry)).some((block) => block.has("toolUse"));
  if (out.fields.get("toolConfig") || !entries.some(holdsCall)) return;
  for (const [key, value] of tools.write([PLACEHOLDER_TOOL])) out.fields.set(key, value);
  out.note(
    NoteKind.PLACEHOLDER_ADDED,
    "Bedrock needs a toolConfig beside tool calls, and got a placeholder. Replace it with yours.",
  );
}

const isPoint = (block: Json | undefined): boolean => isObject(block) && block.has(CACHE_POINT);

/** Bedrock turns a document other than a PDF into text, and refuses a cache point right after one. */
function moveCachePointsBeforeDocuments(blocks: Json[]): void {
  for (let at = blocks.length - 1; at > 0; at--) {
    if (!isPoint(blocks[at])) continue;
    const format = new Input(blocks[at - 1], "").at("document", "format").text;
    if (format && format !== "pdf") blocks.splice(at - 1, 0, ...blocks.splice(at, 1));
  }
}

/** A cache point must follow content of its own message, which a repair may have left out. */
function dropIdleCachePoints(entry: JsonObject, out: BlockWriter): void {
  const blocks = blocksOf(entry);
  const kept = blocks.filter((block, at) => !isPoint(block) || (at > 0 && !isPoint(blocks[at - 1])));
  if (kept.length === blocks.length) return;
  entry.set("content", kept.length > 0 ? kept : [object({ text: "(no content)" })]);
  out.note(NoteKind.FIELD_LEFT_OUT, "A cache point that follows no content was left out.");
}

/** Here a cache mark is a block of its own, after the content that it covers. */
function writeCachePoints(system: Json[], entries: readonly JsonObject[], out: BlockWriter): void {
  const config = out.fields.get("toolConfig");
  const listed = isObject(config) && config.get("tools");
  const tools = Array.isArray(listed) ? listed : [];
  for (const blocks of out.options.cacheBreakpoints
    ? [system.length > 0 ? system : tools, ...messagesToMark(entries).map(blocksOf)]
    : []) {
    const last = blocks.at(-1);
    if (isObject(last) && !last.has(CACHE_POINT))
      blocks.push(object({ [CACHE_POINT]: object({ type: "default" }) }));
  }
  for (const entry of entries) {
    moveCachePointsBeforeDocuments(blocksOf(entry));
    dropIdleCachePoints(entry, out);
  }
  const marksIn = (blocks: Json[]): CacheMark[] =>
    objectsIn(blocks)
      .filter((holder) => holder.has(CACHE_POINT))
      .map((holder) => ({
        holder,
        key: CACHE_POINT,
        remove: () => blocks.splice(blocks.indexOf(holder), 1),
      }));
  limitCacheMarks(
    { tools: marksIn(tools), system: marksIn(system), messages: entries.map(blocksOf).flatMap(marksIn) },
    out,
  );
}

function writeMessage(message: Message, out: BlockWriter): JsonObject {
  const role = placeOf(message.role);
  return out.block(message, { role, content: message.parts.map((part) => writeBlock(part, role, out)) });
}

function writeBlock(part: Part, place: Place, out: BlockWriter): Json {
  const { kind } = part;
  switch (kind.case) {
    case "reasoning": {
      const { signature } = part;
      const reasoning = kind.value.redacted
        ? { redactedContent: Buffer.from(signature).toString("base64") }
        : { reasoningText: object({ text: kind.value.text, signature: signature || undefined }) };
      return out.block(part, { reasoningContent: object(reasoning) });
    }
    case "toolCall": {
      const { id: toolUseId, name } = kind.value;
      return out.block(part, { toolUse: object({ toolUseId, name, input: out.input(kind.value) }) });
    }
    case "toolResult": {
      const { callId: toolUseId, parts, isError } = kind.value;
      const content = parts.map((inner) => writeBlock(inner, "result", out));
      // Only some models accept a status, so success is left unsaid.
      return out.block(part, {
        toolResult: object({ toolUseId, content, status: isError ? "error" : undefined }),
      });
    }
    case "media":
      return out.block(part, mediaMembers(own, part, kind.value));
    case "opaque":
      return out.opaque(part);
    default:
      return writeText(part, place, out);
  }
}

function writeText(part: Part, place: Place, out: BlockWriter): Json {
  const json = part.kind.case === "json" && place === "result" ? jsonOf(part) : undefined;
  if (isObject(json) || (!out.strict && own.has(part, JSON_BLOCK))) return out.block(part, { json });
  const text = object({ text: readable(part) });
  if (own.has(part, GUARDED)) return out.block(part, { [GUARDED]: object({ text }) });
  if (!own.has(part, CITED)) return out.block(part, { text: readable(part) });
  if (!out.options.gap) return out.block(part, { [CITED]: object({ content: [text] }) });
  // A citation names its source by its place in the request, which a cut changes.
  out.note(NoteKind.FIELD_LEFT_OUT, "A citation's document may have been cut.");
  return text;
}

const BLOCK_KEYS = [
  "text",
  "toolUse",
  "toolResult",
  "reasoningContent",
  CACHE_POINT,
  "image",
  "document",
  CITED,
  GUARDED,
];

const isBlock = (block: Input): boolean => !block.has("type") && block.has(...BLOCK_KEYS);

const tools: ToolFormat = {
  read: (fields) =>
    fields
      .at("toolConfig", "tools")
      .items.filter((tool) => !tool.has(CACHE_POINT))
      .map((tool) => tool.get("toolSpec"))
      .map((tool) => readDefinition(tool, tool.get("inputSchema").get("json").value)),
  write(list) {
    const specs = list.map(({ name, description, schema }) =>
      object({ name, description, inputSchema: object({ json: schema }) }),
    );
    return object({ toolConfig: object({ tools: specs.map((toolSpec) => object({ toolSpec })) }) });
  },
};

export const bedrock: Dialect = {
  own,
  listKey: "messages",
  systemKeys: ["system"],
  signers: [SIGNER],
  requiredKeys: ["input", "content"],
  joins: ["calls", "results"],
  rules: {
    callId: /^[\w-]{1,64}$/,
    toolName: /^[\w-]{1,64}$/,
    userFirstAndLast: true,
    keepsResultOrder: true,
    textOnlyErrors: true,
    hostedToolOf,
    joinsSystemPrompt,
    toolFields: ["toolConfig"],
    media: BEDROCK_MEDIA,
  },
  tools,
  recognizes: {
    body: (body) =>
      body.has("inferenceConfig", "additionalModelRequestFields") ||
      body.get("output").has("message") ||
      (body.has("modelId") &&
        body.get("messages").items.some((entry) => entry.get("content").items.some(isBlock))),
    block: isBlock,
  },
  readResponse,
  readSystem,
  readEntry,
  accepts,
  write,
};
