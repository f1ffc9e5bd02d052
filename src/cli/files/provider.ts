import { create } from "@bufbuild/protobuf";
import {
  type Conversation,
  type Format,
  type ImportConversationRequest,
  ImportConversationRequestSchema,
  type Message,
  type Note,
  type ProviderFields,
  ProviderFieldsSchema,
} from "../../common/api.js";
import type { WholeExport } from "../../common/export.js";
import { limits } from "../../common/limits.js";
import { type Holder, mapHolders, mediaOf, withMedia } from "../../domain/attachments.js";
import {
  isObject,
  type Json,
  JsonNumber,
  type JsonObject,
  readProvider,
  stringifyJson,
  writeProvider,
} from "../../formats/index.js";
import { fieldsObject } from "../../formats/provider-fields.js";

/** The keys of a line that set the conversation's ids. They also stay in its provider fields, for export. */
const idKeys = [
  ["id", "id"],
  ["user_id", "userId"],
] as const;

/** Reads one line in a provider's format. */
export function readProviderLine(format: Format, text: string, notes: string[]): ImportConversationRequest {
  const { messages, fields, notes: remarks } = readProvider(format, text);
  notes.push(...remarks.map((note) => note.text));
  const extra = objectOf(fields);
  const title = extra.get("title");
  return create(ImportConversationRequestSchema, {
    conversation: {
      ...Object.fromEntries(idKeys.map(([key, name]) => [name, idOf(key, extra.get(key))])),
      title: typeof title === "string" && Buffer.byteLength(title) <= limits.titleBytes ? title : "",
      providerFields: fields && [fields],
    },
    messages,
  });
}

/** A conversation's active chain as one line in a provider's format. */
export function providerLine(format: Format, whole: WholeExport): { json: string; notes: Note[] } {
  const { conversation } = whole;
  const byId = new Map(whole.messages.map((message) => [message.id, message]));
  const chain: Message[] = [];
  for (let at = byId.get(conversation?.headId ?? ""); at; at = byId.get(at.parentId)) chain.push(at);
  return writeProvider(
    format,
    withBytes(chain.reverse(), whole),
    conversation ? [fieldsFor(format, conversation)] : [],
  );
}

/** A provider's format has no way to name an attachment. One that is too large for a message is left out, with a note. */
function withBytes(messages: Message[], { attachmentChunks = [] }: WholeExport): Message[] {
  const pieces = new Map<string, Uint8Array[]>();
  let current: Uint8Array[] = [];
  for (const { attachment, data } of attachmentChunks) {
    if (attachment) current = [];
    if (attachment && attachment.sizeBytes <= limits.messageBytes) pieces.set(attachment.id, current);
    current.push(data);
  }
  const inline = <Kind extends Holder>(holder: Kind): Kind => {
    const media = mediaOf(holder);
    const bytes = media?.source.case === "attachmentId" && pieces.get(media.source.value);
    return bytes
      ? withMedia(holder, { ...media, source: { case: "data", value: Buffer.concat(bytes) } })
      : holder;
  };
  return pieces.size > 0 ? messages.map((message) => mapHolders(message, inline)) : messages;
}

/** Updates `id` and `user_id` in the stored fields: a branch inherits its source's, and the owner can change. */
function fieldsFor(format: Format, conversation: Conversation): ProviderFields {
  const { providerFields } = conversation;
  const fields = objectOf(providerFields.find((entry) => entry.format === format));
  const everyFormat = [fields, ...providerFields.filter((entry) => entry.format !== format).map(objectOf)];
  for (const [key, name] of idKeys) {
    const given = everyFormat.map((entry) => entry.get(key)).find((value) => scalarText(value));
    if (given !== undefined)
      fields.set(key, scalarText(given) === conversation[name] ? given : conversation[name]);
  }
  return create(ProviderFieldsSchema, { format, json: stringifyJson(fields) });
}

/** A copy, which the caller may change. */
const objectOf = (fields: ProviderFields | undefined): JsonObject => new Map(fields && fieldsObject(fields));

function scalarText(value: Json | undefined): string | undefined {
  return value instanceof JsonNumber ? value.text : typeof value === "string" ? value : undefined;
}

function idOf(key: string, value: Json | undefined): string {
  const id = scalarText(value ?? "");
  if (id === undefined) throw new Error(`${key}: must be a string or a number`);
  return id;
}

/** The same text for lines that are equal as JSON, ignoring the letter case of their roles. */
export function canonicalText(value: Json): string {
  if (Array.isArray(value)) return `[${value.map(canonicalText).join(",")}]`;
  if (!isObject(value)) return stringifyJson(value);
  const members = Array.from(value, ([key, member]) => {
    const folded = key === "role" && typeof member === "string" ? member.toLowerCase() : member;
    return `${JSON.stringify(key)}:${canonicalText(folded)}`;
  });
  return `{${members.sort().join(",")}}`;
}
