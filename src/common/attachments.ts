// How an attachment is named in text, which the server and the client's integrations both read and write.

const ID = "att_[0-9a-f]{32}";
const WHOLE_ID = new RegExp(`^${ID}$`);

export const isAttachmentId = (id: string): boolean => WHOLE_ID.test(id);

/** Stands for base64 in a JSON string or a `data:` URL, followed by the attachment's id. */
export const PLACEHOLDER = "turnstore-attachment:";

const REFERENCE = new RegExp(`^data:(.{1,300});base64,${PLACEHOLDER}(${ID})$`, "s");
const SIGNED_URL = new RegExp(`^https?://[^?]*/attachments/(${ID})\\?expires=(\\d+)&signature=([\\w-]+)$`);

export interface FileReference {
  mediaType: string;
  attachmentId: string;
}

/** A `data:` URL with a placeholder where its base64 would be. */
export const referenceUrl = ({ mediaType, attachmentId }: FileReference): string =>
  `data:${mediaType};base64,${PLACEHOLDER}${attachmentId}`;

export function parseReferenceUrl(url: string): FileReference | undefined {
  const [, mediaType, attachmentId] = REFERENCE.exec(url) ?? [];
  return mediaType && attachmentId ? { mediaType, attachmentId } : undefined;
}

/** The parts of a URL that GetAttachment gave. It does not check the signature. */
export function parseSignedUrl(
  url: string,
): { attachmentId: string; expires: string; signature: string } | undefined {
  const [, attachmentId, expires, signature] = SIGNED_URL.exec(url) ?? [];
  return attachmentId && expires && signature ? { attachmentId, expires, signature } : undefined;
}
