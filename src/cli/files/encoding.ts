import { pipeline, Readable } from "node:stream";
import { createGunzip } from "node:zlib";

/** A byte that UTF-8 never holds. It marks bad UTF-16, so that the conversation that has it is refused. */
const invalidByte = Buffer.of(0xff);
const loneSurrogate = /\p{Surrogate}/u;

/** A file's text as UTF-8 bytes, whether it was saved as UTF-8 or UTF-16, with a mark, or gzipped. */
export async function* asUtf8(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const { start, chunks } = await peek(source, 4);
  const startsWith = (hex: string) => start.toString("hex").startsWith(hex);
  const zeros = [...start].map((byte) => (byte === 0 ? "0" : "x")).join("");

  if (startsWith("1f8b")) {
    // A failure reaches the reader of the last stream, so the callback has nothing to do.
    yield* asUtf8(pipeline(Readable.from(chunks), createGunzip(), () => {}));
  } else if (startsWith("504b0304")) {
    throw new Error("this is a zip archive; unpack it, and import the JSON files in it");
  } else if (zeros === "00xx" || zeros === "000x" || zeros === "x000" || startsWith("fffe0000")) {
    throw new Error("this is UTF-32; save it as UTF-8");
  } else if (startsWith("fffe") || zeros === "x0x0") {
    yield* fromUtf16(chunks, false);
  } else if (startsWith("feff") || zeros === "0x0x") {
    yield* fromUtf16(chunks, true);
  } else {
    yield* chunks;
  }
}

/** The first bytes of a stream, and the stream from its start. */
async function peek(source: AsyncIterable<Buffer>, length: number) {
  const iterator = source[Symbol.asyncIterator]();
  let head = Buffer.alloc(0);
  while (head.length < length) {
    const next = await iterator.next();
    if (next.done) break;
    head = Buffer.concat([head, next.value]);
  }
  async function* chunks(): AsyncGenerator<Buffer> {
    try {
      yield head;
      for (let next = await iterator.next(); !next.done; next = await iterator.next()) yield next.value;
    } finally {
      await iterator.return?.();
    }
  }
  return { start: head.subarray(0, length), chunks: chunks() };
}

/** TextDecoder would replace a lone surrogate in silence, or give the whole file up at the first one. */
async function* fromUtf16(chunks: AsyncIterable<Buffer>, bigEndian: boolean): AsyncGenerator<Buffer> {
  let held = Buffer.alloc(0);
  for await (const chunk of chunks) {
    const bytes = Buffer.concat([held, chunk]);
    let end = bytes.length - (bytes.length % 2);
    const endsInHighSurrogate = ((bytes[end - (bigEndian ? 2 : 1)] ?? 0) & 0xfc) === 0xd8;
    if (endsInHighSurrogate) end -= 2;
    held = bytes.subarray(end);
    const units = bytes.subarray(0, end);
    const text = (bigEndian ? units.swap16() : units).toString("utf16le");
    for (const [index, piece] of text.split(loneSurrogate).entries()) {
      if (index > 0) yield invalidByte;
      yield Buffer.from(piece);
    }
  }
  if (held.length > 0) yield invalidByte;
}
