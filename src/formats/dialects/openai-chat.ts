import { Format, type Media, type Message, NoteKind, type Part, Role } from "../../common/api.js";
import { OPENAI_FORMATS } from "../../common/tool-pairs.js";
import { contentMessage, keepExtraFields, listMark, readContent, typedOrOpaque } from "../block-reader.js";
import { type BlockWriter, jsonOf, Mark } from "../block-writer.js";
import type { Dialect, ProviderResponse } from "../dialect.js";
import type { Input } from "../input.js";
import { isObject, type Json, type JsonObject, object, objectsIn, stringifyJson } from "../json.js";
import {
  ANY_IMAGE,
  base64Of,
  fileIdOf,
  fromBase64,
  isCommonImage,
  isFileOf,
  isImage,
  isPortable,
  mediaPart,
  PDF,
  typeOf,
  urlOf,
  urlPart,
} from "../media.js";
import { OPENAI_MEDIA } from "../media-rules.js";
import type { Steps } from "../pace.js";
import {
  type CallPart,
  callPart,
  isCall,
  isResult,
  newMessage,
  opaquePart,
  type Place,
  placeOf,
  type ResultPart,
  readable,
  reasoningPart,
  resultPart,
  signed,
  textPart,
} from "../parts.js";
import { FormatFields } from "../provider-fields.js";
import { isBoundToPrefix } from "../signatures.js";
import { readDefinition, type ToolFormat } from "../tool-definitions.js";
import { claudeSignaturesIn, dropClaudesReasoning, withCallIds } from "./chat-signatures.js";
import {
  CUSTOM,
  fileMembers,
  isUncommonImage,
  limitDetail,
  OPENAI_TOOL_NAME,
  openAiUsage,
  REFUSAL,
  readFile,
} from "./openai.js";

const own = new FormatFields(Format.OPENAI_CHAT);

const ROLES = {
  system: Role.SYSTEM,
  developer: Role.SYSTEM,
  user: Role.USER,
  assistant: Role.ASSISTANT,
  tool: Role.TOOL,
  function: Role.TOOL,
};
const AUDIO_FORMATS = new Map([
  ["audio/wav", "wav"],
  ["audio/x-wav", "wav"],
  ["audio/mp3", "mp3"],
  ["audio/mpeg", "mp3"],
]);
/** Where compatible servers put reasoning. */
const REASONING_FIELDS = ["reasoning_content", "reasoning"];

/** Marks a part that was a field of its message, such as `field:refusal`. */
const FIELD = "field:";
/** Marks `function_call` and the role `function`, which a context writes as tools. */
const LEGACY = "legacy";
/** Marks a call or result that came without an id. */
const NO_ID = "no-id";
/** Marks an entry of `tool_calls` that names no tool. It is opaque, and a context leaves it out. */
const NAMELESS = "nameless";
const AUDIO = "audio";

function readResponse(body: Input): ProviderResponse | undefined {
  if (!body.get("choices").present) return undefined;
  const choices = body.get("choices").list();
  const choice = choices[0] ?? body.get("choices").expected("a list of one choice or more");
  // Groq and Moonshot have reported usage in places of their own.
  const usage =
    [body, body.get("x_groq"), choice].find((holder) => holder.has("usage"))?.get("usage") ??
    body.get("usage");
  const message = choice.get("message");
  if (!message.has("role")) message.object().set("role", "assistant");
  return {
    messages: readEntry(message),
    choices: choices.length,
    id: body.get("id"),
    model: body.get("model"),
    finishReason: choice.get("finish_reason"),
    rawUsage: usage,
    usage: openAiUsage(usage, "prompt_tokens", "completion_tokens"),
  };
}

function readEntry(entry: Input): Message[] {
  const role = entry.role(ROLES);
  if (role === Role.TOOL) return [newMessage(role, [readResult(entry)])];
  const content = entry.get("content");
  const parts = readContent(content, (block) => readBlock(block, placeOf(role)));
  const all = role === Role.ASSISTANT ? [...readFields(entry), ...parts, ...readCalls(entry)] : parts;
  return [keepExtraFields(openAiChat, contentMessage(openAiChat, role, all, content), entry, writeMessage)];
}

function readFields(entry: Input): Part[] {
  return [...REASONING_FIELDS, REFUSAL, AUDIO].flatMap((key) => {
    const { value, text } = entry.get(key);
    if (key === AUDIO) return isObject(value) ? own.mark(opaquePart(own.format, value), FIELD + key) : [];
    return text ? own.mark(key === REFUSAL ? textPart(text) : reasoningPart(text), FIELD + key) : [];
  });
}

function readCalls(entry: Input): Part[] {
  const listed = entry.get("tool_calls");
  const calls = (listed.present ? listed.list() : []).map((call) => {
    const custom = call.get("type").text === CUSTOM;
    if (isNameless(call.get(custom ? CUSTOM : "function")))
      return own.mark(opaquePart(own.format, call.object()), NAMELESS);
    const part = readCall(
      call.get("id"),
      call.get(custom ? CUSTOM : "function"),
      custom ? "input" : "arguments",
    );
    return keepExtraFields(openAiChat, own.mark(part, custom && CUSTOM), call, writeCall);
  });
  const legacy = entry.get("function_call");
  return legacy.present && !isNameless(legacy)
    ? [...calls, own.mark(readCall(legacy.get("id"), legacy, "arguments"), LEGACY)]
    : calls;
}

/** Some servers give an empty call beside the text of a reply that calls nothing. */
function isNameless(tool: Input): boolean {
  return (
    isObject(tool.value) &&
    (tool.value.size === 0 || tool.value.get("name") === null || tool.get("name").text === "")
  );
}

function readCall(idInput: Input, tool: Input, argumentsKey: string): CallPart {
  tool.object();
  const id = idInput.present ? idInput.string() : "";
  const given = tool.get(argumentsKey);
  // Some compatible servers give the arguments as an object.
  const text = given.text ?? (given.present ? stringifyJson(given.value ?? null) : "");
  const marks = [!id && NO_ID, isObject(given.value) && Mark.object];
  return own.mark(
    callPart({ id, idGenerated: !id, name: tool.get("name").nonEmpty(), arguments: text }),
    ...marks,
  );
}

function readResult(entry: Input): Part {
  const legacy = entry.get("role").text === "function";
  const id = entry.get("tool_call_id");
  const byName = legacy || (!id.text && entry.get("name").present);
  const content = entry.get("content");
  const part = resultPart({
    ...(byName ? { idGenerated: true, name: entry.get("name").nonEmpty() } : { callId: id.nonEmpty() }),
    parts: readContent(content, (block) => readBlock(block, "result")),
  });
  own.mark(part, listMark(content), legacy && LEGACY, byName && NO_ID);
  return keepExtraFields(openAiChat, part, entry, writeResult);
}

function readBlock(block: Input, place: Place): Part {
  return typedOrOpaque(openAiChat, block, place, typedBlock(block), writeBlock);
}

function typedBlock(block: Input): Part | undefined {
  switch (block.get("type").text) {
    case "text":
      return textPart(block.get("text").string());
    case REFUSAL:
      return own.mark(textPart(block.get(REFUSAL).string()), REFUSAL);
    case "image_url": {
      const url = block.get("image_url").get("url").text;
      return url ? own.mark(urlPart(url, ANY_IMAGE), Mark.image) : undefined;
    }
    case "input_audio": {
      const audio = block.get("input_audio");
      const data = fromBase64(audio.get("data").text);
      const format = audio.get("format").text;
      return data && own.mark(mediaPart(data, format === "mp3" ? "audio/mpeg" : `audio/${format}`), AUDIO);
    }
    case "file":
      return readFile(own, block.get("file"));
    default:
      return undefined;
  }
}

function accepts(part: Part, place: Place, strict: boolean): boolean {
  const { kind } = part;
  if (kind.case === "reasoning") return fieldOf(part) !== undefined;
  if (kind.case !== "media") return !strict || !own.has(part, NAMELESS);
  if (strict && isUncommonImage(kind.value)) return false;
  // A tool message cannot hold media: a context moves it, and GetChain leaves it where it was.
  if (own.owns(part)) return place === "user" || place === "result" || !strict;
  if (place !== "user" && place !== "result") return false;
  const media = kind.value;
  if (isImage(media)) return isPortable(media) && isCommonImage(media);
  if (media.source.case !== "data") return isFileOf(part, OPENAI_FORMATS);
  return typeOf(media) === PDF || AUDIO_FORMATS.has(typeOf(media));
}

/** Signs a reply's reasoning if its fields hold Claude's signatures, so that it is dropped when they become invalid. */
function prepare(reply: Message): Message {
  const signature = claudeSignaturesIn(reply);
  if (!signature) return reply;
  const isReasoning = (part: Part) => part.kind.case === "reasoning";
  const reasoning = reply.parts.filter(isReasoning);
  if (reasoning.length === 0) reasoning.push(own.mark(reasoningPart(""), `${FIELD}reasoning`));
  const rest = reply.parts.filter((part) => !isReasoning(part));
  return {
    ...reply,
    parts: [...reasoning.map((part) => signed(part, signature, Format.ANTHROPIC)), ...rest],
  };
}

function* write(messages: readonly Message[], out: BlockWriter): Steps<JsonObject> {
  const entries: Json[] = [];
  for (const message of out.each(messages)) {
    yield;
    const results = message.parts.filter(isResult);
    const moved: Part[] = [];
    for (const result of results) {
      entries.push(writeResult(result, out));
      for (const part of result.kind.value.parts) if (mustMove(part, out)) moved.push(part);
    }
    if (moved.length > 0)
      out.note(NoteKind.CONTENT_MOVED, "A tool's media follows its result, as a user message.");
    const parts = moved.concat(message.parts.filter((part) => !isResult(part)));
    if (parts.length === 0 && results.length > 0) continue;
    const entry = writeMessage(results.length > 0 ? { ...message, parts } : message, out);
    if (out.strict && claudeSignaturesIn(message) && !parts.some(isBoundToPrefix))
      dropClaudesReasoning(entry);
    entries.push(out.strict ? asRequestMessage(entry) : entry);
  }
  return object({ messages: entries });
}

function mustMove(part: Part, out: BlockWriter): boolean {
  return part.kind.case === "media" && (out.strict || !own.owns(part));
}

const fieldOf = (part: Part): string | undefined => own.markValue(part, FIELD);

function writeMessage(message: Message, out: BlockWriter): JsonObject {
  const isListed = (part: Part) => isCall(part) || own.has(part, NAMELESS);
  const content = message.parts.filter(
    (part) => !isListed(part) && !fieldOf(part) && part.kind.case !== "reasoning",
  );
  const calls = message.parts.filter(isCall);
  const legacy = out.strict ? undefined : calls.find((call) => own.has(call, LEGACY));
  const listed = message.parts
    .filter((part) => isListed(part) && part !== legacy)
    .map((part) => (isCall(part) ? writeCall(part, out) : jsonOf(part)));
  const members: Record<string, Json | undefined> = {
    role: placeOf(message.role),
    content: content.length > 0 ? out.content(message, content, (part) => writeBlock(part, out)) : null,
  };
  for (const part of message.parts) {
    const key = fieldOf(part);
    if (key) members[key] = part.kind.case === "reasoning" ? part.kind.value.text || undefined : jsonOf(part);
  }
  if (listed.length > 0) members.tool_calls = listed;
  if (legacy) members.function_call = writeFunction(legacy, out);
  const entry = out.block(message, members);
  // Merged messages have the first one's provider fields, which may say that it lacked what the next one brought.
  if (members.content) entry.set("content", members.content);
  if (members.tool_calls) entry.set("tool_calls", members.tool_calls);
  return entry;
}

/** A response spells some fields in ways that a request may not. */
function asRequestMessage(entry: JsonObject): JsonObject {
  if (objectsIn(entry.get("tool_calls")).length === 0) entry.delete("tool_calls");
  if (entry.get("function_call")) entry.delete("function_call");
  const content = entry.get("content");
  if (Array.isArray(content) && content.length === 0) entry.set("content", null);
  const audio = entry.get(AUDIO);
  if (isObject(audio)) entry.set(AUDIO, object({ id: audio.get("id") }));
  else if (!entry.has("tool_calls") && !entry.get("content")) entry.set("content", "");
  return entry;
}

function idOf(part: Part, id: string, out: BlockWriter): string {
  return !out.strict && own.has(part, NO_ID) ? "" : id;
}

function writeFunction(part: CallPart, out: BlockWriter): JsonObject {
  return object({ name: part.kind.value.name, arguments: out.inputAsGiven(part) });
}

function writeCall(part: CallPart, out: BlockWriter): JsonObject {
  const call = part.kind.value;
  const id = idOf(part, call.id, out);
  return own.has(part, CUSTOM)
    ? out.block(part, { id, type: CUSTOM, custom: object({ name: call.name, input: call.arguments }) })
    : out.block(part, { id, type: "function", function: writeFunction(part, out) });
}

function writeResult(part: ResultPart, out: BlockWriter): JsonObject {
  const result = part.kind.value;
  const kept = result.parts.filter((inner) => !mustMove(inner, out));
  const empty = result.parts.length > 0 ? "See the next message." : "";
  const content = kept.length > 0 ? out.content(part, kept, (inner) => writeBlock(inner, out)) : empty;
  if (!out.strict && (own.has(part, LEGACY) || own.has(out.callOf(part), LEGACY))) {
    return out.block(part, { role: "function", name: out.toolName(part), content });
  }
  const entry = out.block(part, { role: "tool", tool_call_id: idOf(part, result.callId, out), content });
  return out.strict ? entry.set("content", content) : entry;
}

function writeBlock(part: Part, out: BlockWriter): Json {
  const { kind } = part;
  if (kind.case === "opaque") return jsonOf(part);
  if (kind.case === "media") {
    const block = out.block(part, mediaMembers(part, kind.value));
    const image = block.get("image_url");
    if (isObject(image)) limitDetail(image, kind.value, out);
    return block;
  }
  const type = own.has(part, REFUSAL) ? REFUSAL : "text";
  return out.block(part, { type, [type]: readable(part) });
}

function mediaMembers(part: Part, media: Media): Record<string, Json> {
  const file = own.has(part, Mark.file) || fileIdOf(media) !== undefined;
  const format = AUDIO_FORMATS.get(typeOf(media));
  if (own.has(part, Mark.image) || (!file && isImage(media))) {
    return { type: "image_url", image_url: object({ url: urlOf(media) }) };
  }
  if (own.has(part, AUDIO) || (!file && format)) {
    return { type: "input_audio", input_audio: object({ data: base64Of(media), format }) };
  }
  return { type: "file", file: object(fileMembers(own, part, media)) };
}

const tools: ToolFormat = {
  read: (fields) =>
    [...fields.get("tools").items.map((tool) => tool.get("function")), ...fields.get("functions").items].map(
      (tool) => readDefinition(tool, tool.get("parameters").value),
    ),
  write: (list) =>
    object({
      tools: list.map(({ name, description, schema }) =>
        object({ type: "function", function: object({ name, description, parameters: schema }) }),
      ),
    }),
};

export const openAiChat: Dialect = {
  own,
  listKey: "messages",
  systemKeys: [],
  // Only in the fields that `prepare` reads.
  signers: [Format.ANTHROPIC],
  requiredKeys: ["id", "tool_call_id", "type", "arguments"],
  unsendableKeys: ["annotations", "parsed", "weight"],
  joins: ["calls", "results"],
  rules: {
    callId: /^.{1,40}$/s,
    toolName: OPENAI_TOOL_NAME,
    idsMayRepeat: true,
    hasImageBlocks: true,
    thinkingIsRare: true,
    withCallIds,
    toolFields: ["tools", "functions"],
    media: OPENAI_MEDIA,
  },
  tools,
  recognizes: {
    body: (body) => body.has("choices"),
    entry: (entry) => entry.has("tool_calls", "tool_call_id", "function_call"),
    block: (block) => block.hasType(/^(image_url|input_audio|refusal)$/) || block.has("file"),
  },
  readResponse,
  readEntry,
  prepare,
  accepts,
  write,
};
