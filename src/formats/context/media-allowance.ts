import { type Media, type Message, type Note, NoteKind, type Part } from "../../common/api.js";
import type { Dialect } from "../dialect.js";
import { isImage, PDF, typeOf } from "../media.js";
import { factsOf } from "../media-facts.js";
import type { MediaRules } from "../media-rules.js";
import { note } from "../notes.js";
import { isResult, textPart } from "../parts.js";
import { clearedHostedResult } from "./cleared-results.js";
import { withResultParts } from "./repair.js";

const over = (value: number | undefined, limit: number | undefined): boolean =>
  value !== undefined && limit !== undefined && value > limit;

/** The size of a file in a request. */
function encodedSize({ source }: Media): number {
  return source.case === "data" ? Math.ceil(source.value.length / 3) * 4 : 0;
}

/**
 * Keeps a request's media within its provider's limits. Messages come newest first, so it is the oldest
 * media that is left out. A few words stand in its place, so that the model knows.
 */
export class MediaAllowance {
  /** How many files were left out only because the request was full. */
  crowdedOut = 0;
  private readonly used = { images: 0, documents: 0, pages: 0, bytes: 0, longestEdge: 0 };

  private readonly limits: MediaRules["limits"];

  constructor(
    private readonly dialect: Dialect,
    private readonly maxBytes = dialect.rules.media.limits.requestBytes,
  ) {
    this.limits = dialect.rules.media.limits;
  }

  admit(message: Message, notes: Note[]): Message {
    const admitPart = (part: Part): Part => {
      if (isResult(part)) return withResultParts(part, part.kind.value.parts.map(admitPart));
      const cleared = clearedHostedResult(this.dialect, part);
      if (cleared && !this.takeBytes(mediaBytesIn(this.dialect, [part]))) {
        const text = "A built-in tool's result was cleared: the request would be too large.";
        notes.push(note(NoteKind.MEDIA_LEFT_OUT, text, message.id));
        return cleared;
      }
      if (part.kind.case !== "media") return part;
      const reason = this.faultOf(part.kind.value) ?? this.take(part.kind.value);
      if (!reason) return part;
      const text = `${isImage(part.kind.value) ? "An image" : "A file"} was left out: ${reason}.`;
      notes.push(note(NoteKind.MEDIA_LEFT_OUT, text, message.id));
      return textPart(`[${text}]`);
    };
    return mayHoldMedia(message.parts) ? { ...message, parts: message.parts.map(admitPart) } : message;
  }

  /** Why no request may hold this file. */
  private faultOf(media: Media): string | undefined {
    const { imageBytes, imageEdge, pdfBytes, documentBytes, documentPages, refuses } = this.limits;
    const facts = factsOf(media);
    const size = encodedSize(media);
    if (media.source.case === "data" && size === 0) return "it is empty";
    const mostAsDocument = typeOf(media) === PDF ? pdfBytes : documentBytes;
    if (over(size, isImage(media) ? imageBytes : isDocument(media) ? mostAsDocument : undefined)) {
      return "it is over the provider's limit on size";
    }
    if (over(edgeOf(media), imageEdge)) return `it is over ${imageEdge} pixels wide or high`;
    if (over(facts.pages, documentPages)) return `it has over ${documentPages} pages`;
    const trait = refuses?.find((each) => facts[each]);
    return trait && `it is ${trait}`;
  }

  private takeBytes(bytes: number): boolean {
    const fits = !over(this.used.bytes + bytes, this.maxBytes);
    if (fits) this.used.bytes += bytes;
    else this.crowdedOut++;
    return fits;
  }

  /** Counts the file, or says why this request has no room for it. */
  private take(media: Media): string | undefined {
    const { images, documents, pages, manyFiles } = this.limits;
    const { used } = this;
    const next = {
      images: used.images + Number(isImage(media)),
      documents: used.documents + Number(isDocument(media)),
      pages: used.pages + (factsOf(media).pages ?? 0),
      bytes: used.bytes + encodedSize(media),
      longestEdge: Math.max(used.longestEdge, edgeOf(media)),
    };
    let reason: string | undefined;
    if (over(next.images, images)) reason = `a request may hold ${images} images`;
    else if (over(next.documents, documents)) reason = `a request may hold ${documents} documents`;
    else if (over(next.pages, pages)) reason = `a request may hold ${pages} pages`;
    else if (over(next.bytes, this.maxBytes)) reason = "the request would be too large";
    else if (
      manyFiles &&
      next.images + next.documents > manyFiles.over &&
      next.longestEdge > manyFiles.edge
    ) {
      reason = `a request with an image over ${manyFiles.edge} pixels may hold ${manyFiles.over} files`;
    }
    if (reason) this.crowdedOut++;
    else Object.assign(used, next);
    return reason;
  }
}

export function mayHoldMedia(parts: readonly Part[]): boolean {
  return parts.some(
    ({ kind }) =>
      kind.case === "media" ||
      kind.case === "opaque" ||
      (kind.case === "toolResult" && mayHoldMedia(kind.value.parts)),
  );
}

/** The size of what an allowance could leave out of these parts. */
export function mediaBytesIn(dialect: Dialect, parts: readonly Part[]): number {
  let bytes = 0;
  for (const part of parts) {
    const { kind } = part;
    if (kind.case === "media") bytes += encodedSize(kind.value);
    else if (kind.case === "toolResult") bytes += mediaBytesIn(dialect, kind.value.parts);
    else if (kind.case === "opaque" && clearedHostedResult(dialect, part)) bytes += kind.value.json.length;
  }
  return bytes;
}

function isDocument(media: Media): boolean {
  return !/^(image|audio|video)\//.test(typeOf(media));
}

function edgeOf(media: Media): number {
  const { width = 0, height = 0 } = factsOf(media);
  return Math.max(width, height);
}
