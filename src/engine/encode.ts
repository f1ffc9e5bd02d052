// protobuf-es allocates several array buffers for each message that it encodes, which was a fifth of an
// append's time. This writes the same bytes into one scratch buffer. It covers the kinds of field that our
// schemas use, and drops unknown fields: a later release could not tell a newer client's from its own.
import { type DescField, type DescMessage, type MessageShape, ScalarType } from "@bufbuild/protobuf";
import { WireType } from "@bufbuild/protobuf/wire";
import { FeatureSet_FieldPresence as Presence } from "@bufbuild/protobuf/wkt";

type Fields = Record<string, unknown>;
type Write<Value = never> = (value: Value) => void;

const SCRATCH_BYTES = 256 * 1024;
/** Room for a tag and any number. */
const NUMBER_BYTES = 20;

const scratch = Buffer.allocUnsafeSlow(SCRATCH_BYTES);
let buffer = scratch;
let at = 0;

function reserve(bytes: number): void {
  if (at + bytes + NUMBER_BYTES <= buffer.length) return;
  const larger = Buffer.allocUnsafeSlow(at + bytes + Math.max(SCRATCH_BYTES, at));
  buffer.copy(larger, 0, 0, at);
  buffer = larger;
}

function uint32(value: number): void {
  let rest = value >>> 0;
  for (; rest > 0x7f; rest >>>= 7) buffer[at++] = (rest & 0x7f) | 0x80;
  buffer[at++] = rest;
}

function int64(value: bigint): void {
  let rest = BigInt.asUintN(64, value);
  for (; rest > 0xffffffffn; rest >>= 7n) buffer[at++] = Number(rest & 0x7fn) | 0x80;
  uint32(Number(rest));
}

const int32 = (value: number): void => (value < 0 ? int64(BigInt(value)) : uint32(value));

/** Writes a value after one byte left for its length, and moves it if the length needs more. */
function delimited<Value>(write: Write<Value>): Write<Value> {
  return (value) => {
    const start = ++at;
    write(value);
    const length = at - start;
    const extra = length < 0x80 ? 0 : Math.floor((31 - Math.clz32(length)) / 7);
    if (extra > 0) {
      reserve(extra);
      buffer.copyWithin(start + extra, start, at);
    }
    at = start - 1;
    uint32(length);
    at += length;
  };
}

const text = delimited((value: string) => {
  const { length } = value;
  reserve(length < SCRATCH_BYTES ? 3 * length : Buffer.byteLength(value));
  // A call into Node costs more than copying an id by hand.
  let copied = 0;
  for (; length <= 48 && copied < length && value.charCodeAt(copied) < 0x80; copied++)
    buffer[at + copied] = value.charCodeAt(copied);
  at += copied === length ? length : buffer.write(value, at);
});

function bytes(value: Uint8Array): void {
  reserve(value.length);
  uint32(value.length);
  buffer.set(value, at);
  at += value.length;
}

const SCALARS: Partial<Record<ScalarType, [WireType, Write]>> = {
  [ScalarType.STRING]: [WireType.LengthDelimited, text],
  [ScalarType.BYTES]: [WireType.LengthDelimited, bytes],
  [ScalarType.BOOL]: [WireType.Varint, (value: boolean) => uint32(Number(value))],
  [ScalarType.UINT32]: [WireType.Varint, uint32],
  [ScalarType.INT32]: [WireType.Varint, int32],
  [ScalarType.UINT64]: [WireType.Varint, int64],
  [ScalarType.INT64]: [WireType.Varint, int64],
  [ScalarType.DOUBLE]: [
    WireType.Bit64,
    (value: number) => {
      at = buffer.writeDoubleLE(value, at);
    },
  ],
};

function tagged<Value>(field: DescField, wireType: WireType, write: Write<Value>): Write<Value> {
  return (value) => {
    reserve(0);
    uint32((field.number << 3) | wireType);
    write(value);
  };
}

/** Writes a field that is set. */
function writerOfField(field: DescField): Write {
  const { message } = field;
  const [wireType, one] = message
    ? [WireType.LengthDelimited, delimited(writerOf(message))]
    : (SCALARS[field.scalar ?? ScalarType.INT32] ?? []);
  if (wireType === undefined || !one || field.fieldKind === "map")
    throw new Error(`encode does not cover ${field}`);
  const write = tagged(field, wireType, one);
  if (field.fieldKind !== "list") return write;
  if (!field.packed)
    return (items: never[]) => {
      for (const item of items) write(item);
    };
  const packed = delimited((items: never[]) => {
    reserve(items.length * 10);
    for (const item of items) one(item);
  });
  return tagged(field, WireType.LengthDelimited, packed);
}

const writers = new Map<DescMessage, Write<Fields>>();

function writerOf(schema: DescMessage): Write<Fields> {
  const known = writers.get(schema);
  if (known) return known;
  const plan: { name: string; oneof: string | undefined; explicit: boolean; write: Write }[] = [];
  const writeMessage: Write<Fields> = (message) => {
    for (const { name, oneof, explicit, write } of plan) {
      const chosen = oneof === undefined ? undefined : (message[oneof] as Fields);
      const value = chosen ? (chosen.case === name ? chosen.value : undefined) : message[name];
      if (explicit ? value !== undefined : value && (value as { length?: number }).length !== 0)
        write(value as never);
    }
  };
  // First, because a message may contain its own kind.
  writers.set(schema, writeMessage);
  for (const field of schema.fields.toSorted((a, b) => a.number - b.number)) {
    const explicit = field.presence !== Presence.IMPLICIT;
    plan.push({
      name: field.localName,
      oneof: field.oneof?.localName,
      explicit,
      write: writerOfField(field),
    });
  }
  return writeMessage;
}

/** The bytes may lie in a pool with others, so copy any that are to be kept for long. */
export function encode<Desc extends DescMessage>(schema: Desc, message: MessageShape<Desc>): Buffer {
  at = 0;
  writerOf(schema)(message);
  const encoded = Buffer.allocUnsafe(at);
  buffer.copy(encoded, 0, 0, at);
  buffer = scratch;
  return encoded;
}
