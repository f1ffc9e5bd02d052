import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import type { Keyv } from "keyv";
import { type Backend, type Commit, REVISION_BYTES, SHARDS } from "./backend.js";
import { backendOf } from "./backend-of.js";

/** An empty store for one check. */
export interface StoreUnderTest {
  /** Returns what `openStore` returns. The suite disconnects it. */
  open(): Promise<Keyv>;
  destroy?(): Promise<void>;
}

export interface ConformanceOptions {
  create(): Promise<StoreUnderTest>;
  /** A store that is closed and opened again still has its data. */
  readonly persistent?: boolean;
  /** A store may be open twice at once. */
  readonly shared?: boolean;
  /** `notify` on one opening reaches `listen` on another. */
  readonly notifies?: boolean;
}

interface Opened {
  readonly keyv: Keyv;
  readonly backend: Backend;
}

interface Check {
  readonly name: string;
  readonly needs?: Exclude<keyof ConformanceOptions, "create">;
  /** `another` opens the store a second time or, if it is not shared, gives the first again. */
  run(store: Opened, more: { another(): Promise<Opened>; reopen(): Promise<Opened> }): Promise<void>;
}

/** Declares what every backend must do, through the `test` function of any runner. */
export function testConformance(
  test: (name: string, run: () => Promise<void>) => unknown,
  options: ConformanceOptions,
): void {
  for (const check of CHECKS) {
    if (check.needs && !options[check.needs]) continue;
    test(check.name, async () => {
      const subject = await options.create();
      const opened: Keyv[] = [];
      const open = async (): Promise<Opened> => {
        const keyv = await subject.open();
        opened.push(keyv);
        return { keyv, backend: backendOf(keyv) };
      };
      const closeAll = () => Promise.all(opened.splice(0).map((keyv) => keyv.disconnect()));
      try {
        const first = await open();
        await check.run(first, {
          another: async () => (options.shared ? open() : first),
          reopen: () => closeAll().then(open),
        });
      } finally {
        await closeAll();
        await subject.destroy?.();
      }
    });
  }
}

const bytes = (text: string): Uint8Array => new TextEncoder().encode(text);
const count = (length: number): number[] => Array.from({ length }, (_, index) => index);
const EVERYTHING = { after: "", before: "\x7f", limit: 10_000 };
const shardRange = (shard: string) => ({ after: `${shard}:`, before: `${shard}:\x7f`, limit: 10_000 });
const PRINTABLE = String.fromCharCode(...count(94).map((index) => 33 + index));

type Extras = Partial<Omit<Commit, "guards" | "puts">> & { puts?: Record<string, Uint8Array> };

/** A commit that takes the record `key` from one text to another, where undefined is absence. */
function change(key: string, from: string | undefined, to: string | undefined, extras: Extras = {}): Commit {
  return {
    guards: [{ key, revision: from === undefined ? undefined : bytes(from).subarray(0, REVISION_BYTES) }],
    absent: extras.absent ?? [],
    puts: new Map(Object.entries({ ...extras.puts, ...(to === undefined ? {} : { [key]: bytes(to) }) })),
    deletes: [...(extras.deletes ?? []), ...(to === undefined ? [key] : [])],
    addEntries: extras.addEntries ?? [],
    removeEntries: extras.removeEntries ?? [],
  };
}

const both = (first: Commit, second: Commit): Commit => ({
  ...first,
  guards: [first.guards[0], second.guards[0]],
  puts: new Map([...first.puts, ...second.puts]),
  deletes: [...first.deletes, ...second.deletes],
});

const commits = async ({ backend }: Opened, commit: Commit) =>
  assert.equal(await backend.commit(commit), true);
const refuses = async ({ backend }: Opened, commit: Commit) =>
  assert.equal(await backend.commit(commit), false);

async function text({ keyv }: Opened, key: string): Promise<string | undefined> {
  const value = await keyv.get<Uint8Array>(key);
  return value && new TextDecoder().decode(value);
}

/** Every record of shard 0 and every index entry. */
async function contents(store: Opened): Promise<unknown> {
  const keys = await store.backend.keys(shardRange("0"));
  const records = await Promise.all(keys.map(async (key) => [key, await text(store, key)]));
  return { records: Object.fromEntries(records), entries: await store.backend.scan(EVERYTHING) };
}

const CHECKS: readonly Check[] = [
  {
    name: "reads exactly the bytes committed, which stay valid and hold little else",
    async run(store) {
      const noise = (length: number, seed: number) =>
        Uint8Array.from({ length }, (_, index) => Math.imul(index + seed, index ^ 0x9e3779b1) >>> 11);
      const values = [
        ...count(256).map((first) => Uint8Array.of(first)),
        ...[16, 17, 1100, 70_000, 1_200_000].map(noise),
        new Uint8Array(100_000).fill(255),
        noise(500, 1).subarray(100, 200),
      ];
      const keys = values.map((_, index) => `0:${index}`);
      const puts = Object.fromEntries(values.map((value, index) => [`0:${index}`, value]));
      await commits(store, change("0:head", undefined, "1", { puts }));
      const read = await store.keyv.getMany<Uint8Array>(keys);
      const last = await store.keyv.get<Uint8Array>(keys.at(-1) ?? "");
      await commits(store, change("0:head", "1", "2", { deletes: keys }));
      assert.deepEqual(await store.keyv.getMany(keys), new Array(keys.length).fill(undefined));
      for (const [index, value] of [...read, last].entries()) {
        assert.ok(value instanceof Uint8Array);
        assert.equal(Buffer.compare(value, values[Math.min(index, values.length - 1)] as Uint8Array), 0);
        assert.ok(value.buffer.byteLength <= value.length + 8192);
      }
    },
  },
  {
    name: "answers getMany in order, across shards, with gaps and repeats",
    async run(store) {
      const keys = count(SHARDS).map((shard) => `${shard.toString(16)}:head`);
      await Promise.all(keys.map((key) => commits(store, change(key, undefined, key))));
      const asked = ["3:missing", ...keys.toReversed(), "0:missing", "5:head"];
      const [values, alone] = await Promise.all([
        store.keyv.getMany<Uint8Array>(asked),
        text(store, "7:head"),
      ]);
      assert.deepEqual(
        values.map((value) => value && new TextDecoder().decode(value)),
        asked.map((key) => (keys.includes(key) ? key : undefined)),
      );
      assert.equal(alone, "7:head");
      assert.deepEqual(await store.keyv.getMany([]), []);
      assert.deepEqual(await store.backend.keys(shardRange("a")), ["a:head"]);
    },
  },
  {
    name: "keeps apart long keys, and keys that differ only in case or punctuation",
    async run(store) {
      const long = "0:".padEnd(1799, PRINTABLE);
      const keys = [
        ...Array.from(PRINTABLE, (each) => `0:${each}`),
        "0:\\'",
        "0:NULL",
        `${long}a`,
        `${long}A`,
      ];
      const puts = Object.fromEntries(keys.map((key) => [key, bytes(key)]));
      await commits(store, change("0:head", undefined, "0:head", { puts, addEntries: keys }));
      assert.deepEqual(await contents(store), {
        records: Object.fromEntries([...keys, "0:head"].map((key) => [key, key])),
        entries: keys.toSorted(),
      });
    },
  },
  {
    name: "changes nothing when a guard or an absence fails",
    async run(store) {
      await commits(
        store,
        change("0:head", undefined, "one", { puts: { "0:old": bytes("old") }, addEntries: ["old"] }),
      );
      const rest = {
        puts: { "0:new": bytes("new") },
        deletes: ["0:old"],
        addEntries: ["new"],
        removeEntries: ["old"],
      };
      await refuses(store, change("0:head", undefined, "two", rest));
      await refuses(store, change("0:head", "uno", "two", rest));
      await refuses(store, change("0:head", "uno", undefined, rest));
      await refuses(store, change("0:other", "one", "two", rest));
      await refuses(
        store,
        change("0:head", "one", "two", { ...rest, deletes: [], absent: ["0:new", "0:old"] }),
      );
      assert.deepEqual(await contents(store), {
        records: { "0:head": "one", "0:old": "old" },
        entries: ["old"],
      });
      await commits(store, change("0:head", "one", "two", { ...rest, absent: ["0:new", "0:never"] }));
      assert.deepEqual(await contents(store), {
        records: { "0:head": "two", "0:new": "new" },
        entries: ["new"],
      });
    },
  },
  {
    name: "takes a record's first bytes as its revision",
    async run(store) {
      const revision = "r".repeat(REVISION_BYTES);
      await commits(store, change("0:head", undefined, `${revision} and a tail`));
      await refuses(store, change("0:head", `${revision.slice(1)}x`, "next"));
      await commits(store, change("0:head", revision, "next"));
    },
  },
  {
    name: "overwrites, deletes and recreates, and passes over what is already so",
    async run(store) {
      await commits(
        store,
        change("0:head", undefined, "1", { puts: { "0:a": bytes("1") }, addEntries: ["e", "e"] }),
      );
      const again = {
        puts: { "0:a": bytes("2") },
        deletes: ["0:none"],
        addEntries: ["e"],
        removeEntries: ["none"],
      };
      await commits(store, change("0:head", "1", "2", again));
      assert.deepEqual(await contents(store), { records: { "0:a": "2", "0:head": "2" }, entries: ["e"] });
      await commits(store, change("0:head", "2", undefined, { deletes: ["0:a"], removeEntries: ["e"] }));
      assert.deepEqual(await contents(store), { records: {}, entries: [] });
      await refuses(store, change("0:head", "2", "3"));
      await commits(store, change("0:head", undefined, "3"));
    },
  },
  {
    name: "needs both of two guards",
    async run(store) {
      await commits(store, change("0:a", undefined, "1"));
      await refuses(store, both(change("0:a", "1", "2"), change("0:b", "1", "2")));
      await refuses(store, both(change("0:a", "0", "2"), change("0:b", undefined, "2")));
      await commits(store, both(change("0:a", "1", "2"), change("0:b", undefined, "2")));
      await commits(store, both(change("0:b", "2", "3"), change("0:a", "2", undefined)));
      assert.deepEqual(await contents(store), { records: { "0:b": "3" }, entries: [] });
    },
  },
  {
    name: "pages the index and the keys in byte order, either way, between exclusive bounds",
    async run(store) {
      const names = ["A", "B", "a", "a!", "a0", "aa", "b", "b/1", "b/10", "b/2", "~"].map(
        (name) => `1:${name}`,
      );
      for (const [index, name] of names.entries()) {
        await commits(store, change(name, undefined, "1"));
        await commits(store, change(`${index.toString(16)}:`, undefined, "1", { addEntries: [name] }));
      }
      const bounds = ["1:", "1:B", "1:a", "1:ab", "1:b/2", "1:\x7f"];
      for (const after of bounds) {
        for (const before of bounds) {
          const between = names.filter((name) => name > after && name < before);
          for (const [limit, reverse] of [
            [2, false],
            [2, true],
            [99, false],
            [99, true],
          ] as const) {
            const range = { after, before, limit, reverse };
            const expected = (reverse ? between.toReversed() : between).slice(0, limit);
            const pages = await Promise.all([store.backend.scan(range), store.backend.keys(range)]);
            assert.deepEqual({ range, pages }, { range, pages: [expected, expected] });
          }
        }
      }
      assert.deepEqual(await store.backend.scan({ ...EVERYTHING, reverse: true }), names.toReversed());
    },
  },
  {
    name: "lets one of many racers win, and a refusal fail only itself",
    async run(store, { another }) {
      const stores = [store, await another()];
      const winners = new Map<string, string>();
      for (const round of count(3)) {
        const racers = count(24).map(async (racer) => {
          const [key, name] = [`0:head${racer % 3}`, `${round}.${racer}`];
          const commit = change(key, winners.get(key), name, {
            puts: { [`0:${name}`]: bytes(name) },
            addEntries: [name],
          });
          return (await stores[racer % 2]?.backend.commit(commit)) ? [[key, name] as const] : [];
        });
        const won = (await Promise.all(racers)).flat();
        assert.deepEqual(won.map(([key]) => key).sort(), ["0:head0", "0:head1", "0:head2"]);
        for (const [key, name] of won) winners.set(key, name);
        for (const [key, name] of won) assert.equal(await text(store, key), name);
      }
      assert.equal((await store.backend.scan(EVERYTHING)).length, 9);
      assert.equal((await store.backend.keys(shardRange("0"))).length, 12);
    },
  },
  {
    name: "loses no update when writers take two guards in either order",
    async run(store, { another }) {
      const stores = [store, await another()];
      const writers = count(6).map(async (writer) => {
        const own = stores[writer % 2] as Opened;
        const [first, second] = writer < 3 ? ["0:a", "0:b"] : ["0:b", "0:a"];
        const increment = async (key: string) => {
          const old = await text(own, key);
          return change(key, old, String(Number(old ?? 0) + 1));
        };
        for (let done = 0; done < 5; ) {
          if (await own.backend.commit(both(await increment(first), await increment(second)))) done++;
        }
      });
      await Promise.all(writers);
      assert.deepEqual(await contents(store), { records: { "0:a": "30", "0:b": "30" }, entries: [] });
    },
  },
  {
    name: "shows a commit whole, and to every read that begins after it",
    async run(store, { another }) {
      const reader = await another();
      for (const step of count(20)) {
        const rest = {
          puts: { [`0:${step}`]: bytes("body") },
          addEntries: [`${step}`],
          removeEntries: [`${step - 1}`],
        };
        const writing = commits(store, change("0:head", step ? `${step - 1}` : undefined, `${step}`, rest));
        const seen = await text(reader, "0:head");
        if (seen) assert.equal(await text(reader, `0:${seen}`), "body");
        await writing;
        assert.equal(await text(reader, "0:head"), `${step}`);
        assert.deepEqual(await reader.backend.scan(EVERYTHING), [`${step}`]);
      }
    },
  },
  {
    name: "keeps records and the index when opened again",
    needs: "persistent",
    async run(store, { reopen }) {
      await commits(
        store,
        change("0:head", undefined, "1", { puts: { "0:a": bytes("a") }, addEntries: ["x", "y"] }),
      );
      await commits(store, change("0:head", "1", "2", { deletes: ["0:a"], removeEntries: ["x"] }));
      assert.deepEqual(await contents(await reopen()), { records: { "0:head": "2" }, entries: ["y"] });
    },
  },
  {
    name: "passes hints to another opening until it stops listening",
    needs: "notifies",
    async run(store, { another }) {
      const { backend } = await another();
      const [heard, heardAfterStop] = [new Set<string>(), new Set<string>()];
      backend.listen((key) => heardAfterStop.add(key))();
      const stop = backend.listen((key) => heard.add(key));
      const keys = count(12).map((index) => `0:${index}`.padEnd(1800, PRINTABLE));
      // Hints may be lost, as they are until the listener has connected.
      for (let tries = 0; tries < 500 && heard.size < keys.length; tries++) {
        for (const key of keys) store.backend.notify(key);
        await sleep(30);
      }
      stop();
      assert.deepEqual([...heard].sort(), keys.toSorted());
      assert.equal(heardAfterStop.size, 0);
    },
  },
  {
    name: "answers a ping, describes itself in a line, and tells the time",
    async run({ backend }) {
      await backend.ping();
      assert.match(backend.description, /^.+$/);
      const before = backend.now();
      assert.ok(Math.abs(before - Date.now()) < 60_000);
      await sleep(20);
      assert.ok(backend.now() > before);
    },
  },
];
