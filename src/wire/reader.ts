import { isUtf8 } from "node:buffer";
import type { Reader } from "../../gen/ts/codecs.js";

/** Thrown for input that is not plainly valid. Not an Error, because nobody reads its stack. */
export const UNUSUAL = Symbol("unusual input");

/** Under protobuf-es's limit, so that it is the one to refuse. */
const MOST_DEPTH = 90;

export class ByteReader implements Reader {
  at = 0;
  #depth = 0;
  readonly #source: Uint8Array;
  readonly #buffer: Buffer;

  constructor(source: Uint8Array) {
    this.#source = source;
    this.#buffer = Buffer.isBuffer(source)
      ? source
      : Buffer.from(source.buffer, source.byteOffset, source.length);
  }

  giveUp(): never {
    throw UNUSUAL;
  }

  #byte(): number {
    return this.#buffer[this.at++] ?? this.giveUp();
  }

  uint32(): number {
    let value = 0;
    for (let shift = 0; shift < 28; shift += 7) {
      const byte = this.#byte();
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    const last = this.#byte();
    return last > 0x0f ? this.giveUp() : (value | (last << 28)) >>> 0;
  }

  /** Exact while it takes up to seven bytes, which is nearly always. */
  #varint(): number | bigint {
    let low = 0;
    for (let scale = 1; scale < 2 ** 49; scale *= 128) {
      const byte = this.#byte();
      low += (byte & 0x7f) * scale;
      if (byte < 0x80) return low;
    }
    let value = BigInt(low);
    for (let shift = 49n; shift < 64n; shift += 7n) {
      const byte = this.#byte();
      value |= BigInt(byte & 0x7f) << shift;
      if (byte < 0x80) return BigInt.asUintN(64, value);
    }
    return this.giveUp();
  }

  int32(): number {
    const value = this.#varint();
    return typeof value === "number" ? value | 0 : Number(BigInt.asIntN(32, value));
  }

  uint64(): bigint {
    return BigInt(this.#varint());
  }

  int64(): bigint {
    const value = this.#varint();
    return typeof value === "number" ? BigInt(value) : BigInt.asIntN(64, value);
  }

  bool(): boolean {
    return this.uint32() !== 0;
  }

  /** Moves past so many bytes, and returns where they began. */
  #skip(length: number): number {
    const start = this.at;
    this.at += length;
    return this.at > this.#buffer.length ? this.giveUp() : start;
  }

  double(): number {
    return this.#buffer.readDoubleLE(this.#skip(8));
  }

  bytes(): Uint8Array {
    return this.#source.subarray(this.#skip(this.uint32()), this.at);
  }

  string(): string {
    const start = this.#skip(this.uint32());
    const text = this.#buffer.toString(undefined, start, this.at);
    // Node puts this character for what is not UTF-8.
    return text.includes("\ufffd") && !isUtf8(this.#buffer.subarray(start, this.at)) ? this.giveUp() : text;
  }

  enter(): number {
    if (++this.#depth > MOST_DEPTH) this.giveUp();
    return this.uint32() + this.at;
  }

  leave(end: number): void {
    if (this.at !== end) this.giveUp();
    this.#depth--;
  }
}
