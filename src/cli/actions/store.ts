import { create, toBinary } from "@bufbuild/protobuf";
import { unless } from "../../client/errors.js";
import {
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
import { type ConversationRecord, isSameAs } from "../files/records.js";

export type Stored = "added" | "repeated";

/** A refusal of one conversation or session, after which the others may still go in. */
export class Refusal extends Error {}

const frameBytes = 1024 * 1024;
const frameMessages = 1000;

/** `size` is the length of the record's text. */
export async function storeConversation(
  client: Turnstore,
  record: ConversationRecord,
  size: number,
): Promise<Stored> {
  const { request, format, digest } = record;
  const requestId = `import-${format}-${digest.toString("base64url")}`;
  try {
    const { repeated, conversation } = await client.importConversation(
      framesOf({ ...request, requestId }, size),
    );
    if (conversation?.expireTime && timestampDate(conversation.expireTime) <= new Date()) {
      record.notes.push(
        "its ttl has run out since its last write, so it is gone again; remove the ttl to keep it",
      );
    }
    return repeated ? "repeated" : "added";
  } catch (error) {
    // The request id stands for the content, so only the time of the import can have differed.
    if (hasReason(error, ErrorReason.REQUEST_ID_REUSED)) return "repeated";
    if (!hasReason(error, ErrorReason.CONVERSATION_EXISTS)) throw error;
  }
  const conversationId = request.conversation?.id;
  // It may be another user's.
  const stored = await joinFrames(client.exportConversation({ conversationId })).catch(
    unless(ErrorReason.CONVERSATION_NOT_FOUND),
  );
  if (stored && isSameAs(stored, record)) return "repeated";
  throw new Refusal(
    `the id ${JSON.stringify(conversationId)} is in use with other content; delete that conversation, or change this id`,
  );
}

function framesOf(request: ImportConversationRequest, size: number): ImportConversationRequest[] {
  if (size <= frameBytes && request.messages.length <= frameMessages) return [request];
  const frames: ImportConversationRequest[] = [{ ...request, messages: [] }];
  let room = 0;
  for (const [index, message] of request.messages.entries()) {
    const bytes = toBinary(MessageSchema, message).length;
    if (bytes > limits.messageBytes) {
      throw new Refusal(`messages[${index}]: is ${bytes} bytes, over the limit of ${limits.messageBytes}`);
    }
    if (bytes > room || frames.at(-1)?.messages.length === frameMessages) {
      frames.push(create(ImportConversationRequestSchema));
      room = frameBytes;
    }
    frames.at(-1)?.messages.push(message);
    room -= bytes;
  }
  return frames;
}

/** PutSession merges, so a session that is there already is looked at first: an import overwrites nothing. */
export async function storeSession(client: Turnstore, session: Session): Promise<Stored> {
  const found = await client
    .getSession({ sessionId: session.id })
    .catch(unless(ErrorReason.SESSION_NOT_FOUND));
  const stored = found?.session;
  if (stored) {
    const untimed = { createTime: undefined, updateTime: undefined };
    const sameLife =
      stored.createTime?.seconds === session.createTime?.seconds &&
      stored.createTime?.nanos === session.createTime?.nanos;
    if (sameLife || (!session.createTime && sessionLine({ ...stored, ...untimed }) === sessionLine(session)))
      return "repeated";
    // A session with nothing in it is one that its conversations made on their way in.
    if (stored.templateId || (stored.fieldsJson || "{}") !== "{}") {
      throw new Refusal(`the session id ${JSON.stringify(session.id)} is in use with other content`);
    }
  }
  await client.putSession({ session, restore: true });
  return "added";
}
