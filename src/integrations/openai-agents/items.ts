import { base64Decode } from "@bufbuild/protobuf/wire";
import type { AgentInputItem } from "@openai/agents-core";
import {
  Format,
  type Message,
  type MessageInit,
  type Part,
  type PartInit,
  Role,
} from "../../client/index.js";
import { base64Encode } from "../../common/base64.js";
import { isObject, type JsonObject } from "../json.js";
import { parseMedia, sourceText } from "../media.js";
import { foreignItems } from "./foreign.js";

// Each item is stored as one message. Its text, media, call and result move into typed parts. The rest of the
// item goes in provider fields with no format, so that it is never sent to a provider.

const OWNER = "openaiAgents";
const BYTES = "turnstore:bytes";

/** A property of an item that holds content. An item has the same slots after its content is moved out. */
interface Slot {
  kind: "text" | "reasoning" | "media" | "fileId";
  holder: JsonObject;
  key: string;
  mediaType?: string;
  filename?: string;
}

const roles = new Map<unknown, Role>([
  ["system", Role.SYSTEM],
  ["developer", Role.SYSTEM],
  ["user", Role.USER],
  ["assistant", Role.ASSISTANT],
]);

const stringOr = (value: unknown, otherwise: string): string =>
  typeof value === "string" ? value : otherwise;

/** The slots of the string, block or list of blocks at `holder[key]`. */
function slotsAt(holder: JsonObject, key: string, kind: "text" | "reasoning" = "text"): Slot[] {
  const content = holder[key];
  if (typeof content === "string") return [{ kind, holder, key }];
  return [content]
    .flat()
    .filter(isObject)
    .flatMap((block): Slot[] => {
      const textKey = ["text", "refusal"].find((name) => typeof block[name] === "string");
      return textKey ? [{ kind, holder: block, key: textKey }] : mediaSlot(block);
    });
}

function mediaSlot(block: JsonObject): Slot[] {
  const field = ["image", "file", "audio"].find((name) => block[name] !== undefined);
  if (!field) return [];
  const reference = block[field];
  const [holder, keys] = isObject(reference)
    ? [reference, ["data", "url", "id", "fileId"]]
    : [block, [field]];
  const key = keys.find((name) => typeof holder[name] === "string" || holder[name] instanceof Uint8Array);
  if (!key) return [];
  const family = field === "file" ? "" : `${field}/${stringOr(block.format, "*")}`;
  return [
    {
      kind: key === "id" || key === "fileId" ? "fileId" : "media",
      holder,
      key,
      mediaType: stringOr(holder.mediaType, family),
      filename: stringOr(holder.filename ?? block.filename, ""),
    },
  ];
}

function slotsOf(item: JsonObject): Slot[] {
  switch (item.type) {
    case "reasoning":
      return ["content", "rawContent"].flatMap((key) => slotsAt(item, key, "reasoning"));
    case "function_call_result":
      return slotsAt(item, "output");
    default:
      return slotsAt(item, "content");
  }
}

function takeText(holder: JsonObject, key: string): string {
  const text = holder[key];
  if (typeof text !== "string") throw new TypeError(`A ${holder.type} item needs a string as its ${key}`);
  holder[key] = "";
  return text.toWellFormed();
}

function takePart({ kind, holder, key, filename, mediaType }: Slot): PartInit {
  const held = holder[key];
  if (held instanceof Uint8Array) {
    holder[key] = new Uint8Array();
    return { kind: { case: "media", value: { mediaType, filename, source: { case: "data", value: held } } } };
  }
  const value = takeText(holder, key);
  switch (kind) {
    case "text":
      return { kind: { case: "text", value } };
    case "reasoning":
      return { kind: { case: "reasoning", value: { text: value } } };
    case "fileId":
      return { kind: { case: "media", value: { mediaType, filename, source: { case: "fileId", value } } } };
    case "media": {
      const { prefix, source, mediaType: named } = parseMedia(value);
      holder[key] = prefix;
      return { kind: { case: "media", value: { mediaType: named || mediaType, filename, source } } };
    }
  }
}

function fill(item: JsonObject, parts: Part[]): void {
  for (const [index, { holder, key }] of slotsOf(item).entries()) {
    const kind = parts[index]?.kind;
    if (kind?.case === "text") holder[key] = kind.value;
    if (kind?.case === "reasoning") holder[key] = kind.value.text;
    if (kind?.case === "media") {
      const { source } = kind.value;
      const wantsBytes = holder[key] instanceof Uint8Array && source.case === "data";
      holder[key] = wantsBytes ? new Uint8Array(source.value) : holder[key] + sourceText(source);
    }
  }
}

function stringify(item: unknown): string {
  return JSON.stringify({ [OWNER]: item }, function (this: JsonObject, key, value: unknown) {
    // Read from the holder: a Buffer has been through its toJSON by now.
    const raw = this[key];
    return raw instanceof Uint8Array ? { [BYTES]: base64Encode(raw) } : value;
  });
}

function parse(json: string): JsonObject | undefined {
  const owned: unknown = JSON.parse(json, (_key, value: unknown) =>
    isObject(value) && typeof value[BYTES] === "string" ? base64Decode(value[BYTES]) : value,
  )?.[OWNER];
  return isObject(owned) ? owned : undefined;
}

const own = (item: unknown) => ({ format: Format.UNSPECIFIED, json: stringify(item) });

/** An item that has no typed form, kept whole. */
export function opaqueMessage(item: AgentInputItem): MessageInit {
  return { role: Role.ASSISTANT, parts: [{ kind: { case: "opaque", value: own(item) } }] };
}

export function toMessage(item: AgentInputItem): MessageInit {
  const rest = parse(stringify(item));
  if (!rest) throw new TypeError(`A session item must be an object, not ${JSON.stringify(item)}`);
  const message = (role: Role, parts: PartInit[]) => ({ role, parts, providerFields: own(rest) });
  const content = () => slotsOf(rest).map(takePart);
  switch (rest.type) {
    case "function_call": {
      const [id, name, args] = ["callId", "name", "arguments"].map((key) => takeText(rest, key));
      return message(Role.ASSISTANT, [{ kind: { case: "toolCall", value: { id, name, arguments: args } } }]);
    }
    case "function_call_result": {
      const value = { callId: takeText(rest, "callId"), name: takeText(rest, "name"), parts: content() };
      return message(Role.TOOL, [{ kind: { case: "toolResult", value } }]);
    }
    case "reasoning":
      return message(Role.ASSISTANT, content());
    default: {
      const role = (rest.type ?? "message") === "message" ? roles.get(rest.role) : undefined;
      return role ? message(role, content()) : opaqueMessage(item);
    }
  }
}

/** The item that a session stored as this message or, for any other message, its conversion to items. */
export function toItems(message: Message): AgentInputItem[] {
  const kind = message.parts[0]?.kind;
  const kept = kind?.case === "opaque" ? kind.value : message.providerFields;
  const item = kept?.format === Format.UNSPECIFIED ? parse(kept.json) : undefined;
  if (!item) return foreignItems(message);
  if (kind?.case === "toolCall") {
    Object.assign(item, { callId: kind.value.id, name: kind.value.name, arguments: kind.value.arguments });
  } else if (kind?.case === "toolResult") {
    Object.assign(item, { callId: kind.value.callId, name: kind.value.name });
    fill(item, kind.value.parts);
  } else if (kind?.case !== "opaque") {
    fill(item, message.parts);
  }
  return [item as AgentInputItem];
}
