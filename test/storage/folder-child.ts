import { execFileSync } from "node:child_process";
import { hash, randomBytes } from "node:crypto";
import { statSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { open } from "lmdb";
import { backendOf } from "../../src/storage/backend-of.js";
import { openStore } from "../../src/storage/index.js";

const [task, folder = ""] = process.argv.slice(2);
const keyv = await openStore(folder);

const create = (key: string, size: number) =>
  backendOf(keyv)
    .commit({
      guards: [{ key, revision: undefined }],
      absent: [],
      puts: new Map([[key, randomBytes(size)]]),
      deletes: [],
      addEntries: [key],
      removeEntries: [],
    })
    .catch((error) => error.name);

if (task === "write") await create("0:child", 10);

if (task === "crash") {
  await create("0:child", 10);
  process.kill(process.pid, "SIGKILL");
}

/** Takes 60 turns at a counter. Each leaves a record, and some are large enough to move the journal. */
if (task === "count") {
  await create(`1:ready-${process.pid}`, 1);
  while ((await backendOf(keyv).keys({ after: "1:", before: "1:~", limit: 9 })).length < 3)
    await setTimeout(5);
  for (let won = 0; won < 60; ) {
    const old = await keyv.get("0:counter");
    const next = Number(Buffer.from(old ?? "0")) + 1;
    const committed = await backendOf(keyv).commit({
      guards: [{ key: "0:counter", revision: old }],
      absent: [],
      puts: new Map([
        ["0:counter", Buffer.from(String(next))],
        [`0:turn-${next}`, randomBytes(next % 7 ? 100 : 70_000)],
      ]),
      deletes: [],
      addEntries: [`at-${next}`],
      removeEntries: [`at-${next - 1}`],
    });
    if (committed) won++;
  }
}

const limitFiles = (size: number | string) =>
  execFileSync("prlimit", [`--pid=${process.pid}`, `--fsize=${size}:`]);

/** Scatters small records until the file, which may not grow, takes no more. */
if (task === "squeeze") {
  const stored: string[] = [];
  const scatter = async (count: number) => {
    const keys = Array.from({ length: count }, (_, at) => `0:${hash("sha1", `${stored.length + at}`)}`);
    const outcomes = await Promise.all(keys.map((key) => create(key, 700)));
    stored.push(...keys.filter((_, at) => outcomes[at] === true));
    return outcomes.every((outcome) => outcome === true);
  };

  for (let round = 0; round < 50; round++) await scatter(100);
  for (let round = 0; round < 20; round++) await scatter(20);

  const { size } = statSync(`${folder}/data.mdb`);
  limitFiles(size);

  while (await scatter(20));
  const lost = (await keyv.getMany(stored)).filter((value) => !value).length;
  limitFiles(size + 512 * 1024);
  let deleted = 0;
  for (const key of stored.slice(0, 40)) deleted += Number(await keyv.delete(key));
  console.log(JSON.stringify({ lost, deleted }));
}

/** An old reader keeps freed pages from being used again, so the store has no room at all, and its copy has. */
if (task === "back up") {
  await keyv.set("0:ballast", randomBytes(1_000_000));
  const reader = open({ path: folder, noSubdir: false, overlappingSync: false }).useReadTransaction();
  await keyv.set("0:ballast", randomBytes(100_000));
  await keyv.set("0:kept", Buffer.from("kept words"));
  await keyv.set("0:dropped", Buffer.from("dropped words"));
  await keyv.delete("0:dropped");
  limitFiles(statSync(`${folder}/data.mdb`).size);
  console.log(await create("0:more", 10));
  await backendOf(keyv).backup(process.argv[4]);
  reader.done();
}

if (task === "fill") {
  limitFiles(process.argv[4] ?? "");
  const together = await Promise.all([create("0:a", 10), create("0:huge", 2_000_000), create("0:b", 10)]);
  let filled = 0;
  let refusal = await create("1:0", 3000);
  while (refusal === true) refusal = await create(`1:${++filled}`, 3000);
  const whileFull = await keyv.getMany(["0:a", "0:huge", `1:${filled - 1}`, `1:${filled}`]);
  limitFiles("unlimited");
  const afterwards = await create("0:huge", 2_000_000);
  console.log(
    JSON.stringify({ together, refusal, sizes: whileFull.map((each) => each?.length ?? 0), afterwards }),
  );
}

await keyv.disconnect();
