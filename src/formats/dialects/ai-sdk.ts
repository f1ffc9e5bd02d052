import { Format, type Media, type Message, NoteKind, type Part, Role } from "../../common/api.js";
import { contentMessage, keepExtraFields, readCall, readContent, typedOrOpaque } from "../block-reader.js";
import { type BlockWriter, jsonOf, Mark } from "../block-writer.js";
import { messagesToMark } from "../cache-marks.js";
import type { Dialect, ProviderResponse } from "../dialect.js";
import type { Input } from "../input.js";
import { isObject, type Json, JsonNumber, type JsonObject, object } from "../json.js";
import {
  ANY_FILE,
  ANY_IMAGE,
  base64Of,
  bufferOf,
  fromBase64,
  fromFileId,
  isFileOf,
  isPortable,
  mediaPart,
  typeOf,
  urlOf,
  urlPart,
} from "../media.js";
import { ANY_PROVIDER_MEDIA } from "../media-rules.js";
import type { Steps } from "../pace.js";
import {
  isResult,
  jsonPart,
  newMessage,
  type Place,
  placeOf,
  type ResultPart,
  readable,
  readableText,
  resultPart,
  textPart,
} from "../parts.js";
import { FormatFields } from "../provider-fields.js";
import {
  acceptsReasoning,
  readReasoning,
  SDK_DENIED,
  SDK_SIGNERS,
  signatureOptions,
  withSignature,
} from "./ai-sdk-shared.js";

const own = new FormatFields(Format.AI_SDK);

const ROLES = { system: Role.SYSTEM, user: Role.USER, assistant: Role.ASSISTANT, tool: Role.TOOL };
const OUTPUT_TYPES = "text, json, error-text, error-json, execution-denied or content";

/** The call's option for the system prompt: AI SDK 7's name, and the one that both versions take. Each is also the mark of a message that came in it. */
const SYSTEM_KEYS = ["instructions", "system"];
/** Marks such a message that was an object, alone or in a list, and not a string. */
const ALONE = "alone";
const LISTED = "listed";
/** Marks bytes that were a `data:` URL. */
const DATA_URL = "data-url";
/** Marks file data that was tagged with its kind, as in AI SDK 7. A context leaves the tag off, which both versions take. */
const TAGGED = "tagged:";

/** The result of `generateText`, or just its `response`. */
function readResponse(body: Input): ProviderResponse | undefined {
  const response = body.get("response").present ? body.get("response") : body;
  if (response === body && !body.has("modelId", "responseMessages")) return undefined;
  // In AI SDK 7, `response` holds only the last step.
  const messages = body.has("responseMessages") ? body.get("responseMessages") : response.get("messages");
  if (!messages.isList) return undefined;
  const usage = body.get(body.get("totalUsage").present ? "totalUsage" : "usage");
  const count = (details: string, key: string, older: string) =>
    usage.get(details).get(key).count() || usage.get(older).count();
  return {
    messages: messages.items.flatMap(readEntry),
    id: response.get("id"),
    model: response.get("modelId"),
    finishReason: body.get("finishReason"),
    rawUsage: usage,
    usage: {
      inputTokens: usage.get("inputTokens").count(),
      cacheReadTokens: count("inputTokenDetails", "cacheReadTokens", "cachedInputTokens"),
      cacheWriteTokens: usage.get("inputTokenDetails").get("cacheWriteTokens").count(),
      outputTokens: usage.get("outputTokens").count(),
      reasoningTokens: count("outputTokenDetails", "reasoningTokens", "reasoningTokens"),
    },
  };
}

function readSystem(prompt: Input, key: string): Message[] {
  if (prompt.text !== undefined)
    return prompt.text ? [own.mark(newMessage(Role.SYSTEM, [textPart(prompt.text)]), key)] : [];
  return (prompt.isList ? prompt.items : [prompt]).flatMap((entry) => {
    entry.role({ system: Role.SYSTEM });
    return readEntry(entry).map((message) => own.mark(message, key, prompt.isList ? LISTED : ALONE));
  });
}

function readEntry(entry: Input): Message[] {
  const role = entry.role(ROLES);
  const content = entry.get("content");
  if (role === Role.SYSTEM) content.string();
  else if (role === Role.TOOL) content.list();
  else if (!content.present) content.expected("a string or a list of parts");
  const parts = readContent(content, (block) => {
    const typed = withSignature(typedPart(block, role), block.get("providerOptions"));
    return typedOrOpaque(aiSdk, block, placeOf(role), typed, writePart);
  });
  const message = contentMessage(aiSdk, role, parts, role === Role.TOOL ? undefined : content);
  return [keepExtraFields(aiSdk, message, entry, (owner, out) => writeMessage(owner, role, parts, out))];
}

/** Calls that the provider runs, and their results in the same message, are opaque. */
function typedPart(block: Input, role: Role): Part | undefined {
  const type = block.get("type").text;
  if (role === Role.TOOL) return type === "tool-result" ? readResult(block) : undefined;
  switch (type) {
    case "text":
      return textPart(block.get("text").string());
    case "reasoning":
      return readReasoning(own, block, block.get("providerOptions"));
    case "image":
      return readMedia(block, withBase64(block, "image").text, Mark.image);
    case "file":
      return readFile(block);
    case "tool-call":
      if (block.get("providerExecuted").value === true) return undefined;
      return readCall(block, "toolCallId", "toolName");
    default:
      return undefined;
  }
}

/**
 * The SDK takes a Buffer or a Uint8Array, which JSON.stringify spells as an object that the SDK does not take.
 * This changes such a member of the JSON to base64.
 */
function withBase64(holder: Input, key: string): Input {
  const given = holder.get(key);
  if (!isObject(given.value)) return given;
  const listed = given.hasType(/^Buffer$/)
    ? given.get("data").value
    : given.has("0") && [...given.value.values()];
  if (!Array.isArray(listed) || !listed.every((byte) => byte instanceof JsonNumber)) return given;
  holder.object().set(key, Buffer.from(listed.map(({ text }) => Number(text))).toString("base64"));
  return holder.get(key);
}

function readFile(block: Input): Part | undefined {
  const data = withBase64(block, "data");
  const tag = data.get("type").text;
  if (tag === undefined) return readMedia(block, data.text, Mark.file);
  const given = withBase64(data, tag).text;
  if (given === undefined || !["data", "url", "text"].includes(tag)) return undefined;
  const part = readMedia(block, tag === "text" ? Buffer.from(given).toString("base64") : given, Mark.file);
  return part && own.mark(part, TAGGED + tag);
}

/** The file's data with the tag that it came with, unless this is for a context. */
function taggedData(part: Part, media: Media, out: BlockWriter): JsonObject | undefined {
  const tag = !out.strict && own.markValue(part, TAGGED);
  if (!tag) return undefined;
  const text =
    tag === "text" && media.source.case === "data"
      ? bufferOf(media.source.value).toString()
      : dataOf(part, media);
  return object({ type: tag, [tag]: text });
}

function readMedia(block: Input, given: string | undefined, mark: string): Part | undefined {
  const named = block.get("mediaType").text ?? (mark === Mark.image ? ANY_IMAGE : "");
  // AI SDK 7 allows a type without its subtype.
  const type = named === "image" ? ANY_IMAGE : named;
  const filename = block.get("filename").text;
  if (given && /^[a-z][a-z\d+.-]*:/i.test(given)) {
    return own.mark(urlPart(given, type, filename), mark, given.startsWith("data:") && DATA_URL);
  }
  const source = fromBase64(given) ?? fromFileId(block.get("fileId").text);
  return source && own.mark(mediaPart(source, type, filename), mark);
}

function readResult(block: Input): Part {
  const output = block.get("output");
  const type = output.get("type").text ?? "";
  const value = output.get("value");
  const reason = output.get("reason").text;
  let parts: Part[];
  if (/^(error-)?text$/.test(type)) parts = [textPart(value.string())];
  else if (/^(error-)?json$/.test(type)) parts = [jsonPart(value.value ?? null)];
  else if (type === SDK_DENIED) parts = reason ? [textPart(reason)] : [];
  else if (type === "content") parts = value.list().map(readOutputPart);
  else return output.get("type").expected(OUTPUT_TYPES);
  const part = resultPart({
    callId: block.get("toolCallId").nonEmpty(),
    name: block.get("toolName").text,
    isError: type === SDK_DENIED || type.startsWith("error-"),
    parts,
  });
  return own.mark(part, type === SDK_DENIED && SDK_DENIED, type === "content" && Mark.list);
}

function readOutputPart(block: Input): Part {
  const type = block.get("type").text ?? "";
  let part: Part | undefined;
  if (type === "text") part = textPart(block.get("text").string());
  else if (type === "file") part = readFile(block);
  else if (/^(media$|image-|file-)/.test(type)) {
    const given = block.get("data").text ?? block.get("url").text;
    part = readMedia(block, given, type.startsWith("image-") ? Mark.image : Mark.file);
  }
  return typedOrOpaque(aiSdk, block, "result", part, writeOutputPart);
}

function accepts(part: Part, place: Place): boolean {
  const { kind } = part;
  if (place === "system") return readable(part) !== undefined;
  if (kind.case === "reasoning") return acceptsReasoning(own, part);
  if (kind.case !== "media") return true;
  if (kind.value.source.case === "fileId") return place === "result" && isFileOf(part, [own.format]);
  return own.owns(part) || isPortable(kind.value);
}

function* write(messages: readonly Message[], out: BlockWriter): Steps<JsonObject> {
  const keyOf = (message: Message | undefined) => SYSTEM_KEYS.find((key) => own.has(message, key));
  const key = (!out.strict && keyOf(messages[0])) || "system";
  const prompts: Message[] = [];
  const entries: JsonObject[] = [];
  for (const message of out.each(messages)) {
    yield;
    // AI SDK 7 refuses a system message among the others.
    const continuesPrompt =
      entries.length === 0 && keyOf(message) && (prompts.length === 0 || own.has(message, LISTED));
    if (out.strict ? message.role === Role.SYSTEM : continuesPrompt) {
      if (entries.length > 0)
        out.note(NoteKind.CONTENT_MOVED, "A later system message joined the system prompt.");
      prompts.push(message);
      continue;
    }
    // A tool message holds results and approvals, and nothing else.
    const forTool = (part: Part) =>
      isResult(part) || (message.role === Role.TOOL && part.kind.case === "opaque");
    const results = message.parts.filter(forTool);
    const rest = message.parts.filter((part) => !forTool(part));
    const isTool = results.length > 0 || (message.role === Role.TOOL && rest.length === 0);
    if (isTool) entries.push(writeMessage(message, Role.TOOL, results, out));
    if (!isTool || rest.length > 0) {
      entries.push(writeMessage(message, message.role === Role.TOOL ? Role.USER : message.role, rest, out));
    }
  }
  const system = prompts.map((prompt) => writeMessage(prompt, Role.SYSTEM, prompt.parts, out));
  if (out.options.cacheBreakpoints) [...system.slice(-1), ...messagesToMark(entries)].forEach(markForCache);
  const [only] = system;
  let prompt: Json | undefined = only && system;
  if (only && system.length === 1 && (out.strict || !own.has(prompts[0], LISTED))) {
    prompt = only.size > 2 || (!out.strict && own.has(prompts[0], ALONE)) ? only : only.get("content");
  }
  return object({ [key]: prompt, messages: entries });
}

/** Only the SDK's provider for Anthropic reads this, and it keeps the marks within Anthropic's limit. */
function markForCache(entry: JsonObject): void {
  const copyOf = (value: Json | undefined): JsonObject => new Map(isObject(value) ? value : []);
  const options = copyOf(entry.get("providerOptions"));
  const anthropic = copyOf(options.get("anthropic"));
  if (!anthropic.has("cacheControl")) anthropic.set("cacheControl", object({ type: "ephemeral" }));
  entry.set("providerOptions", options.set("anthropic", anthropic));
}

function writeMessage(message: Message, role: Role, parts: readonly Part[], out: BlockWriter): JsonObject {
  const write = (part: Part) => writePart(part, out);
  if (role === Role.SYSTEM) return out.block(message, { role: "system", content: readableText(parts) });
  const listed = role === Role.TOOL || parts.some((part) => part.signature);
  const content = listed ? parts.map(write) : out.content(message, parts, write);
  return out.block(message, { role: role === Role.TOOL ? "tool" : placeOf(role), content });
}

function writePart(part: Part, out: BlockWriter): Json {
  if (part.kind.case === "opaque") return jsonOf(part);
  return out.block(part, { ...partMembers(part, out), providerOptions: signatureOptions(part) });
}

function partMembers(part: Part, out: BlockWriter): Record<string, Json | undefined> {
  if (isResult(part)) {
    const toolCallId = part.kind.value.callId;
    return { type: "tool-result", toolCallId, toolName: out.toolName(part), output: writeOutput(part, out) };
  }
  const { kind } = part;
  switch (kind.case) {
    case "reasoning":
      return { type: "reasoning", text: kind.value.text };
    case "toolCall": {
      const input = out.input(kind.value, !out.strict);
      return { type: "tool-call", toolCallId: kind.value.id, toolName: kind.value.name, input };
    }
    case "media": {
      const media = kind.value;
      const type = typeOf(media);
      // A file part serves for an image too, and unlike an image part may stand in an assistant message.
      return own.has(part, Mark.image)
        ? { type: "image", image: dataOf(part, media), mediaType: type === ANY_IMAGE ? undefined : type }
        : {
            type: "file",
            data: taggedData(part, media, out) ?? dataOf(part, media),
            mediaType: type || ANY_FILE,
            filename: media.filename || undefined,
          };
    }
    default:
      return { type: "text", text: readable(part) };
  }
}

function dataOf(part: Part, media: Media): string | undefined {
  return (own.has(part, DATA_URL) ? undefined : base64Of(media)) ?? urlOf(media);
}

function writeOutput(part: ResultPart, out: BlockWriter): JsonObject {
  const { parts, isError, callId } = part.kind.value;
  if (own.has(part, SDK_DENIED))
    return object({ type: SDK_DENIED, reason: readableText(parts) || undefined });
  if (own.has(part, Mark.list) || parts.some((inner) => readable(inner) === undefined)) {
    if (isError)
      out.note(NoteKind.FIELD_LEFT_OUT, "A result with media cannot say that it is an error.", callId);
    return object({ type: "content", value: parts.map((inner) => writeOutputPart(inner, out)) });
  }
  const [only] = parts;
  const prefix = isError ? "error-" : "";
  return only?.kind.case === "json" && parts.length === 1
    ? object({ type: `${prefix}json`, value: jsonOf(only) })
    : object({ type: `${prefix}text`, value: readableText(parts) });
}

function writeOutputPart(part: Part, out: BlockWriter): Json {
  const { kind } = part;
  if (kind.case === "opaque") return jsonOf(part);
  if (kind.case !== "media") return out.block(part, { type: "text", text: readable(part) });
  const media = kind.value;
  const filename = media.filename || undefined;
  const tagged = taggedData(part, media, out);
  if (tagged) return out.block(part, { type: "file", data: tagged, mediaType: typeOf(media), filename });
  const image = out.asImage(part, media);
  if (media.source.case === "fileId") {
    return out.block(part, { type: image ? "image-file-id" : "file-id", fileId: media.source.value });
  }
  if (media.source.case === "url" || own.has(part, DATA_URL)) {
    return out.block(part, { type: image ? "image-url" : "file-url", url: urlOf(media) });
  }
  return out.block(part, {
    type: image ? "image-data" : "file-data",
    data: base64Of(media),
    mediaType: typeOf(media) || ANY_FILE,
    filename: image ? undefined : filename,
  });
}

export const aiSdk: Dialect = {
  own,
  listKey: "messages",
  systemKeys: SYSTEM_KEYS,
  signers: SDK_SIGNERS,
  requiredKeys: ["input", "toolName", "value"],
  joins: ["calls"],
  rules: {
    callKey: "toolCallId",
    textOnlyErrors: true,
    joinsSystemPrompt: () => true,
    // The SDK's tools are functions, so none is stored or sent.
    toolFields: [],
    media: ANY_PROVIDER_MEDIA,
  },
  tools: undefined,
  recognizes: {
    body: (body) =>
      body.has("modelId", "totalUsage", "responseMessages") || body.get("response").get("messages").isList,
    entry: (entry) => entry.has("providerOptions") && !entry.has("parts"),
    block: (block) =>
      block.hasType(/^(tool-[\w-]+|reasoning)$/) || block.has("image", "mediaType", "providerOptions"),
  },
  readResponse,
  readSystem,
  readEntry,
  accepts,
  write,
};
