import { create } from "@bufbuild/protobuf";
import {
  type Conversation,
  type ExportConversationResponse,
  type Format,
  type ImportConversationRequest,
  ImportConversationRequestSchema,
  type Message,
  type Note,
  type ProviderFields,
  ProviderFieldsSchema,
} from "../../common/api.js";
import { limits } from "../../common/limits.js";
import {
  isObject,
  type Json,
  JsonNumber,
  type JsonObject,
  parseJson,
  readProvider,
  stringifyJson,
  writeProvider,
} from "../../formats/index.js";

/** The keys of a line that name its conversation. They stay among its provider fields, and so come back. */
const ownKeys = [
  ["id", "id"],
  ["user_id", "userId"],
] as const;

/** Reads one line in a provider's format. */
export function readProviderLine(format: Format, text: string, notes: string[]): ImportConversationRequest {
  const { messages, fields, notes: remarks } = readProvider(format, text);
  notes.push(...remarks.map((note) => note.text));
  const beside = objectOf(fields);
  const title = beside.get("title");
  return create(ImportConversationRequestSchema, {
    conversation: {
      ...Object.fromEntries(ownKeys.map(([key, name]) => [name, idOf(key, beside.get(key))])),
      title: typeof title === "string" && Buffer.byteLength(title) <= limits.titleBytes ? title : "",
      providerFields: fields && [fields],
    },
    messages,
  });
}

/** A conversation's active chain as one line in a provider's format. */
export function providerLine(
  format: Format,
  whole: ExportConversationResponse,
): { json: string; notes: Note[] } {
  const { conversation } = whole;
  const byId = new Map(whole.messages.map((message) => [message.id, message]));
  const chain: Message[] = [];
  for (let at = byId.get(conversation?.headId ?? ""); at; at = byId.get(at.parentId)) chain.push(at);
  return writeProvider(format, chain.reverse(), conversation ? [fieldsFor(format, conversation)] : []);
}

/** A branch takes its source's fields over, and a user can change, so a line's own keys are brought up to date. */
function fieldsFor(format: Format, conversation: Conversation): ProviderFields {
  const { providerFields } = conversation;
  const fields = objectOf(providerFields.find((entry) => entry.format === format));
  const everyFormat = [fields, ...providerFields.filter((entry) => entry.format !== format).map(objectOf)];
  for (const [key, name] of ownKeys) {
    const given = everyFormat.map((entry) => entry.get(key)).find((value) => spelling(value));
    if (given !== undefined)
      fields.set(key, spelling(given) === conversation[name] ? given : conversation[name]);
  }
  return create(ProviderFieldsSchema, { format, json: stringifyJson(fields) });
}

function objectOf(fields: ProviderFields | undefined): JsonObject {
  const value = fields && parseJson(fields.json, "provider_fields");
  return isObject(value) ? value : new Map();
}

function spelling(value: Json | undefined): string | undefined {
  return value instanceof JsonNumber ? value.text : typeof value === "string" ? value : undefined;
}

function idOf(key: string, value: Json | undefined): string {
  const id = spelling(value ?? "");
  if (id === undefined) throw new Error(`${key}: must be a string or a number`);
  return id;
}

/** The same text for lines that are equal as JSON, but for the letter case of their roles. */
export function canonicalText(value: Json): string {
  if (Array.isArray(value)) return `[${value.map(canonicalText).join(",")}]`;
  if (!isObject(value)) return stringifyJson(value);
  const members = Array.from(value, ([key, member]) => {
    const folded = key === "role" && typeof member === "string" ? member.toLowerCase() : member;
    return `${JSON.stringify(key)}:${canonicalText(folded)}`;
  });
  return `{${members.sort().join(",")}}`;
}
