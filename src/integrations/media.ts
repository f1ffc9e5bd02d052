import { base64Decode } from "@bufbuild/protobuf/wire";
import type { Media, Part, Turnstore } from "../client/index.js";
import { base64Encode } from "../common/base64.js";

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
