import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { setTimeout } from "node:timers/promises";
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

if (task === "fill") {
  const limitFiles = (size: string) => execFileSync("prlimit", [`--pid=${process.pid}`, `--fsize=${size}:`]);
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
