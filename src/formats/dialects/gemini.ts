import { Format, type Media, type Message, NoteKind, type Part, Role } from "../../common/api.js";
import { contentMessage, keepExtraFields, typedOrOpaque } from "../block-reader.js";
import { type BlockWriter, jsonOf, Mark } from "../block-writer.js";
import type { Dialect, ProviderResponse } from "../dialect.js";
import { Input } from "../input.js";
import { isObject, type Json, type JsonObject, object, stringifyJson } from "../json.js";
import { ANY_IMAGE, base64Of, fromBase64, isRefusedData, mediaPart, typeOf } from "../media.js";
import { GEMINI_MEDIA } from "../media-rules.js";
import type { Steps } from "../pace.js";
import {
  callPart,
  isCall,
  isResult,
  jsonPart,
  newMessage,
  type Place,
  placeOf,
  type ResultPart,
  readable,
  readableText,
  reasoningPart,
  resultPart,
  signed,
  textPart,
} from "../parts.js";
import { FormatFields, type Owner } from "../provider-fields.js";
import { UNSIGNED_CALL } from "../signatures.js";
import { withGeminiSignatures } from "./chat-signatures.js";
import { geminiTools } from "./gemini-tools.js";

const own = new FormatFields(Format.GEMINI);

const ROLES = { user: Role.USER, model: Role.ASSISTANT, function: Role.USER, tool: Role.USER };
const MEDIA_TYPES = /^(image\/(png|jpe?g|webp|hei[cf])|application\/pdf)$|^(audio|video|text)\//;
const RESULT_MEDIA_TYPES = /^(image\/(png|jpeg|webp)|application\/pdf|text\/plain)$/;
/** Addresses that Gemini cannot fetch, such as Bedrock's `s3://`. */
const FOREIGN_ADDRESS = /^(?!(https?|gs):)[a-z][a-z\d+.-]*:/i;
/** Addresses whose type Gemini knows by itself. */
const KNOWN_ADDRESS = /^https:\/\/(((www|m)\.)?youtube\.com|youtu\.be|generativelanguage\.googleapis\.com)\//;

/** Marks bytes that were in URL-safe base64, as the Python SDK writes them. */
const URL_SAFE = "url-safe";
/** Marks an empty thought that came as one. */
const THOUGHT = "thought";

const snakeCase = (key: string): string => key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

/** The API takes each key in either spelling. One in snake case is added to `marks`. */
export function field(input: Input, key: string, marks?: string[]): Input {
  const snake = input.get(snakeCase(key));
  if (input.get(key).present || !snake.present) return input.get(key);
  marks?.push(snakeCase(key));
  return snake;
}

function spell(owner: Owner, key: string): string {
  return own.owns(owner) && own.has(owner, snakeCase(key)) ? snakeCase(key) : key;
}

function readResponse(body: Input): ProviderResponse | undefined {
  const feedback = field(body, "promptFeedback");
  if (!body.get("candidates").present && !feedback.present) return undefined;
  const candidates = body.get("candidates").present ? body.get("candidates").list() : [];
  const [first] = candidates;
  const content = first?.get("content");
  const usage = field(body, "usageMetadata");
  const count = (key: string) => field(usage, key).count();
  return {
    messages: content?.get("parts").present ? [readContent(content, Role.ASSISTANT)] : [],
    choices: candidates.length,
    id: field(body, "responseId"),
    model: field(body, "modelVersion"),
    finishReason: first ? field(first, "finishReason") : field(feedback, "blockReason"),
    rawUsage: usage,
    usage: {
      inputTokens: count("promptTokenCount") + count("toolUsePromptTokenCount"),
      cacheReadTokens: count("cachedContentTokenCount"),
      outputTokens: count("candidatesTokenCount") + count("thoughtsTokenCount"),
      reasoningTokens: count("thoughtsTokenCount"),
    },
  };
}

function readSystem(prompt: Input, key: string): Message | undefined {
  if (prompt.text === "") return undefined;
  const message = prompt.text
    ? own.mark(newMessage(Role.SYSTEM, [textPart(prompt.text)]), Mark.bare)
    : readContent(prompt, Role.SYSTEM);
  return own.mark(message, key.includes("_") && key);
}

function readEntry(entry: Input): Message[] {
  return [readContent(entry, entry.get("role").present ? entry.role(ROLES) : Role.USER)];
}

function readContent(content: Input, role: Role): Message {
  content.object();
  const given = content.get("parts");
  // Google's own curl examples give a lone part without its list.
  if (isObject(given.value)) content.object().set("parts", [given.value]);
  const parts = content
    .get("parts")
    .list()
    .map((part) => readPart(part, placeOf(role)));
  return keepExtraFields(gemini, contentMessage(gemini, role, parts), content, writeContent);
}

function readPart(block: Input, place: Place): Part {
  const marks: string[] = [];
  const typed = typedPart(block, marks);
  const part =
    typed && own.mark(signed(typed, field(block, "thoughtSignature", marks).text, own.format), ...marks);
  return typedOrOpaque(gemini, block, place, part, writePart);
}

function typedPart(block: Input, marks: string[]): Part | undefined {
  const call = field(block, "functionCall", marks);
  if (call.present) {
    if (isEmptyCall(call)) return undefined;
    const id = call.get("id").text;
    const args = stringifyJson(call.get("args").value ?? new Map());
    return callPart({ id, idGenerated: !id, name: call.get("name").nonEmpty(), arguments: args });
  }
  const response = field(block, "functionResponse", marks);
  if (response.present) return readResult(response);
  const inline = field(block, "inlineData", marks);
  const file = field(block, "fileData", marks);
  if (inline.present || file.present) {
    const given = inline.get("data").text ?? "";
    const uri = field(file, "fileUri", marks).text;
    const standard = given.replaceAll("-", "+").replaceAll("_", "/");
    marks.push(Mark.file, ...(standard === given ? [] : [URL_SAFE]));
    const source = uri ? ({ case: "url", value: uri } as const) : fromBase64(standard);
    return source && mediaPart(source, field(uri ? file : inline, "mimeType", marks).text);
  }
  if (!block.get("text").present) return undefined;
  const text = block.get("text").string();
  if (block.get("thought").value !== true) return textPart(text);
  marks.push(THOUGHT);
  return reasoningPart(text);
}

/** Such a call is opaque, and a context leaves it out. */
function isEmptyCall(call: Input): boolean {
  return isObject(call.value) && (call.value.size === 0 || call.get("name").text === "");
}

/** By Gemini's convention, `output` holds a plain result and `error` a failure. */
function readResult(response: Input): Part {
  const id = response.get("id").text;
  const value = response.get("response");
  const [key, inner] = isObject(value.value) && value.value.size === 1 ? ([...value.value][0] ?? []) : [];
  const isError = key === "error" && Boolean(inner);
  const parts: Part[] = [];
  if (typeof inner === "string" && (isError || key === "output")) parts.push(textPart(inner));
  else if (value.present) parts.push(jsonPart((isError ? inner : value.value) ?? null));
  for (const media of response.get("parts").items) parts.push(readPart(media, "result"));
  return resultPart({ callId: id, idGenerated: !id, name: response.get("name").nonEmpty(), isError, parts });
}

function accepts(part: Part, place: Place, strict: boolean): boolean {
  const { kind } = part;
  if (kind.case === "reasoning") return own.has(part, THOUGHT) || part.signatureFormat === own.format;
  if (strict && kind.case === "opaque") {
    const block = new Input(jsonOf(part), "");
    return (
      !isEmptyCall(field(block, "functionCall")) &&
      !isRefusedData(field(block, "inlineData").get("data").text)
    );
  }
  if (kind.case !== "media") return true;
  if (strict && !isReadable(kind.value, place)) return false;
  if (own.has(part, Mark.file)) return true;
  const { source } = kind.value;
  if (place === "system" || source.case === "fileId") return false;
  if (source.case === "url") return place !== "result" && !FOREIGN_ADDRESS.test(source.value);
  return mimeTypeOf(kind.value) !== undefined;
}

function isReadable(media: Media, place: Place): boolean {
  const type = mimeTypeOf(media) ?? assumedType(media);
  if (!type) return media.source.case === "url" && KNOWN_ADDRESS.test(media.source.value);
  return (place === "result" ? RESULT_MEDIA_TYPES : MEDIA_TYPES).test(type);
}

/** Other formats give an image's address without a type, and Gemini needs one. */
function assumedType(media: Media): string | undefined {
  return media.source.case === "url" && typeOf(media) === ANY_IMAGE ? "image/jpeg" : undefined;
}

function mimeTypeOf(media: Media): string | undefined {
  const type = typeOf(media);
  return type && type !== ANY_IMAGE ? type : undefined;
}

function* write(messages: readonly Message[], out: BlockWriter): Steps<JsonObject> {
  const prompts: Message[] = [];
  const contents: Json[] = [];
  for (const message of out.each(messages)) {
    yield;
    if (message.role === Role.SYSTEM) {
      if (contents.length > 0)
        out.note(NoteKind.CONTENT_MOVED, "A later system message joined the system prompt.");
      prompts.push(message);
    } else {
      const turns = out.strict ? splitResults(signFirstCall(message, out), out) : [message];
      for (const turn of turns) contents.push(writeContent(turn, out));
    }
  }
  const [first] = prompts;
  if (!first) return object({ contents });
  const parts = prompts.flatMap((prompt) => prompt.parts);
  const bare = !out.strict && prompts.length === 1 && own.has(first, Mark.bare);
  const prompt = bare ? readableText(parts) : writeContent({ ...first, parts }, out);
  return object({ [spell(first, "systemInstruction")]: prompt, contents });
}

/** Gemini takes what follows the results in one turn for the model's own words, and refuses the request. */
function splitResults(message: Message, out: BlockWriter): Message[] {
  const results = message.parts.filter(isResult);
  const rest = message.parts.filter((part) => !isResult(part));
  if (results.length === 0 || rest.length === 0) return [message];
  out.note(NoteKind.CONTENT_MOVED, "What stood beside the results has a turn of its own.");
  return [results, rest].map((parts) => ({ ...message, parts }));
}

/** Gemini 3 needs a signature on each step's first call. Older turns get one too, so that a prefix never changes. */
function signFirstCall(message: Message, out: BlockWriter): Message {
  const call = message.parts.find(isCall);
  if (!call || call.signature) return message;
  out.note(
    NoteKind.SIGNATURE_ADDED,
    "A call that Gemini did not sign is marked as such.",
    call.kind.value.id,
  );
  const parts = message.parts.map((part) =>
    part === call ? signed(part, btoa(UNSIGNED_CALL), own.format) : part,
  );
  return { ...message, parts };
}

function writeContent(message: Message, out: BlockWriter): JsonObject {
  const role = { system: undefined, user: "user", assistant: "model" }[placeOf(message.role)];
  return out.block(message, { role, parts: message.parts.map((part) => writePart(part, out)) });
}

function writePart(part: Part, out: BlockWriter): Json {
  if (part.kind.case === "opaque") return jsonOf(part);
  const [key, value] = payload(part, out);
  return out.block(part, {
    [spell(part, key)]: value,
    thought: part.kind.case === "reasoning" || undefined,
    [spell(part, "thoughtSignature")]: part.signature || undefined,
  });
}

function payload(part: Part, out: BlockWriter): [string, Json | undefined] {
  if (isResult(part)) return ["functionResponse", writeResult(part, out)];
  const { kind } = part;
  switch (kind.case) {
    case "reasoning":
      return ["text", kind.value.text];
    case "toolCall": {
      const { id, idGenerated, name } = kind.value;
      return [
        "functionCall",
        object({ id: idGenerated ? undefined : id, name, args: out.input(kind.value) }),
      ];
    }
    case "media": {
      const { source } = kind.value;
      const mimeType = mimeTypeOf(kind.value) ?? (out.strict ? assumedType(kind.value) : undefined);
      if (out.strict && mimeType && mimeType !== kind.value.mediaType && source.case === "url") {
        out.note(NoteKind.MEDIA_TYPE_CORRECTED, `An address with no type is sent as ${mimeType}.`);
      }
      const type = { [spell(part, "mimeType")]: mimeType };
      if (source.case === "url")
        return ["fileData", object({ ...type, [spell(part, "fileUri")]: source.value })];
      const data = base64Of(kind.value);
      const spelt = own.has(part, URL_SAFE) ? data?.replaceAll("+", "-").replaceAll("/", "_") : data;
      return ["inlineData", object({ ...type, data: spelt })];
    }
    default:
      return ["text", readable(part)];
  }
}

function writeResult(part: ResultPart, out: BlockWriter): JsonObject {
  const { callId, idGenerated, isError, parts } = part.kind.value;
  const texts = parts.filter((inner) => readable(inner) !== undefined);
  const others = parts.filter((inner) => readable(inner) === undefined);
  const value = texts[0] && texts.length === 1 ? jsonOf(texts[0]) : readableText(texts);
  const media = others.map((inner) => writePart(inner, out));
  // As text, a `$ref` is not taken for a reference to one of the result's files.
  const quoted = out.strict && hasLooseRef(value, displayNames(media));
  const wrapped =
    out.strict &&
    !isError &&
    isObject(value) &&
    (value.has("error") || (value.has("output") && value.size > 1));
  if (quoted || wrapped)
    out.note(NoteKind.RESULT_WRAPPED, "A result has keys that Gemini reserves, and was wrapped.", callId);
  const safe = quoted ? stringifyJson(value) : value;
  return object({
    id: idGenerated || out.callOf(part)?.kind.value.idGenerated ? undefined : callId,
    name: out.toolName(part),
    response:
      isObject(safe) && !isError && !wrapped ? safe : object({ [isError ? "error" : "output"]: safe }),
    parts: media.length > 0 ? media : undefined,
  });
}

function displayNames(media: Json[]): string[] {
  return new Input(media, "").items.flatMap((part) =>
    ["inlineData", "fileData"].flatMap((key) => field(field(part, key), "displayName").text ?? []),
  );
}

function hasLooseRef(value: Json, names: readonly (Json | undefined)[]): boolean {
  if (Array.isArray(value)) return value.some((item) => hasLooseRef(item, names));
  if (!isObject(value)) return false;
  return (value.has("$ref") && !names.includes(value.get("$ref"))) || hasLooseRef([...value.values()], names);
}

export const gemini: Dialect = {
  own,
  listKey: "contents",
  systemKeys: ["systemInstruction", "system_instruction"],
  sdkOptionsKey: "config",
  signers: [Format.GEMINI],
  requiredKeys: [
    "role",
    "id",
    "args",
    "response",
    "thoughtSignature",
    "thought_signature",
    "mimeType",
    "mime_type",
  ],
  joins: ["calls", "results", "replies"],
  rules: {
    toolName: /^[a-zA-Z_][\w.:-]{0,127}$/,
    userFirstAndLast: true,
    joinsSystemPrompt: () => true,
    toolFields: ["tools"],
    media: GEMINI_MEDIA,
  },
  tools: geminiTools,
  recognizes: {
    body: (body) => body.has("contents", "candidates", "promptFeedback"),
    entry: (entry) =>
      entry.has("parts") && !entry.has("id") && !entry.get("parts").items.some((part) => part.has("type")),
  },
  readResponse,
  readSystem,
  readEntry,
  prepare: withGeminiSignatures,
  accepts,
  write,
};
