import { create, toBinary } from "@bufbuild/protobuf";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { unless } from "../../client/errors.js";
import {
  DocumentSchema,
  ErrorReason,
  hasReason,
  type ImportConversationRequest,
  ImportConversationRequestSchema,
  MessageSchema,
  type Session,
  type Turnstore,
  timestampDate,
} from "../../client/node.js";
import { joinFrames, sessionLine } from "../../common/export.js";
import { limits } from "../../common/limits.js";
import { microsOf } from "../../domain/time.js";
import { type ConversationRecord, isSameAs } from "../files/conversation-record.js";
import type { ScopedDocument } from "../files/turnstore.js";

export type Stored = "added" | "repeated";

/** One conversation, session or document was rejected. The import goes on with the others. */
export class Refusal extends Error {}

const frameBytes = 1024 * 1024;
const frameItems = 1000;

/** `size` is about the record's size in bytes. With an `owner`, another's copy does not count as a repeat. */
export async function storeConversation(
  client: Turnstore,
  record: ConversationRecord,
  size: number,
  owner: string | undefined,
): Promise<Stored> {
  const { request } = record;
  try {
    const { repeated, conversation } = await client.importConversation(framesOf(record, size));
    if (conversation?.expireTime && timestampDate(conversation.expireTime) <= new Date()) {
      record.notes.push(
        "its ttl has run out since its last write, so it is gone again; remove the ttl to keep it",
      );
    }
    return repeated ? "repeated" : "added";
  } catch (error) {
    // The request id is a hash of the content, so the earlier request differed only in its import time.
    if (hasReason(error, ErrorReason.REQUEST_ID_REUSED)) return "repeated";
    if (!hasReason(error, ErrorReason.CONVERSATION_EXISTS)) throw error;
  }
  const conversationId = request.conversation?.id;
  // With a user's token, another user's conversation reads as not found.
  const stored = await joinFrames(client.exportConversation({ conversationId })).catch(
    unless(ErrorReason.CONVERSATION_NOT_FOUND),
  );
  const same = stored && isSameAs(stored, record);
  if (same && (!owner || stored.conversation?.userId === owner)) return "repeated";
  const difference =
    stored && owner && stored.conversation?.userId !== owner ? "another owner" : "other content";
  throw new Refusal(
    `the id ${JSON.stringify(conversationId)} is in use with ${difference}; delete that conversation, or change this id`,
  );
}

function framesOf(
  { request, attachmentChunks = [] }: ConversationRecord,
  size: number,
): ImportConversationRequest[] {
  const { messages, documents } = request;
  if (size <= frameBytes && attachmentChunks.length === 0 && messages.length + documents.length <= frameItems)
    return [request];
  let frame = { ...request, messages: [], documents: [] } as ImportConversationRequest;
  const frames = [
    frame,
    ...attachmentChunks.map((attachmentChunk) =>
      create(ImportConversationRequestSchema, { attachmentChunk }),
    ),
  ];
  let bytesLeft = 0;
  const frameFor = (field: string, bytes: number): ImportConversationRequest => {
    if (bytes > limits.messageBytes)
      throw new Refusal(`${field}: is ${bytes} bytes, over the limit of ${limits.messageBytes}`);
    if (bytes > bytesLeft || frame.messages.length + frame.documents.length === frameItems) {
      frame = create(ImportConversationRequestSchema);
      frames.push(frame);
      bytesLeft = frameBytes;
    }
    bytesLeft -= bytes;
    return frame;
  };
  for (const [index, message] of messages.entries())
    frameFor(`messages[${index}]`, toBinary(MessageSchema, message).length).messages.push(message);
  for (const [index, document] of documents.entries())
    frameFor(`documents[${index}]`, toBinary(DocumentSchema, document).length).documents.push(document);
  return frames;
}

/** Stores a document of a user or the tenant, with its times, unless its key is in use. */
export async function storeDocument(client: Turnstore, { scope, document }: ScopedDocument): Promise<Stored> {
  const { key, value, metadataJson, createTime, updateTime, expireTime } = document;
  const fromMs = updateTime ? Math.floor(microsOf(updateTime) / 1000) : Date.now();
  const ttl = expireTime && durationFromMs(Math.max(1, Math.ceil(microsOf(expireTime) / 1000) - fromMs));
  const put = { key, value, metadataJson, createTime, updateTime, ttl, ifAbsent: true };
  const { skippedWrites } = await client.writeDocuments({ scope, writes: [{ put }] });
  if (skippedWrites.length === 0) return "added";
  const [stored] = (await client.getDocuments({ scope, keys: [key] })).documents;
  if (stored?.metadataJson === metadataJson && Buffer.compare(stored.value, value) === 0) return "repeated";
  throw new Refusal(`the document key ${JSON.stringify(key)} is in use with other content`);
}

/** PutSession merges into an existing session, so check for one first: an import must overwrite nothing. */
export async function storeSession(client: Turnstore, session: Session): Promise<Stored> {
  const found = await client
    .getSession({ sessionId: session.id })
    .catch(unless(ErrorReason.SESSION_NOT_FOUND));
  const stored = found?.session;
  if (stored) {
    if (stored.userId && session.userId && stored.userId !== session.userId)
      throw new Refusal(`the session id ${JSON.stringify(session.id)} is in use with another owner`);
    const untimed = { createTime: undefined, updateTime: undefined };
    const sameCreateTime =
      stored.createTime?.seconds === session.createTime?.seconds &&
      stored.createTime?.nanos === session.createTime?.nanos;
    if (
      sameCreateTime ||
      (!session.createTime && sessionLine({ ...stored, ...untimed }) === sessionLine(session))
    )
      return "repeated";
    // An empty session was created by importing its conversations, and may be filled in.
    if (stored.templateId || (stored.fieldsJson || "{}") !== "{}") {
      throw new Refusal(`the session id ${JSON.stringify(session.id)} is in use with other content`);
    }
  }
  await client.putSession({ session, restore: true });
  return "added";
}
