import { type Attachment, durationFromMs } from "../../client/index.js";
import { connection } from "./connection.js";

export interface SignedFile {
  attachment?: Attachment;
  /** Serves the file without a credential. */
  url: string;
}

const urlLifetimeMs = 3_600_000;
/** A row is drawn anew when it scrolls back into view. With the same URL, the browser still has its bytes. */
const signed = new Map<string, SignedFile>();

export const alreadySigned = (attachmentId: string): SignedFile | undefined => signed.get(attachmentId);

export async function signFile(attachmentId: string, signal?: AbortSignal): Promise<SignedFile> {
  const request = { attachmentId, urlTtl: durationFromMs(urlLifetimeMs) };
  const { attachment, url } = await connection.client.getAttachment(request, { signal });
  // The server names its public address, which may not be this page's, and the page may load from no other.
  const path = `/attachments/${encodeURIComponent(attachmentId)}`;
  const file = { attachment, url: connection.url + path + new URL(url, location.href).search };
  signed.set(attachmentId, file);
  setTimeout(() => signed.delete(attachmentId), urlLifetimeMs / 2);
  return file;
}
