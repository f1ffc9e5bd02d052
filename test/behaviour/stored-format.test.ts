import { readFileSync } from "node:fs";
import { describe, expect, onTestFinished, test } from "vitest";
import { features } from "../../src/engine/features.js";
import { Services } from "../../src/engine/services.js";
import { FORMAT_VERSION } from "../../src/storage/envelope.js";
import { openStore } from "../../src/storage/index.js";
import * as layout from "../../src/storage/layout.js";
import { allEntries, allKeys } from "../support/records.js";
import { storeKinds } from "../support/stores.js";
import { fileOf, loadStore, serve, storeLines } from "./stored-format.js";
import { HOUR, SECOND } from "./world.js";

const callsOf = (format: number) => JSON.parse(readFileSync(fileOf(format, "calls.json"), "utf8"));
const namesIn = (format: number) => storeLines(format).map(([kind, name]) => `${kind} ${name}`);
const missing = (kinds: string[], names: string[]) =>
  kinds.filter((kind) => !names.some((name) => name.match(`^${kind}`)));

const tree = "[\\w-]{12}(\\.\\d+)?";
const records = (prefix: string, kinds: string[]) => kinds.map((kind) => `record .:${prefix}${kind}`);
const due = (kinds: string[]) => kinds.map((kind) => `entry d/\\w+/[^/]+/${kind}/`);

const kindsOf1 = [
  ...records("", ["format$", "key/", "h/", "s/", "g/", `${tree}$`]),
  ...records(`${tree}\\+`, [..."csl", "r\\w", "r~"]),
  ...records(`${tree}/`, [..."mednchaop"]),
  ...["key/", "s/[^/]+/t/", "s/[^/]+/u", "w/[^/]+/t/", "w/[^/]+/u", "w/.*/gone$"].map(
    (kind) => `entry ${kind}`,
  ),
  ...[..."ac"].flatMap((index) => [..."tus"].map((scope) => `entry ${index}/[^/]+/${scope}`)),
  ...due(["conversation", "session", "tree", "tombstone"]),
];

const kindsOf2 = [
  ...kindsOf1,
  ...records("", ["p/", "x/", "spent/", "backfill/usage$", "release/", "blob/\\w+$", "blob/\\w+/"]),
  ...records(`${tree}\\+`, [..."xy"]),
  ...records(`${tree}/`, ["b", "d\\w+$", "d\\w+/s", "f$", "f\\w", "r"]),
  ...records("att/\\w+", ["$", "/r", "/u"]),
  ...records("doc/[\\w-]+/", ["g$", "g\\w", ..."rxy"]),
  ...records("u/[^/]+/ledger", ["$", "/c/"]),
  ...records(
    "u/[^/]+/ledger/",
    [..."01234"].map((level) => `${level}/t/`),
  ),
  ...records(
    "u/[^/]+/ledger/",
    [..."012"].map((level) => `${level}/u`),
  ),
  ...["u/", "o/[^/]+/t/", "o/[^/]+/u", "f/[^/]+/t/", "f/[^/]+/u", "f/.*/store$", "f/.*/bucket$"].map(
    (kind) => `entry ${kind}`,
  ),
  ...due(["attachment", "blob", "reference", "release", "document", "document-outcome"]),
  ...due(["priority", "redaction", "usage", "backfill"]),
  "object /bucket/prefix/blob/",
];

const refusalsOf1 = [
  ...["MESSAGE_NOT_FOUND", "MESSAGE_NOT_FOUND"],
  ...["CONVERSATION_NOT_FOUND", "CONVERSATION_NOT_FOUND", "CONVERSATION_NOT_FOUND"],
  ...["RUN_LAPSED", "RUN_CANCELLED", "MESSAGE_FINISHED", "RUN_LAPSED", "RUN_CANCELLED"],
  ...["MESSAGE_EXISTS", "ASSISTANT_EXISTS"],
];
const refusalsOf2 = [
  ...refusalsOf1,
  "RUN_CANCELLED",
  "CONFLICT",
  "ATTACHMENT_NOT_FOUND",
  "ATTACHMENT_NOT_FOUND",
];

describe.each([
  { format: 1, kinds: kindsOf1, refusals: refusalsOf1 },
  { format: 2, kinds: kindsOf2, refusals: refusalsOf2 },
])("the store of format $format", ({ format, kinds, refusals }) => {
  const { unswept = [], reads, writes } = callsOf(format);

  test("has every kind of record and index entry, and no other", () => {
    const names = namesIn(format);
    expect(missing(kinds, names)).toEqual([]);
    expect(names.filter((name) => !kinds.some((kind) => name.match(`^${kind}`)))).toEqual([]);
  });

  test("has recorded answers that hold what was written", () => {
    const chains = reads.filter(({ rpc }) => rpc === "GetChain").map(({ answer }) => answer.messages);
    const endings = chains.map((chain) => `${chain.length} ${chain.at(-1).parts.at(-1).text}`);
    expect(endings).toEqual([
      ...["6 Cold and wet.", "20 Yes.", "3 Mine.", "3 Mine.", "1 Kept.", "2 New.", "5 Half way"],
      "1 Another tenant's.",
    ]);
    const calls = [...unswept, ...reads, ...writes];
    expect(calls[0].rpc).toBe("Check");
    expect(calls[0].answer.flatMap(({ damaged = [] }) => damaged)).toEqual([]);
    expect(calls.flatMap(({ answer }) => answer.refused ?? [])).toEqual(refusals);
  });

  for (const kind of storeKinds) {
    test.skipIf(!kind.available)(`${kind.name} opens it whole, writes on, and frees it`, async () => {
      const store = await kind.create();
      const keyv = await openStore(store.url, { timeoutMs: 60 * SECOND });
      const objects = await loadStore(keyv, format);
      const { clock, ask, replay, close } = await serve(keyv, objects);
      onTestFinished(async () => {
        await close();
        await keyv.disconnect();
        await store.destroy();
      });

      expect(await replay(unswept)).toEqual(unswept);
      expect(await replay(reads)).toEqual(reads);
      expect((await ask({ rpc: "Sweep" })).freedMessages).toBe(4);
      expect(await replay(reads)).toEqual(reads);
      expect(await replay(writes)).toEqual(writes);

      const { token } = reads.find((call) => call.token);
      const inBothTenants = (call) => Promise.all([ask(call), ask({ ...call, token })]);
      await inBothTenants({ rpc: "Purge", request: { all: true } });
      clock.advance(25 * HOUR);
      await inBothTenants({ rpc: "Sweep" });
      await ask({ rpc: "RevokeKey", request: { keyId: (await ask({ rpc: "ListKeys" })).keys[0].id } });
      expect([...(await allKeys(keyv)), ...(await allEntries(keyv)), ...objects.keys()]).toEqual([]);
    });
  }
});

test("the answers of format 2 hold what its features wrote", () => {
  const { unswept, reads, writes } = callsOf(2);
  const answers = (calls, name: string) =>
    calls.filter(({ rpc }) => rpc === name).map(({ answer }) => answer);
  const messagesOf = (id: string) =>
    writes.find(({ rpc, request }) => rpc === "ListMessages" && request.conversationId === id).answer
      .messages;

  // Neither the import nor the retry of the late usage counts, and the purged user has lost only a name.
  for (const [{ rows }] of [unswept, writes].map((calls) => answers(calls, "GetUsage"))) {
    const billed = rows.filter((row) => row.costNanoUsd).map((row) => [row.userId, row.responses]);
    expect(billed).toEqual([
      [undefined, 1],
      ["ann/1", 3],
      ["user/1", 3],
    ]);
  }
  const keys = answers([...reads, ...writes], "ListDocuments").map(({ documents }) =>
    documents.map(({ key }) => key).join(" "),
  );
  expect(keys).toEqual(["a/☂ large with", "a/☂ brief large", "a/☂ large", "a/☂ large"]);
  const files = answers(reads, "DownloadAttachment").map(([{ data }]) => atob(data));
  expect(files).toEqual(["used", "in-a-bucket"]);
  expect(answers(unswept, "GetMessage")[0].message.parts).toEqual([{ text: "A phone." }]);
  expect(messagesOf("copy").map(({ parts = [] }) => parts.map((part) => part.text ?? "tool"))).toEqual([
    [],
    ["[removed]"],
    ["tool"],
    ["tool"],
  ]);
  for (const id of ["chat", "responses", "anthropic", "gemini", "bedrock"])
    expect(messagesOf(id)[0].status, id).toBe("MESSAGE_STATUS_COMPLETE");
});

test("the newest store has every key, index and kind of due entry that the code names", async () => {
  // Each builder is given placeholders, which then stand for any segment.
  const any = "ZZZZZZZZ";
  const { uidKeys, spaceKeys, treeKeys, attachmentKeys } = layout;
  const keys = [uidKeys, spaceKeys, treeKeys, attachmentKeys]
    .flatMap((group) => Object.values(group).map((build) => build(any, any, any)))
    .concat(Object.entries(layout).flatMap(([name, each]) => (/_KEY$/.test(name) ? each : [])))
    .flatMap((built) => built.after ?? (typeof built === "string" ? built : Object.values(built)))
    .map((key) => `record ${key.replace("+", "\\+").replace(/^Z:Z+/, `.:${tree}`).replace(/Z+/g, "[^/]+")}`);
  const indexes = Object.values(layout.Index).map((index) => `entry ${index}/`);
  const services = new Services(await openStore("memory:"), { sweepIntervalMs: 0 });
  const started = features.map((start) => start(services));
  await Promise.all(started.map((feature) => feature.close?.()));
  const kinds = [...keys, ...indexes, ...due(started.flatMap(({ sweep = {} }) => Object.keys(sweep)))];
  expect(missing(kinds, namesIn(FORMAT_VERSION))).toEqual([]);
});
