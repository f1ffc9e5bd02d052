// Puts attachments' bytes back into messages, at the edge of a read.

import type { Message } from "../../common/api.js";
import { limits } from "../../common/limits.js";
import {
  mapHolders,
  mediaOf,
  replacePlaceholders,
  type Use,
  usesOf,
  withMedia,
} from "../../domain/attachments.js";
import { bufferOf } from "../../formats/media.js";
import { MessageRecord } from "../tree/message-record.js";
import type { View } from "../tree/view.js";
import { damaged, StoredAttachment } from "./record.js";

/**
 * How a read gives media. `reference`: as it is stored. `written`: inline if it was written so. `bytes`: all of
 * it inline, for a provider, as far as a message can hold it. `embedded`: only the base64 that was inside JSON.
 */
export type MediaForm = "reference" | "written" | "bytes" | "embedded";

export const formOf = (request: { readonly mediaByReference: boolean }): MediaForm =>
  request.mediaByReference ? "reference" : "written";

const bytesOfUse = ({ written, sizeBytes }: Use): number =>
  written === "base64" ? Math.ceil(sizeBytes / 3) * 4 : sizeBytes;

const total = (uses: readonly Use[]): number => uses.reduce((sum, use) => sum + bytesOfUse(use), 0);

/** The uses whose bytes a form puts inline. For a provider, media is left by its id once `room` is used up. */
function usesIn(form: MediaForm, message: Message, room: number = limits.messageBytes): Use[] {
  const all = usesOf(message);
  const writtenAs = (written: Use["written"]) => all.filter((use) => use.written === written);
  if (form === "reference") return [];
  const uses = writtenAs("base64");
  if (form !== "bytes") return form === "written" ? [...uses, ...writtenAs("data")] : uses;
  let left = Math.min(room, limits.messageBytes);
  for (const use of [...writtenAs("data"), ...writtenAs("id")]) {
    if (use.sizeBytes > left) continue;
    left -= use.sizeBytes;
    uses.push(use);
  }
  return uses;
}

/** How much larger a message is in a form than as it is stored, at most. */
export const bytesAddedIn = (form: MediaForm, record: MessageRecord, room?: number): number =>
  form !== "reference" && record.node.hasAttachments ? total(usesIn(form, record.message, room)) : 0;

/** The most that a message's wire form can be. */
export const sizeIn = (form: MediaForm, record: MessageRecord): number =>
  record.size + bytesAddedIn(form, record);

async function loadBytes({ records, address, reader }: View, id: string): Promise<Uint8Array> {
  const attachment = new StoredAttachment(records, address.tenant, id);
  const record = await attachment.load();
  if (!record) throw damaged(id);
  return reader.within(record.sizeBytes, async () => {
    const bytes = new Uint8Array(record.sizeBytes);
    let at = 0;
    for await (const piece of attachment.read(record, 0, bytes.length, () => damaged(id))) {
      bytes.set(piece, at);
      at += piece.length;
      await reader.pause();
    }
    return bytes;
  });
}

/** A record's message in a form. It is the stored object if that changes nothing. */
export async function messageIn(
  form: MediaForm,
  view: View,
  { node, message }: MessageRecord,
  room?: number,
): Promise<Message> {
  const uses = node.hasAttachments ? usesIn(form, message, room) : [];
  if (uses.length === 0) return message;
  const files = new Map<string, Uint8Array>();
  for (const { attachmentId: id } of uses) if (!files.has(id)) files.set(id, await loadBytes(view, id));
  const bytesOf = (id: string) => files.get(id) as Uint8Array;
  const withData = new Set(uses.flatMap(({ holder, written }) => (written === "base64" ? [] : holder)));
  return mapHolders(message, (stored) => {
    const restored = replacePlaceholders(stored, (id) => bufferOf(bytesOf(id)).toString("base64"));
    const holder = { ...restored, embeddedAttachments: [] };
    const media = mediaOf(holder);
    if (media?.source.case !== "attachmentId" || !withData.has(stored)) return holder;
    const source = { case: "data", value: bytesOf(media.source.value) } as const;
    return withMedia(holder, { ...media, source, sizeBytes: 0, writtenInline: false });
  });
}

export async function recordIn(form: MediaForm, view: View, record: MessageRecord): Promise<MessageRecord> {
  if (form === "reference" || !record.node.hasAttachments) return record;
  const message = await messageIn(form, view, record);
  return message === record.message ? record : MessageRecord.of(record.node, message);
}

export async function recordsIn(
  form: MediaForm,
  view: View,
  records: MessageRecord[],
): Promise<MessageRecord[]> {
  if (form === "reference" || !records.some(({ node }) => node.hasAttachments)) return records;
  const changed: MessageRecord[] = [];
  for (const record of records) changed.push(await recordIn(form, view, record));
  return changed;
}
