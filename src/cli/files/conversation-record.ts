import { createHash } from "node:crypto";
import { clone } from "@bufbuild/protobuf";
import {
  type AttachmentChunk,
  type ExportConversationResponse,
  ExportConversationResponseSchema,
  type Format,
  type ImportConversationRequest,
  Role,
  type Session,
} from "../../common/api.js";
import { conversationLine } from "../../common/export.js";
import { formatOf, formatsByName, isObject, type Json, parseJson } from "../../formats/index.js";
import type { Input } from "../../formats/input.js";
import { assemble } from "../sources/assemble.js";
import type { Notes } from "../sources/notes.js";
import type { Draft } from "../sources/source.js";
import { isMessage } from "./detect.js";
import { canonicalText, providerLine, readProviderLine } from "./provider.js";
import { dropOrphanedResults } from "./repair.js";
import { readTurnstore, type ScopedDocument } from "./turnstore.js";

export interface ReadOptions {
  /** A format's name. Default: detected. */
  format?: string;
  repair?: boolean;
}

export interface ConversationRecord {
  request: ImportConversationRequest;
  /** The bytes of the attachments that its messages name, from the lines before its own. */
  attachmentChunks?: AttachmentChunk[];
  format: string;
  /** A hash of its content, the same however the file was saved. */
  digest: Buffer;
  notes: string[];
}

export type Content =
  ConversationRecord | { session: Session } | ScopedDocument | { skipped: true } | { problem: string };

export function turnstoreRecord(text: string): Content {
  const line = readTurnstore(JSON.parse(text));
  if (!("request" in line)) return line;
  const { request } = line;
  return { request, format: "turnstore", digest: sha256(conversationLine(request)), notes: [] };
}

export function draftRecord(format: string, draft: Draft, notes: Notes, original: Json): ConversationRecord {
  const request = assemble(draft, notes);
  // Applications export empty chats too, so one with an id is refused only if it has content that is unknown.
  if (!isUnderstood(request) && (notes.hasUnknownBlocks || !request.conversation?.id)) {
    throw new Error(
      `this looks like the ${format} format, but none of its messages has any content that is known`,
    );
  }
  // With no id, one derives from the digest. That hashes the source with its keys sorted, so key order cannot change it.
  const digest = sha256(request.conversation?.id ? conversationLine(request) : [canonicalText(original)]);
  // Drop ChatGPT's empty texts only after hashing, so that what the first release imported counts as a repeat.
  for (const message of request.messages) {
    message.parts = message.parts.filter(({ kind }) => kind.case !== "text" || kind.value !== "");
  }
  return { request, format, digest, notes: notes.list() };
}

export function providerRecord(
  text: string,
  value: Input,
  { format: wanted, repair }: ReadOptions,
  plain: Format | undefined,
): Content {
  if (isMessage(value)) {
    throw new Error(
      'this is one message, not a conversation; put a conversation\'s messages in a list, as {"messages":[…]}',
    );
  }
  const detected = wanted ? undefined : formatOf(value.value, plain);
  const [name, format] =
    [...formatsByName].find(([name, format]) => name === wanted || format === detected) ?? [];
  if (!name || !format) {
    const keys = [...(isObject(value.value) ? value.value.keys() : [])].slice(0, 8).join(", ") || "none";
    throw new Error(
      `this is no conversation in a known format: it has no list of messages, contents or input (its keys: ${keys})`,
    );
  }
  const notes: string[] = [];
  const request = readProviderLine(format, text, notes);
  if (!wanted && !isUnderstood(request)) {
    throw new Error(
      `this is in no known format: read as ${name}, none of its messages has any content (--format ${name} stores it as it is)`,
    );
  }
  if (repair) request.messages = dropOrphanedResults(request.messages, notes);
  return { request, format: name, digest: sha256([canonicalText(value.value ?? null)]), notes };
}

/** Readers keep the blocks that they do not know, so they may also accept a file of another kind. */
function isUnderstood({ messages }: ImportConversationRequest): boolean {
  const turns = messages.filter(({ role }) => role !== Role.SYSTEM);
  return turns.length === 0 || turns.some(({ parts }) => parts.some(({ kind }) => kind.case !== "opaque"));
}

/** Whether a stored conversation is what a record holds. */
export function isSameAs(
  stored: ExportConversationResponse,
  { format: name, digest, request }: ConversationRecord,
): boolean {
  const matches = (pieces: Iterable<string>) => sha256(pieces).equals(digest);
  if (name === "turnstore")
    return matches(conversationLine(stored)) || matches(conversationLine(withoutEstimates(stored)));
  const format = formatsByName.get(name);
  if (format && matches([canonicalText(parseJson(providerLine(format, stored).json, ""))])) return true;
  return includes(stored, {
    // Where a file lacks these times, they are those of the import.
    conversation: {
      ...request.conversation,
      headId: request.headId,
      createTime: undefined,
      lastMessageTime: undefined,
    },
    messages: request.messages.map((message) => ({ ...message, newRoot: false })),
  });
}

/** A part's own content. The server fills in none of it, so an empty value counts as set. `value` is a oneof's. */
const CONTENT_FIELDS = new Set(["value", "text", "arguments", "isError", "signature"]);

/** Whether `stored` has every field that is set in `given`. The server adds others: ids, totals, estimates. */
function includes(stored: unknown, given: unknown): boolean {
  if (!given) return true;
  if (typeof given !== "object") return stored === given;
  if (given instanceof Uint8Array) return stored instanceof Uint8Array && Buffer.compare(stored, given) === 0;
  const members: Record<string, unknown> = Object(stored);
  if (Array.isArray(given) && given.length !== members.length) return false;
  return Object.entries(given).every(([key, value]) =>
    !value && CONTENT_FIELDS.has(key) ? !members[key] : includes(members[key], value),
  );
}

/** Drops the server's cost estimates, to compare with a file that has none, such as a first-release export. */
function withoutEstimates(stored: ExportConversationResponse): ExportConversationResponse {
  const copy = clone(ExportConversationResponseSchema, stored);
  for (const { usage } of copy.messages) if (usage) usage.estimatedCostNanoUsd = undefined;
  const totals = copy.conversation?.usage;
  for (const each of totals ? [totals, ...totals.byModel] : [])
    Object.assign(each, { estimatedCostNanoUsd: 0n, unpricedResponses: 0 });
  return copy;
}

function sha256(pieces: Iterable<string>): Buffer {
  const hash = createHash("sha256");
  for (const piece of pieces) hash.update(piece);
  return hash.digest();
}
