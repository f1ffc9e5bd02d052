import { isUtf8 } from "node:buffer";
import { type DescMessage, fromJsonString, type Message } from "@bufbuild/protobuf";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { measureJson } from "../../common/json-scan.js";
import { limits } from "../../common/limits.js";
import { longBase64Runs } from "../../domain/attachments.js";
import { invalid, overLimit, TurnstoreError } from "../../domain/errors.js";
import { jsonFault } from "../../domain/json-fault.js";
import { decode } from "../../wire/index.js";
import { messageOf, tooLarge } from "./errors.js";

/** Two bytes on the wire can become an object of hundreds, so the size alone does not bound the memory. */
const MAX_VALUES = 1_000_000;

const providerHint = '; a provider\'s own JSON goes in "provider": {"format", "json"}';
const hints = { "turnstore.v1.Message": providerHint, "turnstore.v1.Part": providerHint };

const utf8 = new TextDecoder();

/** For Connect's router. A misspelt JSON field is an error, and unknown binary fields must not be stored. */
export const connectDecoding = {
  jsonOptions: { ignoreUnknownFields: false },
  binaryOptions: { readUnknownFields: false },
};

/** Refuses what a decoder would misread, or spend too much memory on. */
export function checkRequest(schema: DescMessage, bytes: Uint8Array, json: boolean): void {
  if (json && !isUtf8(bytes)) throw invalid("request", "is not valid utf-8");
  if (bytes.length <= MAX_VALUES) return;
  if (bytes.length > limits.requestBytes && bytes.length - base64Overhead(bytes) > limits.requestBytes)
    throw tooLarge(limits.requestBytes);
  const count = () => (json ? measureJson(utf8.decode(bytes)).values : binaryValues(schema, bytes));
  if (explained(schema, json, count) > MAX_VALUES) {
    throw overLimit("request", `holds more than ${MAX_VALUES} values; send it in smaller pieces`);
  }
}

export function decodeRequest(schema: DescMessage, bytes: Uint8Array, json: boolean): Message {
  checkRequest(schema, bytes, json);
  return explained(schema, json, () =>
    json ? decodeJson(schema, utf8.decode(bytes) || "{}") : decode(schema, bytes),
  );
}

/** What long runs of base64 add to the bytes that they stand for. Files in JSON then have the room that they have in binary. */
function base64Overhead(bytes: Uint8Array): number {
  const text = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("latin1");
  let overhead = 0;
  for (const [start, end] of longBase64Runs(text)) overhead += (end - start) / 4;
  return overhead;
}

/** Turns a parser's failure into INVALID_ARGUMENT. */
function explained<Value>(schema: DescMessage, json: boolean, parse: () => Value): Value {
  try {
    return parse();
  } catch (error) {
    if (error instanceof TurnstoreError) throw error;
    const cause = messageOf(error).replace(/\p{Cc}+/gu, " ");
    throw invalid("request", json ? cause : `is not a binary ${schema.typeName}: ${cause}`);
  }
}

function decodeJson(schema: DescMessage, text: string): Message {
  try {
    return fromJsonString(schema, text);
  } catch (error) {
    throw jsonFault(schema, JSON.parse(text), "", hints) ?? error;
  }
}

/** Counts a message's fields at every depth, but no further than the limit. */
function binaryValues(root: DescMessage, bytes: Uint8Array): number {
  const pending: [DescMessage, Uint8Array][] = [[root, bytes]];
  let count = 0;
  for (let next = pending.pop(); next; next = pending.pop()) {
    const [schema, encoded] = next;
    const reader = new BinaryReader(encoded);
    while (reader.pos < reader.len) {
      if (++count > MAX_VALUES) return count;
      const [number, wireType] = reader.tag();
      const child = schema.fields.find((field) => field.number === number)?.message;
      if (!child || wireType !== WireType.LengthDelimited) reader.skip(wireType, number);
      else pending.push([child, reader.bytes()]);
    }
  }
  return count;
}
