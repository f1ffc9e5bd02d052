import { InMemoryStore, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { afterAll, beforeAll, beforeEach, expect, it } from "vitest";
import { TurnstoreStore } from "../../../src/integrations/langgraph/index.js";
import { startTestServer, type TestServer } from "../../../src/testing/index.js";
import { all, say, texts } from "./graphs.js";

let server: TestServer;
beforeAll(async () => {
  server = await startTestServer();
});
beforeEach(() => server.reset());
afterAll(() => server.close());

const storeOf = (options = {}) => new TurnstoreStore({ client: server.client, ...options });

async function script(store) {
  const places = [
    ["memories"],
    ["memories", "ann"],
    ["memories", "ann", "a/b"],
    ["memories", "anna"],
    ["rules"],
  ];
  for (const [n, namespace] of places.entries()) {
    for (const key of ["k", "a/%2F"]) await store.put(namespace, key, { n, key });
  }
  await store.put(["rules"], "k", { n: 9, key: "k" });
  await store.delete(["memories", "anna"], "k");
  const plain = (item) => item && JSON.stringify([item.namespace, item.key, item.value]);
  const search = async (...args) => (await store.search(...args)).map(plain).sort();
  const pages = await Promise.all([0, 3, 6].map((offset) => search([], { offset, limit: 3 })));
  return [
    pages.flat().sort(),
    plain(await store.get(["memories", "ann", "a/b"], "a/%2F")),
    await store.get(["memories", "anna"], "k"),
    await search(["memories"]),
    await search(["memories", "ann"]),
    await search([], { filter: { key: "k", n: { $gte: 1, $ne: 2 } } }),
    await search([], { filter: { n: { $in: [0, 9] } } }),
    await store.listNamespaces(),
    await store.listNamespaces({ maxDepth: 2, offset: 1, limit: 2 }),
    await store.listNamespaces({ prefix: ["*", "ann"] }),
    await store.listNamespaces({ prefix: ["memories"], suffix: ["a/b"] }),
  ];
}

it.for([{}, { userId: "ann" }, { userPrefixes: [["memories"]] }, { userPrefixes: [["memories"], []] }])(
  "answers as the in-memory store does, with %j",
  async (options) => expect(await script(storeOf(options))).toEqual(await script(new InMemoryStore())),
);

it("keeps a user's items where a purge finds them, under the keys that Python uses", async () => {
  const store = storeOf({ userPrefixes: [["memories"]] });
  for (const namespace of [["memories", "ann"], ["memories", "bob"], ["rules"]])
    await store.put(namespace, "a/b", {});
  const documents = await all(server.client.documents({ userId: "ann" }).list());
  expect(documents.map(({ key }) => key)).toEqual(["langgraph/s/memories/ann//a%2Fb"]);
  await server.client.purge({ userId: "ann" });
  expect(await store.listNamespaces()).toEqual([["memories", "bob"], ["rules"]]);
});

it("serves a graph's nodes, and keeps an item's times", async () => {
  const graph = new StateGraph(MessagesAnnotation)
    .addNode("count", async (_, { store }) => {
      const visits = ((await store.get(["stats"], "visits"))?.value.visits ?? 0) + 1;
      await store.put(["stats"], "visits", { visits });
      return say(`${visits}`);
    })
    .addEdge(START, "count")
    .compile({ store: storeOf() });
  server.clock.set(Date.UTC(2040, 0));
  await graph.invoke(say("a"));
  server.clock.set(Date.UTC(2041, 0));
  expect(texts(await graph.invoke(say("b")))).toEqual(["b", "2"]);
  const { createdAt, updatedAt } = await storeOf().get(["stats"], "visits");
  expect([createdAt.getUTCFullYear(), updatedAt.getUTCFullYear()]).toEqual([2040, 2041]);
});

it("compares dates and other text as text, and numbers as numbers", async () => {
  for (const at of ["2030-01-09", "2030-01-10", "9", 10, null]) await storeOf().put(["a"], `${at}`, { at });
  const keys = async (at) => (await storeOf().search([], { filter: { at } })).map(({ key }) => key);
  expect(await keys({ $gt: "2030-01-09", $lte: "2031-01" })).toEqual(["2030-01-10"]);
  expect(await keys({ $gte: "9", $lt: 11 })).toEqual(["10", "9"]);
});

it("refuses what it would misread", async () => {
  await storeOf().put(["a"], "k", { n: 1 });
  await expect(storeOf().search([], { filter: { n: { $like: 1 } } })).rejects.toThrow("not $like");
  await expect(storeOf().batch([{ namespace: ["a", ""], key: "k", value: {} }])).rejects.toThrow("empty");
  expect(() => storeOf({ userId: "" })).toThrow("userId");
  expect(() => storeOf({ userPrefixes: ["memories"] })).toThrow("userPrefixes");
});
