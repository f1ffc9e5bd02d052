import type { UnknownField } from "@bufbuild/protobuf";
import type { Writer } from "../../gen/ts/codecs.js";

const SCRATCH_BYTES = 256 * 1024;
/** Room for a tag and any number. */
const NUMBER_BYTES = 20;
/** Up to this length, copying a string by hand costs less than a call into Node. */
const SHORT_TEXT = 48;

const lengthBytes = (length: number): number => Math.floor((38 - Math.clz32(length | 1)) / 7);

/** Writes one message after another into a buffer that it keeps. */
export class ByteWriter implements Writer {
  readonly #scratch = Buffer.allocUnsafeSlow(SCRATCH_BYTES);
  #buffer = this.#scratch;
  #at = 0;
  #keepsUnknown = false;

  begin(keepsUnknown: boolean): this {
    this.#at = 0;
    this.#keepsUnknown = keepsUnknown;
    return this;
  }

  finish(): Buffer {
    const encoded = Buffer.allocUnsafe(this.#at);
    this.#buffer.copy(encoded, 0, 0, this.#at);
    this.#buffer = this.#scratch;
    return encoded;
  }

  #reserve(bytes: number): void {
    if (this.#at + bytes + NUMBER_BYTES <= this.#buffer.length) return;
    const larger = Buffer.allocUnsafeSlow(this.#at + bytes + Math.max(SCRATCH_BYTES, this.#at));
    this.#buffer.copy(larger, 0, 0, this.#at);
    this.#buffer = larger;
  }

  tag(tag: number): this {
    this.uint32(tag);
    return this;
  }

  uint32(value: number): void {
    this.#reserve(0);
    this.#at = putVarint(this.#buffer, this.#at, value);
  }

  int32(value: number): void {
    if (value < 0) this.int64(BigInt(value));
    else this.uint32(value);
  }

  uint64(value: bigint): void {
    this.#reserve(0);
    let rest = value;
    for (; rest > 0xffffffffn; rest >>= 7n) this.#buffer[this.#at++] = Number(rest & 0x7fn) | 0x80;
    this.uint32(Number(rest));
  }

  int64(value: bigint): void {
    this.uint64(value < 0n ? BigInt.asUintN(64, value) : value);
  }

  bool(value: boolean): void {
    this.uint32(value ? 1 : 0);
  }

  double(value: number): void {
    this.#reserve(0);
    this.#at = this.#buffer.writeDoubleLE(value, this.#at);
  }

  bytes(value: Uint8Array): void {
    this.uint32(value.length);
    this.#raw(value);
  }

  #raw(value: Uint8Array): void {
    this.#reserve(value.length);
    this.#buffer.set(value, this.#at);
    this.#at += value.length;
  }

  string(value: string): void {
    const { length } = value;
    const start = this.open();
    this.#reserve(length < SCRATCH_BYTES ? 3 * length : Buffer.byteLength(value));
    const buffer = this.#buffer;
    let copied = 0;
    for (; length <= SHORT_TEXT && copied < length; copied++) {
      const code = value.charCodeAt(copied);
      if (code >= 0x80) break;
      buffer[start + copied] = code;
    }
    this.#at += copied === length ? length : buffer.write(value, start);
    this.close(start);
  }

  /** Leaves one byte for the length. `close` moves the value if that needs more. */
  open(): number {
    return ++this.#at;
  }

  close(start: number): void {
    const length = this.#at - start;
    if (length >= 0x80) {
      const extra = lengthBytes(length) - 1;
      this.#reserve(extra);
      this.#buffer.copyWithin(start + extra, start, this.#at);
      this.#at += extra;
    }
    putVarint(this.#buffer, start - 1, length);
  }

  unknown(fields: UnknownField[]): void {
    for (const { no, wireType, data } of this.#keepsUnknown ? fields : []) {
      this.tag((no << 3) | wireType).#raw(data);
    }
  }
}

/** Returns where it ends. */
export function putVarint(into: Uint8Array, start: number, value: number): number {
  let at = start;
  let rest = value >>> 0;
  for (; rest > 0x7f; rest >>>= 7) into[at++] = (rest & 0x7f) | 0x80;
  into[at] = rest;
  return at + 1;
}
