import { create } from "@bufbuild/protobuf";
import { type Format, type Media, type Part, PartSchema } from "../common/api.js";

/** For an image whose block names no type. */
export const ANY_IMAGE = "image/*";
export const ANY_FILE = "application/octet-stream";
export const PDF = "application/pdf";
/** The types that both OpenAI and Anthropic take. */
const COMMON_IMAGES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

const BY_EXTENSION = new Map(
  Object.entries({
    png: "image/png",
    jpg: "image/jpeg",
    jpeg: "image/jpeg",
    gif: "image/gif",
    webp: "image/webp",
    svg: "image/svg+xml",
    bmp: "image/bmp",
    tif: "image/tiff",
    tiff: "image/tiff",
    heic: "image/heic",
    avif: "image/avif",
    pdf: PDF,
    txt: "text/plain",
    csv: "text/csv",
    md: "text/markdown",
    html: "text/html",
    flac: "audio/flac",
    ogg: "audio/ogg",
    m4a: "audio/mp4",
    mov: "video/quicktime",
    webm: "video/webm",
    mp3: "audio/mpeg",
    wav: "audio/wav",
    mp4: "video/mp4",
  }),
);
const BY_FIRST_BYTES: [RegExp, string][] = [
  [/^\x89PNG/, "image/png"],
  [/^\xff\xd8\xff/, "image/jpeg"],
  [/^GIF8/, "image/gif"],
  [/^RIFF.{4}WEBP/s, "image/webp"],
  [/^BM.{4}\0{4}/s, "image/bmp"],
  [/^(II\*\0|MM\0\*)/, "image/tiff"],
  [/^.{4}ftyphei[cx]/s, "image/heic"],
  [/^.{4}ftypavif/s, "image/avif"],
  [/^<svg/, "image/svg+xml"],
  [/^RIFF.{4}WAVE/s, "audio/wav"],
  [/^%PDF/, PDF],
];

type Source = Media["source"];

export function mediaPart(source: Source, mediaType = "", filename = ""): Part {
  return create(PartSchema, { kind: { case: "media", value: { source, mediaType, filename } } });
}

export function bufferOf(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

/** Decodes base64, but only if encoding the bytes again gives the same string. */
export function fromBase64(text: string | undefined): Source | undefined {
  const bytes = Buffer.from(text ?? "", "base64");
  return text && bytes.toString("base64") === text
    ? { case: "data", value: new Uint8Array(bytes) }
    : undefined;
}

/** Whether a field for base64 is empty, or holds a whole `data:` URL. Such a block is stored as opaque. */
export function isRefusedData(text: string | undefined): boolean {
  return text === "" || Boolean(text?.startsWith("data:"));
}

export function fromFileId(id: string | undefined): Source | undefined {
  return id ? { case: "fileId", value: id } : undefined;
}

/** A `data:` URL becomes bytes under its own type. */
export function urlPart(url: string, mediaType = "", filename = ""): Part {
  const header = /^data:([^,]{1,200});base64,/.exec(url);
  const data = header && fromBase64(url.slice(header[0].length));
  return data
    ? mediaPart(data, header[1], filename)
    : mediaPart({ case: "url", value: url }, mediaType, filename);
}

export function base64Of({ source }: Media): string | undefined {
  return source.case === "data" ? bufferOf(source.value).toString("base64") : undefined;
}

export function fileIdOf({ source }: Media): string | undefined {
  return source.case === "fileId" ? source.value : undefined;
}

/** Its address, or its bytes as a `data:` URL. */
export function urlOf(media: Media): string | undefined {
  if (media.source.case === "url") return media.source.value;
  return media.source.case === "data"
    ? `data:${typeOf(media) || ANY_FILE};base64,${base64Of(media)}`
    : undefined;
}

export function typeOfBytes(source: Source): string | undefined {
  const start = source.case === "data" ? bufferOf(source.value).toString("latin1", 0, 12) : "";
  return BY_FIRST_BYTES.find(([pattern]) => pattern.test(start))?.[1];
}

/** Its type as given, else as its first bytes or its name suggest. May be empty or `image/*`. */
export function typeOf({ mediaType, source, filename }: Media): string {
  if (mediaType && mediaType !== ANY_IMAGE) return mediaType;
  const name = filename || (source.case === "url" ? (source.value.split(/[?#]/, 1)[0] ?? "") : "");
  const guess = typeOfBytes(source) ?? BY_EXTENSION.get(name.slice(name.lastIndexOf(".") + 1).toLowerCase());
  return guess && (!mediaType || guess.startsWith("image/")) ? guess : mediaType;
}

export function isImage(media: Media): boolean {
  return typeOf(media).startsWith("image/");
}

export function isCommonImage(media: Media): boolean {
  const type = typeOf(media);
  return COMMON_IMAGES.includes(type) || (type === ANY_IMAGE && media.source.case !== "data");
}

export function isTextFile(media: Media): media is Media & { source: { case: "data" } } {
  return media.source.case === "data" && /^(text\/|application\/json\b)/.test(typeOf(media));
}

/** Whether every provider can read it. Gemini's uploads have URLs that only Gemini may fetch. */
export function isPortable({ source }: Media): boolean {
  if (source.case !== "url") return source.case === "data";
  return /^https?:\/\/(?!generativelanguage\.googleapis\.com\/)/i.test(source.value);
}

/** Whether a part is a file id that these formats know. An id in a typed message is assumed to be. */
export function isFileOf(part: Part, formats: readonly Format[]): boolean {
  if (part.kind.case !== "media" || part.kind.value.source.case !== "fileId") return false;
  const origin = part.providerFields?.format;
  return !origin || formats.includes(origin);
}
