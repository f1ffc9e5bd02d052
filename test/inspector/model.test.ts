import { create } from "@bufbuild/protobuf";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  assistantMessage,
  durationFromMs,
  MessageSchema,
  MessageStatus,
  toolCall,
  toolResult,
  UsageTotalsSchema,
  userMessage,
} from "../../src/client/index.js";
import { millis } from "../../src/inspector/model/display.js";
import { layOutTree } from "../../src/inspector/model/graph.js";
import { indentJson } from "../../src/inspector/model/json-text.js";
import { applyEdits } from "../../src/inspector/model/part-edits.js";
import { spendBars } from "../../src/inspector/model/spend.js";
import { toEntries } from "../../src/inspector/model/transcript.js";
import { MessageTree } from "../../src/inspector/model/tree.js";
import { toBars, usageByTurn } from "../../src/inspector/model/turn-usage.js";
import { conversationLink, parseRoute } from "../../src/inspector/route.js";

const seeded = { seed: 1, numRuns: 200 };
const none = new Set<string>();

/** Ids are positions, and a message goes under the one before it unless it has `under`. */
function treeOf(inits) {
  const tree = new MessageTree();
  tree.addPage(
    inits.map(({ under, ...init }, index) =>
      create(MessageSchema, {
        ...init,
        parentId: under ?? (index ? `${index - 1}` : ""),
        id: `${index}`,
        seq: BigInt(index),
      }),
    ),
  );
  return tree;
}

describe("JSON text", () => {
  test("is indented as JSON.stringify would", () => {
    fc.assert(
      fc.property(fc.jsonValue({ maxDepth: 6 }), fc.constantFrom(0, 1, "\t"), (value, space) => {
        expect(indentJson(JSON.stringify(value, null, space))).toBe(JSON.stringify(value, null, 2));
      }),
      seeded,
    );
  });

  test("keeps digits, key order and repeated keys", () => {
    expect(indentJson('{"b":9007199254740993,"1":1.0,"b":{}}')).toBe(
      '{\n  "b": 9007199254740993,\n  "1": 1.0,\n  "b": {}\n}',
    );
  });

  test("may be broken, deep or hold a huge string", () => {
    expect(indentJson('{"city": "Os')).toBeUndefined();
    expect(indentJson("[".repeat(5000) + "]".repeat(5000))?.length).toBeLessThan(1e6);
    const huge = JSON.stringify('"a'.repeat(2e6));
    expect(indentJson(huge) === huge).toBe(true);
  });
});

test("a link leads to its place, whatever the ids", () => {
  const id = fc.oneof(
    fc.string({ unit: "binary", minLength: 1 }),
    fc.constantFrom("a/b?m=c#d", "..", "5%", "a+b c"),
  );
  fc.assert(
    fc.property(id, id, (id, message) => {
      const place = { id, message, mark: id, view: "tree" };
      const { hash } = new URL(conversationLink(place), "http://localhost/");
      expect(parseRoute(hash)).toEqual({ page: "conversation", place });
    }),
    seeded,
  );
  expect(parseRoute("#/c/5%?view=nonsense").place).toEqual({
    id: "5%",
    message: "",
    mark: "",
    view: "transcript",
  });
});

test("a page never puts a live reply back, and nothing reopens a finished one", () => {
  const reply = (text, status) => create(MessageSchema, assistantMessage(text, { id: "r", status }));
  const tree = new MessageTree();
  tree.put(reply("ab", MessageStatus.STREAMING));
  tree.addPage([reply("a", MessageStatus.STREAMING)]);
  expect([tree.get("r").parts[0].kind.value, tree.isLive]).toEqual(["ab", true]);
  tree.put(reply("abc", MessageStatus.COMPLETE));
  tree.put(reply("ab", MessageStatus.STREAMING));
  expect([tree.get("r").parts[0].kind.value, tree.isLive]).toEqual(["abc", false]);
});

test("a page that was read before a redaction does not bring the old content back", () => {
  const version = (text) => create(MessageSchema, userMessage(text, { id: "m" }));
  const tree = new MessageTree();
  tree.revise(version("[removed]"));
  tree.addPage([version("4111")]);
  expect(tree.get("m")).toEqual(version("[removed]"));
});

test.each([
  ["2030-01-30", "2030-02-02", "day", [1, 0, 0, 2]],
  ["2030-01-30", "2030-06-01", "month", [1, 2, 0, 0, 0, 0]],
  ["2021-01-01", "", "year", [0, 0, 0, 0, 0, 0, 0, 0, 0, 3]],
])("spend from %s to %s has a bar for each %s", (from, to, unit, recorded) => {
  const row = (day, costNanoUsd) => create(UsageTotalsSchema, { day, costNanoUsd });
  const chart = spendBars([row("2030-01-30", 1n), row("2030-02-02", 2n)], from, to);
  expect([chart.unit, chart.bars.map((bar) => bar.recorded)]).toEqual([unit, recorded]);
});

test.each([
  ["a\nb", "a\nnew\nb", "a\nnew\nb"],
  ["a\r\nb", "a\nnew\nb", "a\r\nnew\r\nb"],
  ["Key: 1\r\n\r\nbody\n\nend", "Key: 2\n\nbody\n\nend!", "Key: 2\r\n\r\nbody\n\nend!"],
  ["10%\r100%\nPIN 1234\nend", "10%\n100%\nend", "10%\r100%\nend"],
])("an edit of %j keeps the breaks of the lines that it leaves alone", (stored, typed, saved) => {
  expect(applyEdits(userMessage(stored).parts, new Map([["0", typed]]))).toEqual(userMessage(saved).parts);
});

describe("a transcript", () => {
  const call = (id) => assistantMessage([toolCall(id, "tool", {})]);
  const entriesOf = (tree, leaf) =>
    toEntries(tree.chain(leaf).messages, tree).map(({ message, answers }) => [
      message.id,
      ...[...answers.values()].map((answer) => answer.message.id),
    ]);

  test("puts each result beside its own call when ids repeat", () => {
    const tree = treeOf([call("c"), toolResult("c", "1"), call("c"), toolResult("c", "2"), call("c")]);
    expect(entriesOf(tree, "4")).toEqual([["0", "1"], ["2", "3"], ["4"]]);
  });

  test("answers the calls of one message that share an id in their order, as the server does", () => {
    const twice = assistantMessage([toolCall("c", "first"), toolCall("c", "second")]);
    const tree = treeOf([twice, toolResult("c", "1"), toolResult("c", "2")]);
    const [{ answers }] = toEntries(tree.chain("2").messages, tree);
    expect([0, 1].map((position) => answers.get(position).message.id)).toEqual(["1", "2"]);
  });

  test("keeps a row for a result that is late, has an alternative, or whose call is not read yet", () => {
    const late = treeOf([call("c"), userMessage("Well?"), toolResult("c", "1")]);
    expect(entriesOf(late, "2")).toEqual([["0", "2"], ["1"], ["2"]]);
    const forked = treeOf([call("c"), toolResult("c", "1"), { ...toolResult("c", "2"), under: "0" }]);
    expect(entriesOf(forked, "2")).toEqual([["0", "2"], ["2"]]);
    expect(entriesOf(treeOf([toolResult("c", "1")]), "0")).toEqual([["0"]]);
  });
});

describe("the drawn tree", () => {
  test("accounts for each message once, with the active chain in the first lane", () => {
    const steps = fc.array(
      fc.oneof({ arbitrary: fc.constant(0), weight: 6 }, { arbitrary: fc.nat(40), weight: 1 }),
      {
        minLength: 1,
        maxLength: 120,
        size: "max",
      },
    );
    fc.assert(
      fc.property(steps, fc.nat(), (backs, pick) => {
        const tree = treeOf(
          backs.map((back, index) => ({ under: index > back ? `${index - 1 - back}` : "" })),
        );
        const head = `${pick % backs.length}`;
        const rows = layOutTree(tree, head, none, none).slice(1);
        expect(rows.reduce((sum, row) => sum + (row.folded || 1), 0)).toBe(backs.length);
        const active = rows.filter((row) => row.line === "active");
        expect(active.every((row) => row.passing.length === 0)).toBe(true);
        expect(active.reduce((sum, row) => sum + (row.folded || 1), 0)).toBe(
          tree.chain(head).messages.length,
        );
        expect(active.at(-1).message.id).toBe(head);
      }),
      seeded,
    );
  });

  test("folds a straight run around the messages that must show", () => {
    const tree = treeOf(Array(10_000).fill({}));
    const rows = layOutTree(tree, "9999", new Set(["5000"]), none).slice(1);
    expect(rows.map((row) => (row.folded ? -row.folded : Number(row.message.id)))).toEqual([
      0, 1, -4996, 4998, 4999, 5000, 5001, 5002, -4994, 9997, 9998, 9999,
    ]);
    expect(layOutTree(tree, "9999", none, new Set(["2"]))).toHaveLength(10_001);
  });

  test("needs two lanes when every reply was regenerated", () => {
    const tree = treeOf(
      Array.from({ length: 9000 }, (_, index) => (index % 3 === 2 ? { under: `${index - 2}` } : {})),
    );
    const lanes = layOutTree(tree, "8999", none, none).map((row) => row.passing.length);
    expect(new Set(lanes)).toEqual(new Set([0, 1]));
  });
});

test("a turn's usage has its tool steps and sub-agents, and bars are means", () => {
  const usage = {
    inputTokens: 100n,
    cacheReadTokens: 60n,
    outputTokens: 10n,
    costNanoUsd: 5n,
    timeToFirstToken: durationFromMs(200),
    timeToLastToken: durationFromMs(500),
  };
  const tree = treeOf([
    userMessage("One"),
    assistantMessage([toolCall("c", "tool", {})], { usage }),
    assistantMessage("Aside", { usage, sidechain: true }),
    { ...toolResult("c", "ok"), under: "1" },
    assistantMessage("Done", { usage }),
    userMessage("Two"),
    assistantMessage("Done", { usage }),
  ]);
  const turns = usageByTurn(tree.chain("6").messages, tree);
  expect(turns).toMatchObject([
    { first: 1, cached: 180, uncached: 120, output: 30, cost: 15, waiting: 400, writing: 600 },
    { first: 2, cached: 60, uncached: 40, output: 10, cost: 5, waiting: 200, writing: 300 },
  ]);
  expect(toBars(turns, 1)).toMatchObject([{ first: 1, last: 2, cost: 10, waiting: 300 }]);
});

test("the turns add up to all that was spent, whatever the tree", () => {
  const node = fc.record({
    back: fc.nat(4),
    user: fc.boolean(),
    sidechain: fc.boolean(),
    cost: fc.nat(1000),
  });
  fc.assert(
    fc.property(fc.array(node, { minLength: 1, maxLength: 40 }), fc.nat(), (nodes, pick) => {
      const inits = [];
      for (const [index, { back, user, sidechain, cost }] of nodes.entries()) {
        const parent = index - 1 - back;
        inits.push({
          ...(user ? userMessage("Hi") : assistantMessage("Hello")),
          under: parent < 0 ? "" : `${parent}`,
          sidechain: index > 0 && (sidechain || Boolean(inits[parent]?.sidechain)),
          usage: { costNanoUsd: BigInt(cost) },
        });
      }
      const tree = treeOf(inits);
      const leaves = tree.all().filter(({ sidechain }) => !sidechain);
      const turns = usageByTurn(tree.chain(leaves[pick % leaves.length].id).messages, tree);
      const charged = turns.reduce((sum, turn) => sum + (turn.cost ?? 0) + (turn.alternativeCost ?? 0), 0);
      expect(charged).toBe(nodes.reduce((sum, { cost }) => sum + cost, 0));
    }),
    seeded,
  );
});

test("a sub-agent that works beside the main chain stays one run", () => {
  const aside = (init, under) => ({ ...init, sidechain: true, agentId: "helper", under });
  const tree = treeOf([
    userMessage("Go"),
    aside(assistantMessage([toolCall("c", "tool", {})]), "0"),
    { ...assistantMessage("Started"), under: "0" },
    aside(toolResult("c", "ok"), "1"),
    aside(assistantMessage("Done"), "3"),
  ]);
  expect(tree.sidechainsUnder("0").map(({ messages }) => messages.map(({ id }) => id))).toEqual([
    ["1", "3", "4"],
  ]);
});

test.each([
  [999.6, "1 s"],
  [1250, "1.3 s"],
  [59_960, "1 min"],
  [89_000, "1 min 29 s"],
  [3_599_600, "1 h"],
  [5_400_000, "1 h 30 min"],
])("%d ms reads as %s", (ms, text) => expect(millis(ms)).toBe(text));
