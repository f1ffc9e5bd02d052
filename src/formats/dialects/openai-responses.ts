import { Format, type Message, NoteKind, type Part, Role } from "../../common/api.js";
import { OPENAI_FORMATS } from "../../common/tool-pairs.js";
import { contentMessage, keepExtraFields, listMark, readContent, typedOrOpaque } from "../block-reader.js";
import { type BlockWriter, jsonOf, Mark } from "../block-writer.js";
import type { Dialect, ProviderResponse } from "../dialect.js";
import { Input } from "../input.js";
import { isObject, type Json, type JsonObject, object, objectsIn, stringifyJson } from "../json.js";
import {
  ANY_IMAGE,
  fileIdOf,
  fromFileId,
  isCommonImage,
  isFileOf,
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
  callPart,
  isCall,
  isResult,
  newMessage,
  opaquePart,
  type Place,
  placeOf,
  readable,
  readableText,
  reasoningPart,
  resultPart,
  signed,
  textPart,
} from "../parts.js";
import { FormatFields } from "../provider-fields.js";
import { readDefinition, type ToolFormat } from "../tool-definitions.js";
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
import { clearHostedResult, hostedToolOf } from "./responses-hosted-tools.js";

const own = new FormatFields(Format.OPENAI_RESPONSES);

const ROLES = { system: Role.SYSTEM, developer: Role.SYSTEM, user: Role.USER, assistant: Role.ASSISTANT };
/** The items with which a caller answers a hosted tool. */
const ANSWER = /_call_output$|_approval_response$/;

/** Marks an opaque block that stood in a message's content, and is not an item. */
const CONTENT = "content";
/** Marks reasoning with the lengths of the summaries that its text joins, such as `summary:120,85`. */
const SUMMARY = "summary:";
const SUMMARY_GAP = "\n\n";

function readResponse(body: Input): ProviderResponse | undefined {
  if (!body.get("output").isList || body.get("type").present || body.get("role").present) return undefined;
  const usage = body.get("usage");
  const reason = body.get("incomplete_details").get("reason");
  return {
    messages: body.get("output").items.flatMap(readEntry),
    id: body.get("id"),
    model: body.get("model"),
    finishReason: reason.present ? reason : body.get("status"),
    rawUsage: usage,
    usage: openAiUsage(usage, "input_tokens", "output_tokens"),
  };
}

function readSystem(prompt: Input): Message | undefined {
  return prompt.text ? newMessage(Role.SYSTEM, [textPart(prompt.text)]) : undefined;
}

function readEntry(item: Input): Message[] {
  const type = item.get("type").text;
  const isReference = !item.get("role").present && !item.get("content").present && item.get("id").present;
  if (type === "message" || (type === undefined && !isReference)) return [readMessage(item)];
  const part = typedItem(item, type);
  if (part)
    return [
      newMessage(isResult(part) ? Role.TOOL : Role.ASSISTANT, [
        keepExtraFields(openAiResponses, part, item, writeItem),
      ]),
    ];
  const named = Object.hasOwn(ROLES, item.get("role").text ?? "");
  const role = named ? item.role(ROLES) : ANSWER.test(type ?? "") ? Role.TOOL : Role.ASSISTANT;
  return [newMessage(role, [opaquePart(own.format, item.object())])];
}

function readMessage(item: Input): Message {
  const role = item.role(ROLES);
  const content = item.get("content");
  const parts = readContent(content, (block) => readBlock(block, placeOf(role)));
  const message = contentMessage(openAiResponses, role, parts, content);
  own.mark(
    message,
    role === Role.SYSTEM && Mark.inline,
    role === Role.ASSISTANT && content.isList && Mark.list,
  );
  return keepExtraFields(openAiResponses, message, item, (owner, out) => writeMessage(owner, parts, out));
}

function typedItem(item: Input, type: string | undefined): Part | undefined {
  const custom = type?.startsWith(CUSTOM) && CUSTOM;
  switch (type) {
    case "function_call":
    case "custom_tool_call": {
      if (isEmptyCall(item)) return undefined;
      const id = item.get("call_id").nonEmpty();
      const given = item.get(custom ? "input" : "arguments");
      // Some compatible servers give the arguments as an object, or as null if there are none.
      const text = isObject(given.value)
        ? stringifyJson(given.value)
        : given.value === null
          ? ""
          : given.string();
      const call = callPart({ id, name: item.get("name").nonEmpty(), arguments: text });
      return own.mark(call, custom || (isObject(given.value) && Mark.object));
    }
    case "function_call_output":
    case "custom_tool_call_output": {
      const output = item.get("output");
      const parts = readContent(output, (block) => readBlock(block, "result"));
      return own.mark(
        resultPart({ callId: item.get("call_id").nonEmpty(), parts }),
        custom,
        listMark(output),
      );
    }
    case "reasoning": {
      const texts = item.get("summary").items.map((summary) => summary.get("text").string());
      const part = signed(
        reasoningPart(texts.join(SUMMARY_GAP)),
        item.get("encrypted_content").text,
        own.format,
      );
      return own.mark(part, SUMMARY + texts.map((text) => text.length).join(","));
    }
    default:
      return undefined;
  }
}

/** Some servers give an empty call beside the text. It is opaque, and a context leaves it out. */
function isEmptyCall(item: Input): boolean {
  return (
    item.hasType(/^(function|custom_tool)_call$/) &&
    (item.get("name").text === "" || item.get("call_id").text === "")
  );
}

function readBlock(block: Input, place: Place): Part {
  const part = typedOrOpaque(openAiResponses, block, place, typedBlock(block), (typed, out) =>
    writeBlock(typed, place, out),
  );
  return own.mark(part, part.kind.case === "opaque" && CONTENT);
}

function typedBlock(block: Input): Part | undefined {
  switch (block.get("type").text) {
    case "input_text":
    case "output_text":
      return textPart(block.get("text").string());
    case REFUSAL:
      return own.mark(textPart(block.get(REFUSAL).string()), REFUSAL);
    case "input_image": {
      const url = block.get("image_url").text;
      const file = fromFileId(block.get("file_id").text);
      const part = url ? urlPart(url, ANY_IMAGE) : file && mediaPart(file, ANY_IMAGE);
      return part && own.mark(part, Mark.image);
    }
    case "input_file":
      return readFile(own, block);
    default:
      return undefined;
  }
}

function accepts(part: Part, place: Place, strict: boolean): boolean {
  const { kind } = part;
  // A context accepts even reasoning that it will drop, because it must then drop the next items' ids too.
  if (kind.case === "reasoning") return own.owns(part) || (strict && part.signatureFormat === own.format);
  if (kind.case === "opaque") return !strict || !isEmptyCall(new Input(jsonOf(part), ""));
  if (kind.case !== "media") return true;
  if (place === "assistant" || (strict && isUncommonImage(kind.value))) return false;
  if (own.owns(part)) return true;
  if (place === "system") return false;
  const media = kind.value;
  if (isFileOf(part, OPENAI_FORMATS)) return true;
  return isPortable(media) && (isCommonImage(media) || typeOf(media) === PDF);
}

interface Item {
  json: Json;
  message: Message;
}

function* write(messages: readonly Message[], out: BlockWriter): Steps<JsonObject> {
  const [first] = messages;
  const instructs =
    first?.role === Role.SYSTEM &&
    !own.owns(first) &&
    first.parts.every((part) => readable(part) && !own.owns(part));
  const rest = instructs ? messages.slice(1) : messages;
  const items: Item[] = [];
  for (const message of out.each(rest)) {
    yield;
    for (const json of writeItems(message, out)) items.push({ json, message });
  }
  const [only] = rest;
  const bare = !out.strict && only && rest.length === 1 && own.has(only, Mark.bare);
  return object({
    instructions: instructs ? readableText(first.parts) : undefined,
    input: bare
      ? readableText(only.parts)
      : out.strict
        ? repairItemIds(items, out)
        : items.map(({ json }) => json),
  });
}

function isContent(part: Part): boolean {
  return readable(part) !== undefined || part.kind.case === "media" || own.has(part, CONTENT);
}

function writeItems(message: Message, out: BlockWriter): Json[] {
  // The API takes an assistant's texts as a list only in a message that it wrote itself.
  const gathers = message.role !== Role.ASSISTANT || own.has(message, Mark.list);
  const runs: (Part | Part[])[] = message.parts.length > 0 ? [] : [[]];
  for (const part of message.parts) {
    const last = runs.at(-1);
    if (!isContent(part)) runs.push(part);
    else if (gathers && Array.isArray(last)) last.push(part);
    else runs.push([part]);
  }
  return runs.map((run) => (Array.isArray(run) ? writeMessage(message, run, out) : writeItem(run, out)));
}

function writeMessage(message: Message, parts: readonly Part[], out: BlockWriter): JsonObject {
  const role = placeOf(message.role);
  return out.block(message, {
    role,
    content: out.content(message, parts, (part) => writeBlock(part, role, out)),
  });
}

function writeItem(part: Part, out: BlockWriter): Json {
  if (isCall(part)) {
    const { id, name, arguments: text } = part.kind.value;
    return own.has(part, CUSTOM)
      ? out.block(part, { type: "custom_tool_call", call_id: id, name, input: text })
      : out.block(part, {
          type: "function_call",
          call_id: id,
          name,
          arguments: out.inputAsGiven(part),
        });
  }
  if (isResult(part)) {
    const { callId, parts } = part.kind.value;
    const custom = own.has(part, CUSTOM) || own.has(out.callOf(part), CUSTOM);
    return out.block(part, {
      type: custom ? "custom_tool_call_output" : "function_call_output",
      call_id: callId,
      output: parts.length > 0 ? out.content(part, parts, (inner) => writeBlock(inner, "result", out)) : "",
    });
  }
  if (part.kind.case !== "reasoning") return jsonOf(part);
  return out.block(part, {
    type: "reasoning",
    summary: summaries(part, part.kind.value.text).map((text) => object({ type: "summary_text", text })),
    encrypted_content: part.signature || undefined,
  });
}

function summaries(part: Part, text: string): string[] {
  const lengths = own.markValue(part, SUMMARY)?.match(/\d+/g);
  let start = 0;
  const texts = (lengths ?? []).map((length) => {
    const piece = text.slice(start, start + Number(length));
    start += piece.length + SUMMARY_GAP.length;
    return piece;
  });
  return texts.join(SUMMARY_GAP) === text ? texts : text ? [text] : [];
}

function writeBlock(part: Part, place: Place, out: BlockWriter): Json {
  const { kind } = part;
  if (kind.case === "opaque") return jsonOf(part);
  if (kind.case === "media") {
    const media = kind.value;
    if (!out.asImage(part, media))
      return out.block(part, { type: "input_file", ...fileMembers(own, part, media) });
    const image = { type: "input_image", image_url: urlOf(media), file_id: fileIdOf(media), detail: "auto" };
    return limitDetail(out.block(part, image), media, out);
  }
  const text = readable(part);
  if (own.has(part, REFUSAL)) return out.block(part, { type: REFUSAL, refusal: text });
  return out.block(
    part,
    place === "assistant" ? { type: "output_text", text, annotations: [] } : { type: "input_text", text },
  );
}

/**
 * The API ties a reasoning item to the items that followed it, by their ids, and refuses either without
 * the other. It also refuses an id that comes twice. Working backwards shows what follows each reasoning.
 */
function repairItemIds(items: readonly Item[], out: BlockWriter): Json[] {
  const firstUse = new Map(
    items.toReversed().map((item) => [isObject(item.json) && item.json.get("id"), item]),
  );
  const repeats = (item: Item, id: Json | undefined) => Boolean(id) && firstUse.get(id) !== item;
  const lost = new Set<Item>();
  const untie = (item: Item) => {
    if (!withoutId(item, out)) lost.add(item);
  };
  let tied: Item[] = [];
  let followed = false;
  for (const item of items.toReversed()) {
    const id = isObject(item.json) ? item.json.get("id") : undefined;
    if (!isObject(item.json) || item.json.get("type") !== "reasoning") {
      if (repeats(item, id)) untie(item);
      followed = item.message.role === Role.ASSISTANT && !repeats(item, id);
      if (followed) tied.push(item);
      else if (item.message.role !== Role.ASSISTANT) tied = [];
      continue;
    }
    if (!id || repeats(item, id) || !followed) {
      lost.add(item);
      const text = "A reasoning item has no id of its own, or lacks the item that followed it.";
      out.note(NoteKind.REASONING_LEFT_OUT, text, "", item.message.id);
      tied.forEach(untie);
      followed = false;
    }
    tied = [];
  }
  for (const item of afterCutSteps(items, out.options.stepsAfterGaps)) untie(item);
  return items.filter((item) => !lost.has(item)).map(({ json }) => json);
}

/** The assistant items from a cut inside a turn to the next reasoning. Their own reasoning item may have been cut. */
function* afterCutSteps(items: readonly Item[], stepsAfterGaps?: ReadonlySet<string>): Iterable<Item> {
  let exposed = false;
  for (const item of items) {
    const { id, role, parts } = item.message;
    exposed ||= stepsAfterGaps?.has(id) ?? false;
    if (role === Role.USER || parts.some(({ kind }) => kind.case === "reasoning")) exposed = false;
    if (exposed && role === Role.ASSISTANT && !isHosted(item.message)) yield item;
  }
}

function isHosted({ parts }: Message): boolean {
  return parts.some((part) => part.kind.case === "opaque" && !isContent(part));
}

/** Removes an item's id. Returns false for a hosted tool's item, which is invalid without one. */
function withoutId({ json, message }: Item, out: BlockWriter): boolean {
  if (!isObject(json) || !json.get("id")) return true;
  if (isHosted(message)) {
    out.note(NoteKind.OPAQUE_LEFT_OUT, "An item repeats an id, or lacks its reasoning item.", "", message.id);
    return false;
  }
  out.note(NoteKind.FIELD_LEFT_OUT, "An item's id is a repeat, or lacks its reasoning item.", "", message.id);
  json.delete("id");
  json.delete("status");
  const content = json.get("content");
  if (json.get("role") === "assistant" && Array.isArray(content)) {
    json.set(
      "content",
      objectsIn(content)
        .map((block) => block.get("text") ?? block.get(REFUSAL) ?? "")
        .join("\n"),
    );
  }
  return true;
}

const tools: ToolFormat = {
  read: (fields) =>
    fields
      .get("tools")
      .items.map((tool) =>
        tool.hasType(/^function$/) ? readDefinition(tool, tool.get("parameters").value) : undefined,
      ),
  // Unless told otherwise, this API makes a schema strict, and with it every argument required.
  write: (list) =>
    object({
      tools: list.map(({ name, description, schema }) =>
        object({ type: "function", name, description, parameters: schema, strict: false }),
      ),
    }),
};

export const openAiResponses: Dialect = {
  own,
  listKey: "input",
  systemKeys: ["instructions"],
  signers: [Format.OPENAI_RESPONSES],
  requiredKeys: ["output", "summary", "arguments"],
  unsendableKeys: ["parsed", "parsed_arguments"],
  notNull: { key: "status", inTypes: /^reasoning$/ },
  joins: [],
  rules: {
    callId: /^.{1,64}$/s,
    toolName: OPENAI_TOOL_NAME,
    hostedToolOf,
    clearHostedResult,
    hasImageBlocks: true,
    toolFields: ["tools"],
    media: OPENAI_MEDIA,
  },
  tools,
  recognizes: {
    entry: (entry) => entry.has("type") && entry.has("call_id", "id", "summary") && !entry.has("role"),
    block: (block) => block.hasType(/^(input_(text|image|file)|output_text)$/),
  },
  readResponse,
  readSystem,
  readEntry,
  accepts,
  write,
};
