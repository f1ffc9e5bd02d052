import { Format, type Message, MessageStatus, NoteKind, type Part, Role } from "../../common/api.js";
import { parseReferenceUrl } from "../../common/attachments.js";
import { limits } from "../../common/limits.js";
import { RESULT_KEYS, STEP_START, STOPPED_LABEL } from "../../common/marks.js";
import { contentMessage, keepExtraFields, typedOrOpaque } from "../block-reader.js";
import { type BlockWriter, jsonOf, Mark } from "../block-writer.js";
import type { Dialect } from "../dialect.js";
import { digest } from "../digest.js";
import { Input } from "../input.js";
import { isObject, type Json, type JsonObject, object, stringifyJson } from "../json.js";
import { ANY_FILE, isPortable, typeOf, urlOf, urlPart } from "../media.js";
import { ANY_PROVIDER_MEDIA } from "../media-rules.js";
import type { Steps } from "../pace.js";
import {
  callPart,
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
  SDK_SIGNERS,
  signatureOptions,
  UI_DENIED,
  withSignature,
} from "./ai-sdk-shared.js";

// A UI message holds a whole answer, and one part holds both a call and its result. It is stored as its
// steps, each an assistant message and a tool message, with its id as their group id.

const own = new FormatFields(Format.AI_SDK_UI);

const ROLES = { system: Role.SYSTEM, user: Role.USER, assistant: Role.ASSISTANT };

/** Marks a step that did not begin with a plain `step-start`. */
const UNMARKED = "unmarked";
const DYNAMIC = "dynamic-tool";

/** The `stopped` of a UI message whose last step was cut short. */
const STOPS = new Map([
  [MessageStatus.CANCELLED, "cancelled"],
  [MessageStatus.INTERRUPTED, "interrupted"],
]);

function readEntry(entry: Input): Message[] {
  const role = entry.role(ROLES);
  const blocks = entry.get("parts").list();
  const messages = (role === Role.ASSISTANT ? splitSteps(blocks) : [blocks]).flatMap((step) =>
    readStep(step, role),
  );
  const id = entry.get("id").text ?? "";
  const usable = Buffer.byteLength(id) <= limits.idBytes && /^\P{Cc}+$/u.test(id);
  const groupId = usable ? id : digest(id || stringifyJson(entry.object()));
  for (const message of messages) message.groupId = groupId;
  const envelope = new Map(entry.object()).set("parts", []);
  const [first = newMessage(role, [])] = messages;
  // A later step means that the answer went on, so only the last one can say that it stopped.
  const last = messages.findLast((message) => message.role === Role.ASSISTANT);
  if (last && last !== first && envelope.has("stopped")) {
    own.keep(last, object({}), object({ stopped: envelope.get("stopped") }));
    envelope.delete("stopped");
  }
  own.keep(first, object({ id: groupId, role: placeOf(role), parts: [] }), envelope);
  return messages;
}

function splitSteps(blocks: readonly Input[]): Input[][] {
  const steps: Input[][] = [[]];
  for (const [index, block] of blocks.entries()) {
    if (index > 0 && block.get("type").text === STEP_START) steps.push([]);
    steps.at(-1)?.push(block);
  }
  return steps;
}

function readStep(blocks: readonly Input[], role: Role): Message[] {
  const assistant = role === Role.ASSISTANT;
  const marked = assistant && blocks[0]?.get("type").text === STEP_START && blocks[0].object().size === 1;
  const results: Part[] = [];
  const parts = blocks.slice(marked ? 1 : 0).map((block) => {
    if (assistant && isClientTool(block)) return readTool(block, results);
    const typed = withSignature(typedPart(block), block.get("providerMetadata"));
    return typedOrOpaque(aiSdkUi, block, placeOf(role), typed, writePart);
  });
  const message = own.mark(contentMessage(aiSdkUi, role, parts), assistant && !marked && UNMARKED);
  return results.length > 0 ? [message, newMessage(Role.TOOL, results)] : [message];
}

function typedPart(block: Input): Part | undefined {
  switch (block.get("type").text) {
    case "text":
      return textPart(block.get("text").string());
    case "reasoning":
      return readReasoning(own, block, block.get("providerMetadata"));
    case "file": {
      const url = block.get("url").nonEmpty();
      // A reference has its own type, as the `data:` URL that it stands for has.
      const mediaType = parseReferenceUrl(url)?.mediaType ?? block.get("mediaType").text;
      return own.mark(urlPart(url, mediaType, block.get("filename").text), Mark.file);
    }
    default:
      return undefined;
  }
}

/** A call that the provider runs, or one that is half written, is opaque. */
function isClientTool(block: Input): boolean {
  const type = block.get("type").text ?? "";
  if (type !== DYNAMIC && !/^tool-./s.test(type)) return false;
  return block.get("providerExecuted").value !== true && block.get("state").text !== "input-streaming";
}

function readTool(block: Input, results: Part[]): Part {
  const type = block.get("type").string();
  const id = block.get("toolCallId").nonEmpty();
  const name = type === DYNAMIC ? block.get("toolName").nonEmpty() : type.slice("tool-".length);
  const state = block.get("state").string();
  const callHalf = new Map(block.object());
  if (state.startsWith("output-")) {
    const resultHalf = new Map([...callHalf].filter(([key]) => RESULT_KEYS.includes(key)));
    for (const key of RESULT_KEYS) callHalf.delete(key);
    callHalf.set("state", "input-available");
    const { value, text } = block.get(state === "output-available" ? "output" : "errorText");
    const parts = value === undefined ? [] : [text === undefined ? jsonPart(value) : textPart(text)];
    const result = own.mark(
      resultPart({ callId: id, name, isError: state !== "output-available", parts }),
      state === UI_DENIED && UI_DENIED,
    );
    results.push(keepExtraFields(aiSdkUi, result, new Input(resultHalf, block.path), writeResult));
  }
  const call = callPart({ id, name, arguments: stringifyJson(block.get("input").value ?? new Map()) });
  const part = withSignature(own.mark(call, type === DYNAMIC && DYNAMIC), block.get("callProviderMetadata"));
  return keepExtraFields(aiSdkUi, part, new Input(callHalf, block.path), writePart);
}

function accepts(part: Part, place: Place, strict: boolean): boolean {
  const { kind } = part;
  if (place === "result") return readable(part) !== undefined;
  if (kind.case === "reasoning") return acceptsReasoning(own, part);
  if (kind.case === "media") {
    const { source } = kind.value;
    const isReference = !strict && source.case === "url" && parseReferenceUrl(source.value) !== undefined;
    return place !== "system" && (own.has(part, Mark.file) || isPortable(kind.value) || isReference);
  }
  if (kind.case !== "opaque" || !strict) return true;
  const block = jsonOf(part);
  return !isObject(block) || block.get("state") !== "input-streaming";
}

function* write(messages: readonly Message[], out: BlockWriter): Steps<JsonObject> {
  const { showStops } = out.options;
  const entries: JsonObject[] = [];
  const ids = new Set<string>();
  const toolParts = new Map<Part | undefined, JsonObject>();
  let answer: { groupId: string; entry: JsonObject; parts: Json[] } | undefined;

  const begin = (message: Message, role: Role): Json[] => {
    const parts: Json[] = [];
    const wanted = message.groupId || message.id || `message-${entries.length}`;
    // A UI keys its list by id. An id stays repeated only when GetChain reproduces the original.
    const repeats = ids.has(wanted) && (out.strict || message.role === Role.TOOL || !message.groupId);
    const id = repeats ? `${wanted}-${entries.length}` : wanted;
    ids.add(id);
    const entry = out.block(message, { id, role: placeOf(role), parts });
    entries.push(entry);
    answer = role === Role.ASSISTANT ? { groupId: message.groupId, entry, parts } : undefined;
    return parts;
  };

  for (const message of out.each(messages)) {
    yield;
    for (const result of message.parts.filter(isResult)) {
      let toolPart = toolParts.get(out.callOf(result));
      if (!toolPart) {
        const { callId } = result.kind.value;
        out.note(
          NoteKind.RESULT_WITHOUT_CALL,
          "A result's call is not on this page, so its input is unknown.",
          callId,
        );
        toolPart = object({
          type: `tool-${result.kind.value.name || "unknown"}`,
          toolCallId: callId,
          input: new Map(),
        });
        (answer?.parts ?? begin(message, Role.ASSISTANT)).push(toolPart);
      }
      addResult(toolPart, result, out);
    }
    const rest = message.parts.filter((part) => !isResult(part));
    if (rest.length === 0 && message.parts.length > 0) continue;
    const assistant = message.role === Role.ASSISTANT;
    const continues = assistant && answer?.groupId === message.groupId && !own.has(message, Mark.apart);
    if (continues) answer?.entry.delete("stopped");
    // Metadata often arrives as a streamed answer ends, so a later step's replaces an earlier one's.
    if (continues) for (const [key, value] of out.block(message, {})) answer?.entry.set(key, value);
    const parts = continues && answer ? answer.parts : begin(message, message.role);
    const stopped = STOPS.get(message.status) ?? message.labels[STOPPED_LABEL];
    if (stopped && showStops) answer?.entry.set("stopped", stopped);
    if (assistant && (!own.has(message, UNMARKED) || (continues && out.strict)))
      parts.push(object({ type: STEP_START }));
    for (const part of rest) {
      const block = writePart(part, out);
      if (stopped && (showStops || out.strict) && isObject(block)) {
        if (block.get("state") === "input-streaming") continue;
        if (block.get("state") === "streaming") block.set("state", "done");
      }
      if (isObject(block) && part.kind.case === "toolCall") toolParts.set(part, block);
      if (isObject(block) && message.status === MessageStatus.STREAMING && block.has("text"))
        block.set("state", "streaming");
      parts.push(block);
    }
  }
  return object({ messages: entries });
}

function addResult(toolPart: JsonObject, result: ResultPart, out: BlockWriter): void {
  for (const [key, value] of writeResult(result, out)) toolPart.set(key, value);
  // The SDK refuses an output beside an approval that was never given.
  const approval = toolPart.get("approval");
  const granted = isObject(approval) && approval.get("approved") === true;
  if (out.strict && !granted && !own.has(result, UI_DENIED)) toolPart.delete("approval");
}

function writeResult(part: ResultPart, out: BlockWriter): JsonObject {
  const { parts, isError } = part.kind.value;
  if (own.has(part, UI_DENIED)) return out.block(part, { state: UI_DENIED });
  if (isError) return out.block(part, { state: "output-error", errorText: readableText(parts) });
  const output = parts[0] && parts.length === 1 ? jsonOf(parts[0]) : readableText(parts);
  return out.block(part, { state: "output-available", output });
}

function writePart(part: Part, out: BlockWriter): Json {
  const { kind } = part;
  const providerMetadata = signatureOptions(part);
  switch (kind.case) {
    case "opaque":
      return jsonOf(part);
    case "reasoning":
      return out.block(part, { type: "reasoning", text: kind.value.text, providerMetadata });
    case "media": {
      const media = kind.value;
      const filename = media.filename || undefined;
      return out.block(part, {
        type: "file",
        mediaType: typeOf(media) || ANY_FILE,
        filename,
        url: urlOf(media),
        providerMetadata,
      });
    }
    case "toolCall": {
      const { id, name } = kind.value;
      return out.block(part, {
        ...(own.has(part, DYNAMIC) ? { type: DYNAMIC, toolName: name } : { type: `tool-${name}` }),
        toolCallId: id,
        state: "input-available",
        input: out.input(kind.value, !out.strict),
        callProviderMetadata: providerMetadata,
      });
    }
    default:
      return out.block(part, { type: "text", text: readable(part), providerMetadata });
  }
}

export const aiSdkUi: Dialect = {
  own,
  listKey: "messages",
  systemKeys: [],
  signers: SDK_SIGNERS,
  requiredKeys: ["id", "input", "errorText"],
  joins: [],
  rules: { toolFields: [], media: ANY_PROVIDER_MEDIA },
  tools: undefined,
  recognizes: {
    entry: (entry) =>
      entry.has("parts") && (entry.has("id") || entry.get("parts").items.some((part) => part.has("type"))),
  },
  readResponse: () => undefined,
  readEntry,
  accepts,
  write,
};
