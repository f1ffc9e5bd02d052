import type { ClientBase, Connection, Submittable } from "pg";

const BYTEA_OID = 17;
const TEXT_OID = 25;
const ARRAY_HEADER_BYTES = 20;
const COPY_HEADER_BYTES = 19;

export const textArray = (items: readonly string[]): Buffer => binaryArray(TEXT_OID, items);

export const byteaArray = (items: readonly (Uint8Array | undefined)[]): Buffer =>
  binaryArray(BYTEA_OID, items);

/** A one-dimensional array in PostgreSQL's binary form, as which `pg` sends any Buffer. Strings are ASCII. */
function binaryArray(oid: number, items: readonly (string | Uint8Array | undefined)[]): Buffer {
  let size = ARRAY_HEADER_BYTES;
  for (const item of items) size += 4 + (item?.length ?? 0);
  const array = Buffer.allocUnsafe(size);
  let at = 0;
  for (const word of [1, items.includes(undefined) ? 1 : 0, oid, items.length, 1]) {
    at = array.writeInt32BE(word, at);
  }
  for (const item of items) {
    at = array.writeInt32BE(item?.length ?? -1, at);
    if (typeof item === "string") array.write(item, at, "latin1");
    else if (item) array.set(item, at);
    at += item?.length ?? 0;
  }
  return array;
}

/**
 * Runs a query of one bytea column. `pg` decodes every ordinary row as UTF-8, so bytes would have to travel
 * as hex, at twice the size. COPY hands them over as they are, a row to a message.
 */
export function copyBytes(client: ClientBase, select: string): Promise<(Uint8Array | undefined)[]> {
  return new Promise((resolve, reject) => {
    const rows: (Uint8Array | undefined)[] = [];
    let start = COPY_HEADER_BYTES;
    const copy = {
      submit(connection: Connection): void {
        connection.query(`COPY (${select}) TO STDOUT (FORMAT binary)`);
      },
      handleCopyData({ chunk }: { chunk: Buffer }): void {
        const isTrailer = chunk.readInt16BE(start) < 0;
        if (isTrailer) return;
        const isNull = chunk.readInt32BE(start + 2) < 0;
        rows.push(isNull ? undefined : new Uint8Array(chunk.subarray(start + 6)));
        start = 0;
      },
      handleCommandComplete(): void {},
      handleReadyForQuery: () => resolve(rows),
      handleError: reject,
    };
    client.query<Submittable>(copy);
  });
}
