import { execFile, execFileSync, spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { promisify } from "node:util";
import { crc32 } from "node:zlib";
import fc from "fast-check";
import { open as openLmdb } from "lmdb";
import { expect, test } from "vitest";
import { needs } from "../support/needs.js";
import { sourceArgs } from "../support/process.js";
import { bytes, create, creation, everything, open } from "./helpers.js";

const hasPrlimit = needs("prlimit", !spawnSync("prlimit", ["--version"]).error);

/** Throws unless the child ends cleanly, which it does not after an unhandled rejection. */
const child = (...args: string[]) =>
  execFileSync(process.execPath, sourceArgs("test/storage/folder-child.ts", ...args), {
    encoding: "utf8",
    stdio: "pipe",
  });

test("sees another process's commit without waiting for a turn of the event loop", async () => {
  const folder = await create("folder");
  const { keyv, backend } = await open(folder);
  expect(await keyv.get("0:child")).toBeUndefined();
  child("write", folder);
  expect(await keyv.get("0:child")).toHaveLength(10);
  expect(await backend.commit(creation("0:child"))).toBe(false);
});

// A limit on a page boundary fails a write outright, and one inside a page cuts it short.
test.skipIf(!hasPrlimit).each([262_144, 263_000])(
  "with room for %i bytes, refuses what does not fit, goes on reading, and recovers",
  async (room) => {
    expect(JSON.parse(child("fill", await create("folder"), String(room)))).toEqual({
      together: [true, "StorageFullError", true],
      refusal: "StorageFullError",
      sizes: [10, 0, 3000, 0],
      afterwards: true,
    });
  },
);

test("backs up a compacted copy while serving, into an empty folder only", async () => {
  const [folder, copy] = [await create("folder"), `${await create("folder")}/copy`];
  const { keyv, backend } = await open(folder);
  await backend.commit(creation("0:kept"));
  await keyv.set("0:dropped", randomBytes(1_000_000));
  await keyv.delete("0:dropped");
  await backend.backup?.(copy);
  await backend.commit(creation("0:later"));
  await expect(backend.backup?.(copy)).rejects.toThrow("is not empty");
  expect(statSync(`${copy}/data.mdb`).size).toBeLessThan(100_000);
  const restored = await open(copy);
  expect(await restored.keyv.getMany(["0:kept", "0:later"])).toEqual([bytes("0:kept"), undefined]);
  expect(await restored.backend.scan(everything)).toEqual(["0:kept"]);
});

test("reads and scans as the memory store does, while commits pass through the journal", async () => {
  const names = fc.uniqueArray(fc.constantFrom(..."abcdefghijkl"), { maxLength: 6 });
  const bound = fc.constantFrom("", "c", "g", "k", "~");
  const size = fc.constantFrom(1, 1, 1, 300, 300, 9000, 9000, 70_000);
  const step = fc.record({
    batch: fc.array(fc.tuple(names, names, fc.nat(6), size), { maxLength: 3 }),
    range: fc.record({ after: bound, before: bound, limit: fc.nat(5), reverse: fc.boolean() }),
  });
  const stores = [await open(await create("folder")), await open("memory:")];
  let count = 0;
  for (const { batch, range } of fc.sample(step, { seed: 1, numRuns: 300 })) {
    const commits = batch.map(([records, entries, put, length]) => {
      const guard = `1:${count++ >> 1}`;
      const keys = records.map((name) => `0:${name}`);
      return {
        ...creation(guard),
        puts: new Map([guard, ...keys.slice(0, put)].map((key) => [key, Buffer.alloc(length, count)])),
        deletes: keys.slice(put),
        addEntries: entries.slice(0, put),
        removeEntries: entries.slice(put),
      };
    });
    const [actual, expected] = await Promise.all(
      stores.map(async ({ keyv, backend }) => [
        await Promise.all(commits.map((commit) => backend.commit(commit))),
        (await keyv.getMany([..."abcdefghijkl"].map((name) => `0:${name}`))).map((value) => [
          value?.length,
          value?.[0],
        ]),
        await backend.scan(range),
        await backend.keys({ ...range, after: `0:${range.after}`, before: `0:${range.before}` }),
      ]),
    );
    expect(actual).toEqual(expected);
  }
});

test("processes that race on one folder lose nothing, and one that only reads keeps up", async () => {
  const folder = await create("folder");
  const { keyv, backend } = await open(folder);
  const args = sourceArgs("test/storage/folder-child.ts", "count", folder);
  const seen = new Set<number>();
  const read = async () => seen.add((await backend.scan({ ...everything, after: "a" })).length);
  // After a stall, the timer's first read might come too late to see the folder empty.
  await read();
  const reading = setInterval(read, 1);
  await Promise.all([1, 2, 3].map(() => promisify(execFile)(process.execPath, args))).finally(() =>
    clearInterval(reading),
  );
  expect(await keyv.get("0:counter")).toEqual(bytes("180"));
  expect(await backend.keys({ ...everything, after: "0:t", before: "0:u" })).toHaveLength(180);
  expect(await backend.scan({ ...everything, after: "a" })).toEqual(["at-180"]);
  expect(seen).toEqual(new Set([0, 1]));
});

test("a commit that was only in the journal outlives its process", async () => {
  const folder = await create("folder");
  expect(() => child("crash", folder)).toThrow();
  const { keyv, backend } = await open(folder);
  expect(await keyv.get("0:child")).toHaveLength(10);
  expect(await backend.scan(everything)).toEqual(["0:child"]);
});

/** Deletes 0:b, puts "new" under 0:c, adds the entry y and removes x. */
function journalEntry(): Buffer {
  const fields = Buffer.from("\x01\n\x030:b\n\x030:c\x12\x02\x00\x03\x1a\x01y\x22\x01x", "latin1");
  const [checksum, length] = [Buffer.alloc(4), Buffer.from([0, 0, 0, fields.length + 4])];
  checksum.writeUInt32BE(crc32(fields, crc32("8")));
  return Buffer.concat([length, checksum, fields, bytes("new"), checksum, fields, length]);
}

/** A folder as format version 1 lays it out. */
async function folderWith(entry: Buffer): Promise<string> {
  const path = await create("folder");
  const root = openLmdb({ path, noSubdir: false, pageSize: 4096 });
  const records = root.openDB("records", { encoding: "binary", compression: { threshold: 2000 } });
  const entries = root.openDB("entries", { encoding: "binary" });
  const journal = root.openDB("journal", { encoding: "binary", useVersions: true });
  await Promise.all([
    records.put("0:a", bytes("a".repeat(3000))),
    records.put("0:b", bytes("old")),
    entries.put("x", bytes("")),
    journal.put(0, bytes(""), 8),
    journal.put(8, entry, 8),
  ]);
  await root.close();
  return path;
}

test("opens the tables and the journal of format version 1, whichever byte of an outline is damaged", async () => {
  const whole = journalEntry();
  const value = whole.indexOf("new");
  const places = [...whole.keys()].filter((at) => at < value || at >= value + 3);
  for (const place of [-1, ...places]) {
    const entry = whole.map((byte, at) => (at === place ? byte ^ 0x82 : byte)) as Buffer;
    const { keyv, backend } = await open(await folderWith(entry));
    expect(await keyv.getMany(["0:a", "0:b", "0:c"])).toEqual([
      bytes("a".repeat(3000)),
      undefined,
      bytes("new"),
    ]);
    expect(await backend.scan(everything)).toEqual(["y"]);
    await keyv.disconnect();
  }
});

test("a journal entry that cannot be read stops the store, and is never passed over", async () => {
  const entry = Buffer.from(journalEntry().toString("latin1").replaceAll("0:c", "0:d"), "latin1");
  await expect(open(await folderWith(entry))).rejects.toThrow("its journal is damaged; restore");
});

test.skipIf(!hasPrlimit)("with a long journal and little room, loses nothing and can delete", async () => {
  expect(JSON.parse(child("squeeze", await create("folder")))).toEqual({ lost: 0, deleted: 40 });
});

test.skipIf(!hasPrlimit)("a backup of a store with no room holds no deleted text either", async () => {
  const [folder, copy] = [await create("folder"), await create("folder")];
  expect(child("back up", folder, copy)).toBe("StorageFullError\n");
  expect(readFileSync(`${copy}/data.mdb`).includes("dropped words")).toBe(false);
  expect(readdirSync(copy)).toEqual(["data.mdb"]);
  expect(await (await open(copy)).keyv.get("0:kept")).toEqual(bytes("kept words"));
});

test("refuses a key that the tables could not take, and goes on", async () => {
  const { backend } = await open(await create("folder"));
  await expect(backend.commit(creation(`0:${"k".repeat(2000)}`))).rejects.toThrow("1,800");
  expect(await backend.commit(creation("0:large", randomBytes(100_000)))).toBe(true);
});

test("a backup holds no deleted text, though the journal did", async () => {
  const [folder, copy] = [await create("folder"), `${await create("folder")}/copy`];
  const { keyv, backend } = await open(folder);
  await keyv.set("0:kept", bytes("kept words"));
  await keyv.set("0:dropped", bytes("dropped words"));
  await keyv.delete("0:dropped");
  await backend.backup?.(copy);
  const file = readFileSync(`${copy}/data.mdb`);
  expect([file.includes("kept words"), file.includes("dropped words")]).toEqual([true, false]);
});

test("the file stops growing when the data does", async () => {
  const folder = await create("folder");
  const { keyv } = await open(folder);
  const sizeAfter = async (rounds: number) => {
    for (let round = 0; round < rounds; round++) {
      const keys = Array.from({ length: 1 + (round % 16) }, (_, index) => `0:${(round * 16 + index) % 500}`);
      await Promise.all(keys.map((key) => keyv.set(key, randomBytes(1500))));
    }
    return statSync(`${folder}/data.mdb`).size;
  };
  const settled = await sizeAfter(400);
  // These write the file's size several times over.
  expect(await sizeAfter(800)).toBeLessThan(settled * 1.3);
});
