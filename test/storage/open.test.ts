import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { type AddressInfo, createServer } from "node:net";
import { pathToFileURL } from "node:url";
import { inspect } from "node:util";
import { Keyv } from "keyv";
import { expect, onTestFinished, test, vi } from "vitest";
import { backendOf } from "../../src/storage/backend-of.js";
import { ServerClock } from "../../src/storage/clock.js";
import { openStore } from "../../src/storage/index.js";
import { bytes, create, creation, open } from "./helpers.js";

async function refusal(target: string, options = {}) {
  const error = await openStore(target, options).then(
    () => expect.unreachable(),
    (reason) => reason,
  );
  expect(error.message).not.toContain("\n");
  expect(inspect(error, { depth: 9 })).not.toContain("s3cret");
  return error.message;
}

test.each([
  ["", "empty string"],
  ["/proc/turnstore/data", "Cannot open the folder /proc/turnstore/data"],
  ["mysql://me:s3cret@127.0.0.1/db", 'Unknown kind of store "mysql:"'],
  ["postgres//me:s3cret@127.0.0.1/db", "does not begin with a scheme"],
  ["postgres://me:s3cret@127.0.0.1:port/db", "PostgreSQL URL is malformed"],
  ["postgres://me:s3cret@127.0.0.1/db?schema=a;b", "lower-case letters"],
  ["postgres://127.0.0.1/db?direct=s3cret", "direct PostgreSQL URL is malformed"],
  ["redis://me:s3cret#@127.0.0.1", "Redis URL is malformed"],
  ["redis://:s3cret@127.0.0.1/db", "has the form"],
  ["redis://:s3cret@127.0.0.1?prefx=a", "has the form"],
  ["redis://:s3cret@127.0.0.1?prefix={a}", "prefix in a Redis URL"],
  ["module:./missing.js#db://me:s3cret@127.0.0.1", 'Cannot load the store module "./missing.js"'],
  ['module:keyv#{"password":s3cret}', "is not JSON"],
  ["module:pino", "it has no get method"],
])("refuses %j in one line", async (target, reason) => {
  expect(await refusal(target)).toContain(reason);
});

test.each(["postgres", "redis"])("names a %s that is silent, or refuses connections", async (scheme) => {
  const silent = createServer((socket) => socket.on("error", () => {}).resume()).listen(0, "127.0.0.1");
  await once(silent, "listening");
  const host = `127.0.0.1:${(silent.address() as AddressInfo).port}`;
  const url = `${scheme}://me:s3cret@${host}`;
  expect(await refusal(url, { timeoutMs: 100 })).toMatch(
    new RegExp(`at ${host}: .*(timeout|did not answer)`),
  );
  // This waits for every connection to end, so a socket left open fails the test.
  await once(silent.close(), "close");
  expect(await refusal(url)).toContain(`at ${host}: connect ECONNREFUSED`);
});

test("names a folder that it cannot use", async () => {
  const folder = await create("folder");
  await writeFile(`${folder}/file`, "");
  expect(await refusal(`${folder}/file/store`)).toContain(`Cannot open the folder ${folder}/file/store`);
});

test.each([10, 100_000])("refuses a folder whose data file is %i bytes of something else", async (size) => {
  const folder = await create("folder");
  await writeFile(`${folder}/data.mdb`, "x".repeat(size));
  expect(await refusal(folder)).toContain(`Cannot open the folder ${folder}`);
});

test("refuses a backup that was cut off, and does not begin an empty store there", async () => {
  const folder = await create("folder");
  await writeFile(`${folder}/data.mdb.partial`, "half");
  for (const _attempt of [1, 2]) expect(await refusal(folder)).toContain("a backup that was cut off");
});

test("takes a folder with a dot in its name, as a path or a file URL", async () => {
  const folder = `${await create("folder")}/my data.v1`;
  await (await open(folder)).backend.commit(creation("0:a"));
  expect(await (await open(pathToFileURL(folder).href)).keyv.get("0:a")).toEqual(bytes("0:a"));
});

test("passes a store that is already open through, and fails its reads once it is closed", async () => {
  const { keyv, backend } = await open("memory:");
  expect(await openStore(keyv)).toBe(keyv);
  expect(backendOf(await openStore(backend))).toBe(backend);
  expect(() => backendOf(new Keyv())).toThrow("openStore");
  await keyv.disconnect();
  await expect(keyv.get("0:a")).rejects.toThrow("closed");
  await expect(keyv.getMany(["0:a"])).rejects.toThrow("closed");
});

test("a server's clock ignores this machine's, runs through an outage, and hides small steps back", async () => {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval", "performance", "Date"] });
  onTestFinished(() => void vi.useRealTimers());
  let offset: number | undefined = 5_000_000 - performance.now();
  const clock = new ServerClock(async () => performance.now() + (offset ?? expect.unreachable()));
  await clock.start();
  vi.setSystemTime(0);
  expect(clock.now()).toBe(5_000_000);
  const steady = offset;
  offset = undefined;
  await vi.advanceTimersByTimeAsync(19_990);
  expect(clock.now()).toBe(5_019_990);
  offset = steady - 50;
  await vi.advanceTimersByTimeAsync(10);
  expect(clock.now()).toBe(5_019_990);
  offset = steady - 60_000;
  await vi.advanceTimersByTimeAsync(10_000);
  expect(clock.now()).toBe(4_970_000);
});
