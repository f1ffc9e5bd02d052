// A file part's URL has three forms. Its bytes, as a `data:` URL, come from a page and go to the model. A signed URL
// goes to a page, which may send it back. In between, this integration reads and writes only reference URLs.
//
// A backend's key reaches every attachment of its tenant, so an id that comes from a page is never trusted by itself.

import type { UIMessage } from "ai";
import { Code, ErrorReason, hasReason, type Turnstore, TurnstoreError } from "../../client/index.js";
import { parseReferenceUrl, parseSignedUrl, referenceUrl } from "../../common/attachments.js";
import { type Target, unlessMissing } from "../history.js";
import { isObject } from "../json.js";
import { parseMedia, sourceText } from "../media.js";

export interface LoadOptions {
  /** Give each file as a signed URL of the Turnstore server, for a page. Default: as a `data:` URL. */
  signedUrls?: boolean;
  /** How long those URLs work. Default one hour, at most 24. */
  urlTtlMs?: number;
}

const HOUR_MS = 3_600_000;
const ANY_FILE = "application/octet-stream";

/** A part, or the chunk that adds it. */
interface File {
  type: "file";
  url: string;
  mediaType?: string;
  filename?: string;
}

export const isFile = (part: unknown): part is File =>
  isObject(part) && part.type === "file" && typeof part.url === "string";

export const referencedId = (part: unknown): string | undefined =>
  isFile(part) ? parseReferenceUrl(part.url)?.attachmentId : undefined;

/** Gives a file its new URL. */
export type Relink = (file: File) => Promise<string>;

/** One file at a time, since each may be large. */
export async function relinkParts<Part>(parts: readonly Part[], relink: Relink): Promise<Part[]> {
  const changed: Part[] = [];
  for (const part of parts) changed.push(isFile(part) ? { ...part, url: await relink(part) } : part);
  return changed;
}

/** The server keeps a system message's files as they were written. */
export async function relinkMessages<Ui extends UIMessage>(
  messages: readonly Ui[],
  relink: Relink,
): Promise<Ui[]> {
  const changed: Ui[] = [];
  for (const message of messages) {
    const hasFiles = message.role !== "system" && message.parts?.some(isFile);
    changed.push(hasFiles ? { ...message, parts: await relinkParts(message.parts, relink) } : message);
  }
  return changed;
}

/** Turns the references in stored messages into bytes, or into signed URLs. */
export const loadingFiles =
  (client: Turnstore, { signedUrls, urlTtlMs = HOUR_MS }: LoadOptions = {}): Relink =>
  async ({ url }) => {
    const reference = parseReferenceUrl(url);
    if (!reference) return url;
    if (signedUrls) return client.attachmentUrl(reference.attachmentId, { ttlMs: urlTtlMs });
    const value = await client.download(reference.attachmentId);
    return `data:${reference.mediaType};base64,${sourceText({ case: "data", value })}`;
  };

/** The bytes of a `data:` URL that a reference can stand for exactly. */
function inlineFile(url: string): { mediaType: string; bytes: Uint8Array } | undefined {
  const [, mediaType] = /^data:([^,]{1,200});base64,./.exec(url) ?? [];
  if (!mediaType) return undefined;
  const { source } = parseMedia(url);
  return source.case === "data" ? { mediaType, bytes: source.value } : undefined;
}

async function sha256Of(bytes: Uint8Array): Promise<string> {
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes as Uint8Array<ArrayBuffer>));
  return Array.from(hash, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Gives a file the URL that it has in the stored message, if that has the same file. */
const matchingFiles =
  (client: Turnstore, stored: UIMessage | undefined): Relink =>
  async ({ url }) => {
    const references = (stored?.parts ?? []).flatMap(
      (part) => (isFile(part) && parseReferenceUrl(part.url)) || [],
    );
    const signedId = parseSignedUrl(url)?.attachmentId;
    const linked = references.find(({ attachmentId }) => attachmentId === signedId);
    if (linked) return referenceUrl(linked);
    const file = references.length > 0 && inlineFile(url);
    if (!file) return url;
    const sha256 = await sha256Of(file.bytes);
    for (const { attachmentId, mediaType } of references) {
      if (mediaType !== file.mediaType) continue;
      const { attachment } = await client.getAttachment({ attachmentId });
      if (attachment?.sha256 === sha256) return referenceUrl({ attachmentId, mediaType });
    }
    return url;
  };

/** Posted messages with their files as the stored ones have them, so that the two compare. It writes nothing. */
export async function likeStored<Ui extends UIMessage>(
  client: Turnstore,
  posted: readonly Ui[],
  stored: readonly UIMessage[],
): Promise<Ui[]> {
  const byId = new Map(stored.map((message) => [message.id, message]));
  const matched: Ui[] = [];
  for (const message of posted)
    matched.push(...(await relinkMessages([message], matchingFiles(client, byId.get(message.id)))));
  return matched;
}

function unusable(cause?: unknown): TurnstoreError {
  const problem =
    "A file's URL has expired, or names no file of this chat. Load the chat, or attach the file, again";
  return new TurnstoreError(Code.NotFound, problem, { reason: ErrorReason.ATTACHMENT_NOT_FOUND }, { cause });
}

async function upload(client: Turnstore, { conversationId, create }: Target, file: File): Promise<string> {
  const inline = inlineFile(file.url);
  if (!inline) return file.url;
  const { mediaType, bytes } = inline;
  const existing = await unlessMissing(client.getConversation({ conversationId }));
  const { id } = await client.upload(bytes, {
    userId: (existing?.conversation ?? create)?.userId,
    // The part keeps its own type and name. These are for downloads, and an upload is stricter about them.
    mediaType: /^[\w.+-]+\/[\w.+-]+(?:;[ -~]*)?$/.test(mediaType) ? mediaType : undefined,
    filename: typeof file.filename === "string" ? file.filename.slice(0, 256).toWellFormed() : undefined,
  });
  return referenceUrl({ mediaType, attachmentId: id });
}

/**
 * Turns files that are about to be written into references. Bytes are uploaded for the chat's owner. An attachment
 * must be one of `stored`, or come with a signature that is still valid. Any other URL stays.
 */
export function storingFiles(client: Turnstore, target: Target, stored: readonly UIMessage[] = []): Relink {
  const known = new Set(stored.flatMap(({ parts }) => parts.map(referencedId)));
  return async (file) => {
    const referenced = referencedId(file);
    if (referenced && !known.has(referenced)) throw unusable();
    const { attachmentId } = parseSignedUrl(file.url) ?? {};
    if (!attachmentId) return referenced ? file.url : upload(client, target, file);
    if (!known.has(attachmentId)) {
      await client.getAttachment({ attachmentId, signedUrl: file.url }).catch((error: unknown) => {
        const refused = hasReason(error, ErrorReason.ATTACHMENT_NOT_FOUND, ErrorReason.PERMISSION_DENIED);
        throw refused ? unusable(error) : error;
      });
    }
    return referenceUrl({ attachmentId, mediaType: file.mediaType || ANY_FILE });
  };
}
