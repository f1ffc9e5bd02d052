// What a run stores when its thread loses documents under it.
import { AsyncLocalStorage } from "node:async_hooks";
import { Annotation, DeltaChannel, MessagesAnnotation } from "@langchain/langgraph";
import { describe, expect, it, vi } from "vitest";
import { TurnstoreSaver } from "../../../src/integrations/langgraph/index.js";
import { useRestartableServer } from "../server.js";
import { all, graphOf, say, texts, thread } from "./graphs.js";

const server = useRestartableServer();
/** Each knows nothing of the others, as in separate processes. */
const saver = (calls = {}) => new TurnstoreSaver({ client: { ...server.client, ...calls } });

/** A saver that waits for `hook` before each commit of a prune. */
const pruner = (hook) =>
  saver({
    documents(scope) {
      const documents = server.client.documents(scope);
      return { ...documents, write: (...args) => hook().then(() => documents.write(...args)) };
    },
  });

/** A graph that is invoked in another's node would otherwise run as its subgraph. */
const apart = AsyncLocalStorage.snapshot();
const run = (graph, input, config) => apart(() => graph.invoke(input, { ...config, durability: "sync" }));

describe("a channel that a run does not write", () => {
  const state = Annotation.Root({ ...MessagesAnnotation.spec, topic: Annotation(), done: Annotation() });
  const graph = (checkpointer = saver(), during = async () => {}) =>
    graphOf(checkpointer, () => during().then(() => ({ done: true })), state);
  const turn = (id: string, topic: string) => run(graph(), { ...say(topic), topic }, thread(id));
  const stateOf = async (id: string) => {
    const { values } = await graph().getState(thread(id));
    return [values.topic, ...texts({ messages: [], ...values })];
  };

  /** Two turns. Returns the config of the first one's end. */
  async function past(id: string) {
    await turn(id, "old");
    const { config } = await graph().getState(thread(id));
    await turn(id, "new");
    return config;
  }

  it.for(["travelled back", "was overtaken"])("survives a prune when the run %s", async (id) => {
    const config = await past(id);
    const own = saver();
    const during = async () => {
      await turn(id, "theirs");
      await own.prune([id]);
      // A read of the pruned thread must not vouch for the run's older values.
      await own.getTuple(thread(id));
    };
    const result = await run(graph(own, during), say("ours"), id === "travelled back" ? config : thread(id));
    expect(await stateOf(id)).toEqual([result.topic, ...texts(result)]);
    const { messages } = await server.client.listMessages({ conversationId: id });
    expect(messages).toHaveLength(4);
  });

  it("survives a prune just before the commit of its repair", async () => {
    const config = await past("put last");
    const append = vi.fn(server.client.append);
    for (const first of [() => turn("put last", "theirs"), () => saver().prune(["put last"])])
      append.mockImplementationOnce((request) => first().then(() => server.client.append(request)));
    const own = saver({ append });
    const { checkpoint, metadata } = await own.getTuple(config);
    await own.put(config, { ...checkpoint, id: "z" }, metadata, {});
    expect(await all(saver().list(thread("put last")))).toHaveLength(2);
    expect(await stateOf("put last")).toEqual(["old", "old"]);
  });

  it("survives a prune that had chosen it before the run wrote", async () => {
    const config = await past("prune last");
    const hook = vi.fn(async () => {}).mockImplementationOnce(() => run(graph(), say("ours"), config));
    await pruner(hook).prune(["prune last"]);
    expect(await stateOf("prune last")).toEqual(["old", "old", "ours"]);
    expect(await all(saver().list(thread("prune last")))).toHaveLength(1);
  });

  it("survives a prune that never finds the thread still, and says so", async () => {
    await past("busy");
    const busy = pruner(() => graph().updateState(thread("busy"), { done: true }));
    await expect(busy.prune(["busy"])).rejects.toThrow("Prune it again");
    expect(await stateOf("busy")).toEqual(["new", "old", "new"]);
  });

  it("is stored again when the thread was deleted, and the saver has read it since", async () => {
    await turn("deleted", "old");
    const own = saver();
    const during = async () => {
      await saver().deleteThread("deleted");
      await own.getTuple(thread("deleted"));
    };
    await run(graph(own, during), say("ours"), thread("deleted"));
    expect(await stateOf("deleted")).toEqual(["old", "old", "ours"]);
  });

  it("is stored again when the thread's documents were deleted", async () => {
    await turn("emptied", "old");
    const during = async () => {
      await server.client.documents({ conversationId: "emptied" }).write([{ deletePrefix: "" }]);
    };
    await run(graph(saver(), during), say("ours"), thread("emptied"));
    expect(await stateOf("emptied")).toEqual(["old", "old", "ours"]);
  });

  it("costs an ordinary turn no call, also after a prune or another saver's turn", async () => {
    const getMany = vi.fn();
    const append = vi.fn(server.client.append);
    const documents = (scope) => {
      const real = server.client.documents(scope);
      return { ...real, getMany: getMany.mockImplementation(real.getMany) };
    };
    const own = graph(saver({ append, documents }));
    for (const before of [() => turn("calls", "old"), () => saver().prune(["calls"]), async () => {}]) {
      await before();
      vi.clearAllMocks();
      await run(own, say("ours"), thread("calls"));
      // One checkpoint is read. Three are written, and the writes of two tasks.
      expect([getMany.mock.calls.length, append.mock.calls.length]).toEqual([1, 5]);
    }
  });
});

describe("a delta channel", () => {
  const delta = (snapshotFrequency: number) => () =>
    new DeltaChannel((state = [], writes) => state.concat(...writes), { snapshotFrequency });
  const graph = (checkpointer = saver(), during = async () => {}) =>
    graphOf(
      checkpointer,
      () => during().then(() => ({ log: ["node"] })),
      Annotation.Root({ log: delta(99) }),
    );
  const logOf = async (id: string) => (await graph().getState(thread(id))).values.log;

  it("fails the run whose ancestors were pruned, and leaves the thread whole", async () => {
    await run(graph(), { log: ["first"] }, thread("lost"));
    const { config } = await graph().getState(thread("lost"));
    const during = async () => {
      await run(graph(), { log: ["theirs"] }, config);
      await saver().prune(["lost"]);
    };
    const running = run(graph(saver(), during), { log: ["ours"] }, thread("lost"));
    await expect(running).rejects.toThrow(/DeltaChannel "log".*prune/);
    expect(await logOf("lost")).toEqual(["first", "node", "theirs", "node"]);
  });

  it("goes on through a prune of a run from the latest checkpoint", async () => {
    const pruning = graph(saver(), () => saver().prune(["kept"]));
    for (const item of ["a", "b"]) await run(pruning, { log: [item] }, thread("kept"));
    expect(await logOf("kept")).toEqual(["a", "node", "b", "node"]);
  });

  it("keeps the writes of an overtaken checkpoint that has yet to arrive", async () => {
    await run(graph(), { log: ["first"] }, thread("early"));
    const { config, checkpoint, metadata } = await saver().getTuple(thread("early"));
    const late = thread("early", { checkpoint_id: `${checkpoint.id}+` });
    await saver().putWrites(late, [["log", ["ours"]]], "task");
    await run(graph(), { log: ["theirs"] }, thread("early"));
    await saver().prune(["early"]);
    await saver().put(config, { ...checkpoint, id: late.configurable.checkpoint_id }, metadata, {});
    expect((await saver().getTuple(late)).pendingWrites).toEqual([["task", "log", ["ours"]]]);
  });

  it("is not read in part from a checkpoint that a prune kept for another channel, or deleted", async () => {
    const two = graphOf(saver(), () => ({ a: [1], b: [1] }), Annotation.Root({ a: delta(4), b: delta(7) }));
    for (let turn = 0; turn < 5; turn++) await run(two, { a: [0], b: [0] }, thread("two"));
    const before = await all(two.getStateHistory(thread("two")));
    await saver().prune(["two"]);
    expect((await two.getState(thread("two"))).values).toEqual(before[0].values);
    const oldest = (await all(saver().list(thread("two")))).at(-1);
    await expect(two.getState(oldest.config)).rejects.toThrow(/DeltaChannel "a".*prune/);
    const history = saver().getDeltaChannelHistory({ config: before.at(-2).config, channels: ["b"] });
    await expect(history).rejects.toThrow(/DeltaChannel "b".*prune/);
  });
});
