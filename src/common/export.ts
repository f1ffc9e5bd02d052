import { create, toJson, toJsonString } from "@bufbuild/protobuf";
import {
  type AttachmentChunk,
  AttachmentChunkSchema,
  ConversationSchema,
  type Document,
  DocumentSchema,
  type DocumentScope,
  DocumentScopeSchema,
  type ExportConversationResponse,
  ExportConversationResponseSchema,
  ImportConversationRequestSchema,
  MessageSchema,
  type Session,
  SessionSchema,
  type UsageTotals,
  UsageTotalsSchema,
} from "./api.js";

/** The value of the `turnstore` key that opens every line of the `turnstore` file format. */
export const fileVersion = 1;

export type WholeExport = ExportConversationResponse & { attachmentChunks?: AttachmentChunk[] };

/** Merges the frames of ExportConversation into one. With `onChunk`, attachments go there instead. */
export async function joinFrames(
  frames: AsyncIterable<ExportConversationResponse>,
  onChunk?: (chunk: AttachmentChunk) => Promise<void>,
): Promise<WholeExport> {
  const whole = { ...create(ExportConversationResponseSchema), attachmentChunks: [] as AttachmentChunk[] };
  for await (const frame of frames) {
    whole.conversation ??= frame.conversation;
    whole.state ??= frame.state;
    if (frame.attachmentChunk && onChunk) await onChunk(frame.attachmentChunk);
    else if (frame.attachmentChunk) whole.attachmentChunks.push(frame.attachmentChunk);
    for (const message of frame.messages) whole.messages.push(message);
    for (const document of frame.documents) whole.documents.push(document);
  }
  return whole;
}

/**
 * A conversation's line in the `turnstore` file format, without the newline or store-specific fields such as
 * the uid. It is yielded in pieces, because it may exceed the maximum length of a string.
 */
export function* conversationLine(
  whole: Pick<ExportConversationResponse, "conversation" | "state" | "messages" | "documents"> & {
    headId?: string;
  },
): Generator<string> {
  const conversation = {
    ...(whole.conversation ?? create(ConversationSchema)),
    uid: "",
    version: 0n,
    run: undefined,
    expireTime: undefined,
  };
  // Proto JSON leaves an empty head out, and an import would then take the last message for the head.
  const headId = whole.headId ?? (conversation.headId === "" && whole.messages.length > 0 ? "" : undefined);
  const opening = create(ImportConversationRequestSchema, { conversation, state: whole.state, headId });
  const fields = toJsonString(ImportConversationRequestSchema, opening).slice(1, -1);
  yield `{"turnstore":${fileVersion},${fields},"messages":[`;
  for (const [index, message] of whole.messages.entries()) {
    yield (index > 0 ? "," : "") + toJsonString(MessageSchema, message);
  }
  for (const [index, document] of whole.documents.entries())
    yield (index > 0 ? "," : '],"documents":[') + documentJson(document);
  yield "]}";
}

/**
 * The line of one piece of an attachment, without its time, which belongs to the store. An `uploadChunk` is of a
 * file that no conversation has.
 */
export function chunkLine(
  given: AttachmentChunk,
  key: "attachmentChunk" | "uploadChunk" = "attachmentChunk",
): string {
  const chunk = { ...given, attachment: given.attachment && { ...given.attachment, createTime: undefined } };
  return `{"turnstore":${fileVersion},"${key}":${toJsonString(AttachmentChunkSchema, chunk)}}`;
}

/** A conversation's line, after one for each piece of its attachments. Each newline between them is a piece. */
export function* conversationLines(whole: WholeExport): Generator<string> {
  for (const chunk of whole.attachmentChunks ?? []) yield* [chunkLine(chunk), "\n"];
  yield* conversationLine(whole);
}

/** Without its version, which belongs to the store, and its size. */
const documentJson = (document: Document): string =>
  toJsonString(DocumentSchema, { ...document, version: 0n, sizeBytes: 0 });

/** The line of one document of a user or the tenant. */
export const documentLine = (scope: DocumentScope, document: Document): string =>
  `{"turnstore":${fileVersion},"scope":${toJsonString(DocumentScopeSchema, scope)},"document":${documentJson(document)}}`;

/** The line of one row of a user's spend. */
export const usageLine = (row: UsageTotals): string =>
  `{"turnstore":${fileVersion},"usage":${toJsonString(UsageTotalsSchema, row)}}`;

/** A session's line. Its assistants are left out: each of its conversations names its own. */
export function sessionLine(session: Session): string {
  const kept = toJson(SessionSchema, { ...session, expireTime: undefined, assistants: [] });
  return JSON.stringify({ turnstore: fileVersion, session: kept });
}
