// Where a message refers to attachments. A message is stored as it reads with `media_by_reference`.

import type { EmbeddedAttachment, Media, Message, Part } from "../common/api.js";
import { PLACEHOLDER } from "../common/attachments.js";
import { limits } from "../common/limits.js";

/** A part, or a message for its own provider fields. */
export type Holder = Part | Message;

/** Every part, those inside tool results too, with its path below the message. */
export function* partsWithin(parts: readonly Part[], path = ""): Generator<[part: Part, path: string]> {
  for (const [index, part] of parts.entries()) {
    const here = `${path}.parts[${index}]`;
    yield [part, here];
    if (part.kind.case === "toolResult") yield* partsWithin(part.kind.value.parts, `${here}.tool_result`);
  }
}

export const holdersOf = (message: Message): [holder: Holder, path: string][] => [
  [message, ""],
  ...partsWithin(message.parts),
];

export const mediaOf = (holder: Holder): Media | undefined =>
  "kind" in holder && holder.kind.case === "media" ? holder.kind.value : undefined;

export const withMedia = <Kind extends Holder>(holder: Kind, value: Media): Kind => ({
  ...holder,
  kind: { case: "media", value },
});

/** A copy of a message in which `change` has replaced each part, and the message itself. */
export function mapHolders(message: Message, change: <Kind extends Holder>(holder: Kind) => Kind): Message {
  const mapParts = (parts: readonly Part[]): Part[] =>
    parts.map((given) => {
      const part = change(given);
      if (part.kind.case !== "toolResult") return part;
      const value = { ...part.kind.value, parts: mapParts(part.kind.value.parts) };
      return { ...part, kind: { case: "toolResult", value } };
    });
  return { ...change(message), parts: mapParts(message.parts) };
}

/** A copy in which `change` has replaced each text that may hold base64. */
export function mapTexts<Kind extends Holder>(holder: Kind, change: (text: string) => string): Kind {
  const { providerFields: fields } = holder;
  const changed = { ...holder, providerFields: fields && { ...fields, json: change(fields.json) } };
  if (!("kind" in holder)) return changed;
  const { kind } = holder;
  if (kind.case === "json") return { ...changed, kind: { ...kind, value: change(kind.value) } };
  if (kind.case === "opaque")
    return { ...changed, kind: { ...kind, value: { ...kind.value, json: change(kind.value.json) } } };
  if (kind.case !== "media" || kind.value.source.case !== "url") return changed;
  return withMedia(changed, {
    ...kind.value,
    source: { case: "url", value: change(kind.value.source.value) },
  });
}

export function textsOf(holder: Holder): string[] {
  const texts: string[] = [];
  mapTexts(holder, (text) => {
    texts.push(text);
    return text;
  });
  return texts;
}

export const partHasAttachments = ({ kind, embeddedAttachments }: Part): boolean =>
  embeddedAttachments.length > 0 ||
  (kind.case === "media" && kind.value.source.case === "attachmentId") ||
  (kind.case === "toolResult" && kind.value.parts.some(partHasAttachments));

export const hasAttachments = ({ parts, embeddedAttachments }: Message): boolean =>
  embeddedAttachments.length > 0 || parts.some(partHasAttachments);

/** One place where a message refers to an attachment. */
export interface Use extends Pick<EmbeddedAttachment, "attachmentId" | "sizeBytes"> {
  readonly holder: Holder;
  /** Of the id, below the message. */
  readonly path: string;
  /** How it was written. */
  readonly written: "id" | "data" | "base64";
}

export function usesOf(message: Message): Use[] {
  return holdersOf(message).flatMap(([holder, at]): Use[] => {
    const uses = holder.embeddedAttachments.map(
      ({ attachmentId, sizeBytes }, index): Use => ({
        holder,
        attachmentId,
        sizeBytes,
        path: `${at}.embedded_attachments[${index}].attachment_id`,
        written: "base64",
      }),
    );
    const media = mediaOf(holder);
    if (media?.source.case !== "attachmentId") return uses;
    const { source, sizeBytes, writtenInline } = media;
    const path = `${at}.media.attachment_id`;
    return [
      ...uses,
      { holder, attachmentId: source.value, sizeBytes, path, written: writtenInline ? "data" : "id" },
    ];
  });
}

export const attachmentIdsOf = (message: Message): string[] => [
  ...new Set(usesOf(message).map(({ attachmentId }) => attachmentId)),
];

export type Description = Pick<Media, "sizeBytes" | "mediaType" | "filename">;

/** Gives each reference its attachment's size, and its type and name unless the writer gave them. */
export function described(message: Message, describe: (id: string) => Description | undefined): Message {
  return mapHolders(message, (given) => {
    const embeddedAttachments = given.embeddedAttachments.map((embedded) => ({
      ...embedded,
      sizeBytes: describe(embedded.attachmentId)?.sizeBytes ?? 0,
    }));
    const holder = { ...given, embeddedAttachments };
    const media = mediaOf(holder);
    const known = media?.source.case === "attachmentId" && describe(media.source.value);
    if (!known) return holder;
    const defaults = media.writtenInline ? media : known;
    return withMedia(holder, {
      ...media,
      sizeBytes: known.sizeBytes,
      mediaType: media.mediaType || defaults.mediaType,
      filename: media.filename || defaults.filename,
    });
  });
}

/** A copy in which `rename` has replaced each attachment's id. */
export function withIdsChanged(message: Message, rename: (id: string) => string): Message {
  return mapHolders(message, (given) => {
    const embeddedAttachments = given.embeddedAttachments.map((embedded) => ({
      ...embedded,
      attachmentId: rename(embedded.attachmentId),
    }));
    const holder = { ...replacePlaceholders(given, (id) => PLACEHOLDER + rename(id)), embeddedAttachments };
    const media = mediaOf(holder);
    if (media?.source.case !== "attachmentId") return holder;
    return withMedia(holder, {
      ...media,
      source: { case: "attachmentId", value: rename(media.source.value) },
    });
  });
}

const PLACEHOLDERS = new RegExp(`(?<=[",])${PLACEHOLDER}(att_[0-9a-f]{32})`, "g");

/** Replaces the placeholders of the attachments that a holder lists. Any other is the user's own text, and stays. */
export function replacePlaceholders<Kind extends Holder>(holder: Kind, textOf: (id: string) => string): Kind {
  const listed = new Set(holder.embeddedAttachments.map(({ attachmentId }) => attachmentId));
  if (listed.size === 0) return holder;
  return mapTexts(holder, (text) =>
    text.replace(PLACEHOLDERS, (found, id: string) => (listed.has(id) ? textOf(id) : found)),
  );
}

const MIN_CHARACTERS = (limits.inlineMediaBytes / 3) * 4;

/** The offsets of each run of base64, at the start of a JSON string or after a comma, that is too long to stay inline. */
export function* longBase64Runs(text: string): Generator<[start: number, end: number]> {
  if (text.length <= MIN_CHARACTERS) return;
  const begins = /[",][A-Za-z0-9+/]{64}/g;
  const ends = /[^A-Za-z0-9+/=]|$/g;
  for (let found = begins.exec(text); found; found = begins.exec(text)) {
    const start = found.index + 1;
    ends.lastIndex = start;
    const end = ends.exec(text)?.index ?? text.length;
    begins.lastIndex = end;
    if (end - start > MIN_CHARACTERS) yield [start, end];
  }
}
