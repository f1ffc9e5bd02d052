import { execFile, execFileSync, spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { promisify } from "node:util";
import fc from "fast-check";
import { open as openLmdb } from "lmdb";
import { expect, test } from "vitest";
import { needs } from "../support/needs.js";
import { sourceArgs } from "../support/process.js";
import { bytes, create, creation, everything, open } from "./helpers.js";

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
test.skipIf(!needs("prlimit", !spawnSync("prlimit", ["--version"]).error)).each([262_144, 263_000])(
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
  const reading = setInterval(
    async () => seen.add((await backend.scan({ ...everything, after: "a" })).length),
    1,
  );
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

test("opens the tables and the journal as format version 1 lays them out", async () => {
  const path = await create("folder");
  const root = openLmdb({ path, noSubdir: false, pageSize: 4096 });
  const records = root.openDB("records", { encoding: "binary", compression: { threshold: 2000 } });
  const journal = root.openDB("journal", { encoding: "binary", useVersions: true });
  await records.put("0:a", bytes("a".repeat(3000)));
  await records.put("0:b", bytes("old"));
  await root.openDB("entries", { encoding: "binary" }).put("x", bytes(""));
  await journal.put(0, bytes("7"), 8);
  // Deletes 0:b, puts 0:c, adds the entry y and removes x.
  await journal.put(8, Buffer.from("\n\x030:b\n\x030:c\x12\x00\x12\x03new\x1a\x01y\x22\x01x", "latin1"), 8);
  await root.close();
  const { keyv, backend } = await open(path);
  expect(await keyv.getMany(["0:a", "0:b", "0:c"])).toEqual([
    bytes("a".repeat(3000)),
    undefined,
    bytes("new"),
  ]);
  expect(await backend.scan(everything)).toEqual(["y"]);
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
