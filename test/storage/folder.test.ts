import { execFileSync, spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { statSync } from "node:fs";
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
