// Takes large inline bytes out of a message, and leaves references in their place.

import { hash } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { type EmbeddedAttachment, EmbeddedAttachmentSchema, type Message } from "../../common/api.js";
import { PLACEHOLDER } from "../../common/attachments.js";
import { limits } from "../../common/limits.js";
import {
  type Holder,
  longBase64Runs,
  mapHolders,
  mapTexts,
  mediaOf,
  replacePlaceholders,
  textsOf,
  withMedia,
} from "../../domain/attachments.js";

export interface InlineFile {
  readonly bytes: Uint8Array;
  readonly sha256: string;
  readonly mediaType: string;
  readonly filename: string;
}

/** A copy in which `replace` has changed each long run of base64. */
function replaceBase64(text: string, replace: (bytes: Uint8Array) => string | undefined): string {
  let result = "";
  let copied = 0;
  for (const [start, end] of longBase64Runs(text)) {
    const base64 = text.slice(start, end);
    const bytes = Buffer.from(base64, "base64");
    // Only if it will read back as it was written.
    const replacement = bytes.toString("base64") === base64 && replace(bytes);
    if (!replacement) continue;
    result += text.slice(copied, start) + replacement;
    copied = end;
  }
  return result + text.slice(copied);
}

/** Gives a file's id, or undefined to leave the file inline. */
type Namer = (file: InlineFile) => string | undefined;

const fileOf = (bytes: Uint8Array, mediaType = "", filename = ""): InlineFile => ({
  bytes,
  sha256: hash("sha256", bytes),
  mediaType,
  filename,
});

function withoutBase64<Kind extends Holder>(holder: Kind, name: Namer): Kind {
  const embeddedAttachments: EmbeddedAttachment[] = [];
  const placeholder = (attachmentId: string): string => {
    embeddedAttachments.push(create(EmbeddedAttachmentSchema, { attachmentId }));
    return PLACEHOLDER + attachmentId;
  };
  const extract = (bytes: Uint8Array): string | undefined => {
    const id = name(fileOf(bytes));
    return id && placeholder(id);
  };
  // Beside a placeholder nothing is extracted, because that may be the user's own text. The list is made afresh,
  // since an edit may have removed or repeated a placeholder.
  const changed = textsOf(holder).some((text) => text.includes(PLACEHOLDER))
    ? replacePlaceholders(holder, placeholder)
    : mapTexts(holder, (text) => replaceBase64(text, extract));
  return { ...changed, embeddedAttachments };
}

function withoutData<Kind extends Holder>(holder: Kind, name: Namer): Kind {
  const media = mediaOf(holder);
  if (media?.source.case !== "data" || media.source.value.length <= limits.inlineMediaBytes) return holder;
  const id = name(fileOf(media.source.value, media.mediaType, media.filename));
  if (!id) return holder;
  return withMedia(holder, { ...media, source: { case: "attachmentId", value: id }, writtenInline: true });
}

/** A copy that refers to each large file by the id that `name` gives it. The references have no sizes yet. */
export const extractFiles = (message: Message, name: Namer): Message =>
  mapHolders(message, (holder) => withoutData(withoutBase64(holder, name), name));
