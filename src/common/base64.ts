/** A multiple of three, so that the pieces' base64 can be joined. */
const PIECE_BYTES = 3 * 8192;

/** In pieces, because protobuf-es adds a character at a time, which takes gigabytes for a large file. */
export function base64Encode(bytes: Uint8Array): string {
  let base64 = "";
  for (let at = 0; at < bytes.length; at += PIECE_BYTES)
    base64 += btoa(Reflect.apply(String.fromCharCode, null, bytes.subarray(at, at + PIECE_BYTES)));
  return base64;
}
