import { base64Decode } from "@bufbuild/protobuf/wire";
import type { Media, Part, Turnstore } from "../client/index.js";

/** A multiple of three, so that the pieces' base64 can be joined. */
const PIECE_BYTES = 3 * 8192;

/** In pieces, because protobuf-es adds a character at a time, which takes gigabytes for a large file. */
export function base64Encode(bytes: Uint8Array): string {
  let base64 = "";
  for (let at = 0; at < bytes.length; at += PIECE_BYTES)
    base64 += btoa(Reflect.apply(String.fromCharCode, null, bytes.subarray(at, at + PIECE_BYTES)));
  return base64;
}

/** The bytes of base64 text, if encoding them gives that same text. */
function exactBytes(base64: string): Uint8Array | undefined {
  try {
    const bytes = base64Decode(base64);
    return base64Encode(bytes) === base64 ? bytes : undefined;
  } catch {
    return undefined;
  }
}

/** Reads a data URL, bare base64 or any other URL. `prefix + sourceText(source)` is the text again. */
export function parseMedia(text: string): Pick<Media, "source" | "mediaType"> & { prefix: string } {
  const [prefix = "", mediaType = ""] = /^data:([^;,]*)[^,]*;base64,/.exec(text) ?? [];
  const bytes = exactBytes(text.slice(prefix.length));
  return bytes
    ? { prefix, mediaType, source: { case: "data", value: bytes } }
    : { prefix: "", mediaType, source: { case: "url", value: text } };
}

export const sourceText = (source: Media["source"]): string =>
  source.case === "data" ? base64Encode(source.value) : (source.value ?? "");

/** Where a file is, with its bytes as a data URL. */
export const mediaUrl = ({ source, mediaType }: Media): string =>
  (source.case === "data" ? `data:${mediaType};base64,` : "") + sourceText(source);

/** Puts each attachment's bytes in place of its id, in parts that the caller owns. */
export async function inlineAttachments(client: Turnstore, parts: readonly Part[]): Promise<void> {
  for (const { kind } of parts) {
    if (kind.case === "toolResult") await inlineAttachments(client, kind.value.parts);
    if (kind.case === "media" && kind.value.source.case === "attachmentId")
      kind.value.source = { case: "data", value: await client.download(kind.value.source.value) };
  }
}
