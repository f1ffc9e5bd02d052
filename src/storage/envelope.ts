import { randomBytes } from "node:crypto";
import { crc32 } from "node:zlib";
import { dataLoss } from "../domain/errors.js";
import { REVISION_BYTES } from "./backend.js";

/** The stored format that this code writes, and the newest that it reads. */
export const FORMAT_VERSION = 1;

// A value is: checksum (4 bytes), format version with the GUARD flag (1), on a guard a stamp (11), payload.
const CHECKSUM_BYTES = 4;
const HEADER_BYTES = 5;
const GUARD = 0x80;

const processStamp = randomBytes(6);
let stamps = 0;

function checksum(key: string, value: Uint8Array): number {
  return crc32(value.subarray(CHECKSUM_BYTES), crc32(key));
}

/** Wraps a payload for one key. A guard gets a revision that no other write has had. */
export function seal(key: string, payload: Uint8Array, guard = false): Uint8Array {
  const start = guard ? REVISION_BYTES : HEADER_BYTES;
  const value = Buffer.allocUnsafe(start + payload.length);
  value[CHECKSUM_BYTES] = guard ? FORMAT_VERSION | GUARD : FORMAT_VERSION;
  if (guard) {
    value.set(processStamp, HEADER_BYTES);
    value.writeUIntBE(stamps++, HEADER_BYTES + processStamp.length, 5);
  }
  value.set(payload, start);
  value.writeUInt32BE(checksum(key, value), 0);
  return value;
}

/** The payload of a value. One that is damaged, or was written under another key, is DataLoss. */
export function unseal(key: string, value: Uint8Array): Uint8Array {
  const flags = value[CHECKSUM_BYTES];
  let stored = 0;
  for (let at = 0; at < CHECKSUM_BYTES; at++) stored = stored * 256 + (value[at] ?? 0);
  if (flags === undefined || stored !== checksum(key, value))
    throw dataLoss("a stored record fails its checksum");
  if ((flags & ~GUARD) > FORMAT_VERSION) throw dataLoss("a stored record was written in a newer format");
  return value.subarray(flags & GUARD ? REVISION_BYTES : HEADER_BYTES);
}

export function revisionOf(value: Uint8Array): Uint8Array {
  return value.subarray(0, REVISION_BYTES);
}

/** Whether a value is still at a revision or, with none, still absent. */
export function sameRevision(value: Uint8Array | undefined, revision: Uint8Array | undefined): boolean {
  const actual = value && revisionOf(value);
  return actual && revision ? Buffer.compare(actual, revision) === 0 : actual === revision;
}
