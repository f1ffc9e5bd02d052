import { expect } from "vitest";
import { EventKind, Format, IfBusy, MessageStatus, RunState } from "../../../src/common/api.js";
import { invalid, refused } from "../calls.js";
import {
  assistant,
  call,
  callPart,
  change,
  delta,
  live,
  ms,
  part,
  result,
  seconds,
  talk,
  textOf,
  user,
  words,
} from "../messages.js";
import { SECOND } from "../world.js";

const { COMPLETE, STREAMING, INTERRUPTED, CANCELLED } = MessageStatus;

const losses = [
  ["cancelled", "RUN_CANCELLED", RunState.CANCELLED, CANCELLED, ({ chat }) => chat.cancelRun()],
  ["lapsed", "RUN_LAPSED", RunState.LAPSED, INTERRUPTED, ({ clock }) => clock.advance(60 * SECOND)],
  ["ended", "RUN_ENDED", RunState.ENDED, INTERRUPTED, ({ chat }, runId) => chat.endRun({ runId })],
];

export function runs(it) {
  it("holds the main chain for its holder alone", async ({ chat, clock }) => {
    const { run } = await chat.startRun({ create: { title: "Made" } });
    expect([ms(run.lease), ms(run.expireTime)]).toEqual([60 * SECOND, clock.now() + 60 * SECOND]);
    expect(await chat.get()).toMatchObject({ run, title: "Made" });
    const runId = run.id;
    await chat.add([user("u"), call("c")], { runId });
    const output = change("enqueueToolOutput", { callId: "c", output: { case: "text", value: "x" } });
    const others = [
      chat.add([user("x")]),
      chat.setHead(),
      chat.replaceMessages(),
      chat.apply(output),
      chat.startRun(),
    ];
    for (const detail of await Promise.all(others.map((other) => refused(other, "RUN_IN_PROGRESS"))))
      expect(detail.runId).toBe(runId);
    await chat.add([assistant("s", { sidechain: true })]);
    await chat.apply(change("incrementSequence"));
    await chat.set({ title: "Free" });
    await chat.updateState({ runId, changes: [output] });
    await chat.endRun({ runId });
    expect((await chat.get()).run).toBeUndefined();
    await chat.add([user("v")]);
  });

  it("is renewed by RenewRun and by its holder's writes, and by nobody else's", async ({ chat, clock }) => {
    const runId = (await chat.startRun({ lease: seconds(10) })).run.id;
    const leftAfter = async (write) => {
      clock.advance(4 * SECOND);
      await write();
      return (ms((await chat.get()).run.expireTime) - clock.now()) / SECOND;
    };
    expect(await leftAfter(() => chat.add([live("a")], { runId }))).toBe(10);
    expect(await leftAfter(() => chat.appendDelta({ messageId: "a" }))).toBe(10);
    expect(await leftAfter(() => chat.set({ title: "x" }))).toBe(6);
    expect(await leftAfter(() => chat.renewRun({ runId, lease: seconds(30) }))).toBe(30);
    expect(await leftAfter(() => chat.appendDelta({ messageId: "a", finish: {} }))).toBe(30);
    for (const lease of [{ nanos: 99e6 }, seconds(86_401)])
      await invalid(chat.renewRun({ runId, lease }), "lease");
    await invalid(chat.renewRun(), "run_id");
    await refused(chat.renewRun({ runId: "never-was" }), "RUN_ENDED");
  });

  for (const [name, reason, state, status, lose] of losses) {
    it(`once ${name}, fences its holder and keeps the partial reply`, async (world) => {
      const { chat } = world;
      const runId = (await chat.startRun()).run.id;
      await chat.add([user("u"), live("a")], { runId });
      const deltas = [...words("Half"), delta("wholePart", callPart("c", '{"ci'), 1)];
      await chat.appendDelta({ messageId: "a", deltas });
      expect(await chat.openCalls()).toEqual([]);
      await lose(world, runId);

      const parts = [part("text", "Half"), part("partialToolCall", { id: "c", arguments: '{"ci' })];
      const kept = { id: "a", status, parts };
      expect((await chat.chain())[1]).toMatchObject(kept);
      expect((await chat.events()).at(-1)).toMatchObject({
        version: 3n,
        runs: [{ runId, state }],
        messages: [kept],
      });
      expect(await chat.openCalls()).toEqual([]);
      await refused(chat.add([result("c")]), "ORPHAN_TOOL_RESULT");
      expect((await chat.getContext({ format: Format.OPENAI_CHAT })).json).not.toContain("tool_calls");

      const next = (await chat.startRun()).run;
      const writes = [
        chat.add([user("x")], { runId, ifBusy: IfBusy.CANCEL }),
        chat.appendDelta({ messageId: "a", index: 2, deltas: words("x") }),
        chat.appendDelta({ messageId: "a", index: 2, finish: {} }),
        chat.updateState({ runId, changes: [change("incrementSequence")] }),
        chat.setHead({ runId }),
        chat.renewRun({ runId }),
        chat.endRun({ runId }),
      ];
      await Promise.all(writes.map((write) => refused(write, reason)));
      expect((await chat.cancelRun({ runId })).cancelled).toBe(false);
      expect((await chat.get()).run).toEqual(next);
    });
  }

  it("is cancelled in the same commit by a writer that says so, unless that writer is refused", async ({
    chat,
  }) => {
    const { runId } = await chat.add([user("u"), live("a")]);
    const ifBusy = IfBusy.CANCEL;
    await refused(chat.add([result("none")], { ifBusy }), "ORPHAN_TOOL_RESULT");
    await chat.appendDelta({ messageId: "a", deltas: words("Still here") });
    await chat.add(talk("v"), { ifBusy });
    expect((await chat.events()).at(-1)).toMatchObject({
      version: 2n,
      runs: [{ runId, state: RunState.CANCELLED }],
      messages: [
        { id: "a", status: CANCELLED },
        { id: "v", parentId: "a" },
      ],
    });
    expect(await chat.texts()).toEqual(["u", "Still here", "v"]);
    const first = (await chat.startRun()).run;
    await chat.startRun({ ifBusy });
    await refused(chat.renewRun({ runId: first.id }), "RUN_CANCELLED");
  });

  it("fences a cancelled writer's deltas off a new reply of the same id", async ({ chat }) => {
    const { runId } = await chat.add([live("a")]);
    await chat.replaceMessages({ erase: true, ifBusy: IfBusy.CANCEL });
    const next = await chat.add([live("a")]);
    const stale = chat.appendDelta({ messageId: "a", runId, deltas: words("old") });
    expect((await refused(stale, "RUN_CANCELLED")).runId).toBe(runId);
    await chat.appendDelta({ messageId: "a", runId: next.runId, deltas: words("new") });
    expect(await chat.texts()).toEqual(["new"]);
  });

  it("is found lapsed by a sweep, and a subscriber hears of it", async ({ api, chat, clock }) => {
    clock.advance(100 * SECOND);
    await api.sweep({});
    await chat.add([live("a")], { lease: seconds(1) });
    clock.advance(SECOND);
    expect((await api.sweep({})).lapsedRuns).toBe(1);
    expect((await chat.events()).at(-1)).toMatchObject({ kind: EventKind.RUN_CHANGED, version: 2n });
  });
}

export function liveReplies(it) {
  it("grows part by part with no new version, and finishes whole", async ({ chat, replica }) => {
    const there = (await replica()).open(chat.id);
    const { runId } = await chat.add([
      user("u"),
      live("a", { model: "m", parts: [part("reasoning", { text: "H" })] }),
    ]);
    expect((await chat.get()).run.id).toBe(runId);
    const first = [
      delta("reasoning", "m"),
      delta("signature", "si"),
      delta("signature", "g"),
      delta("text", "He", 1),
    ];
    const progress = await chat.appendDelta({ messageId: "a", deltas: first });
    expect(progress).toMatchObject({ nextIndex: 4, version: 1n, status: STREAMING });
    const soFar = [part("reasoning", { text: "Hm" }, { signature: "sig" }), part("text", "He")];
    expect(await there.message("a")).toMatchObject({ status: STREAMING, nextDeltaIndex: 4, parts: soFar });
    expect((await chat.tree()).map(textOf)).toEqual(["u", "He"]);

    const deltas = [
      delta("wholePart", callPart("c", "{"), 2),
      delta("text", "llo", 1),
      delta("arguments", "}", 2),
    ];
    const finish = { finishReason: "tool_calls", metadataJson: "{}" };
    const done = await there.appendDelta({ messageId: "a", index: 4, deltas, finish });
    expect(done).toMatchObject({ nextIndex: 7, version: 2n, status: COMPLETE });
    const parts = [soFar[0], part("text", "Hello"), callPart("c", "{}")];
    expect(await chat.message("a")).toMatchObject({
      ...finish,
      parts,
      model: "m",
      status: COMPLETE,
      nextDeltaIndex: 0,
    });
    expect(await chat.openCalls()).toEqual(["a:c"]);
    expect((await chat.get()).run).toBeUndefined();
    await chat.add([result("c")]);
  });

  it("skips what is resent, and refuses a gap", async ({ chat }) => {
    await chat.add([live("a")]);
    const send = (index, text, finish?) =>
      chat.appendDelta({ messageId: "a", index, deltas: words(...text), finish });
    await send(0, "ab");
    expect((await send(0, "a")).nextIndex).toBe(2);
    expect((await send(1, "bcd")).nextIndex).toBe(4);
    expect((await refused(send(5, "f", {}), "DELTA_GAP")).nextIndex).toBe(4);
    const done = await send(4, "e", {});
    expect(await send(4, "e", {})).toEqual(done);
    expect(await send(0, "ab")).toEqual(done);
    await refused(send(5, "f"), "MESSAGE_FINISHED");
    expect(await chat.texts()).toEqual(["abcde"]);
  });

  it("refuses a bad delta with the rest of its request", async ({ chat }) => {
    await chat.add([...talk("u"), live("a")]);
    const send = (more) => chat.appendDelta({ messageId: "a", deltas: words("x"), ...more });
    const bad = [{}, delta("text", "x", 2), delta("reasoning", "x"), delta("arguments", "x", 1)];
    bad.push(
      delta("signature", "x", 1),
      delta("wholePart", callPart(""), 1),
      delta("wholePart", part("json", "{"), 1),
    );
    await Promise.all(bad.map((each) => invalid(send({ deltas: [...words("x"), each] }), "deltas[1]")));
    await invalid(send({ finish: { status: STREAMING } }), "finish.status");
    await invalid(send({ finish: { usage: { inputTokens: -1n } } }), "finish.usage");
    await refused(send({ expectedUid: "other" }), "CONFLICT");
    await refused(send({ messageId: "none" }), "MESSAGE_NOT_FOUND");
    await refused(send({ messageId: "u" }), "MESSAGE_FINISHED");
    expect(await chat.message("a")).toMatchObject({ parts: [], nextDeltaIndex: 0, status: STREAMING });
  });

  it("takes only sidechains under it meanwhile", async ({ chat }) => {
    const { runId } = await chat.add([user("u"), live("a")]);
    await refused(chat.add([user("x")], { runId }), "MESSAGE_STREAMING");
    await chat.add([assistant("s", { id: "s", sidechain: true })]);
    await chat.appendDelta({ messageId: "a", deltas: [delta("wholePart", callPart("c"))], finish: {} });
    await refused(chat.add([live("b"), user("x")]), "MESSAGE_STREAMING");
    expect(await chat.chain({ leafId: "s" })).toMatchObject([{}, { status: COMPLETE }, { parentId: "a" }]);
  });

  it("streams on sidechains side by side, with the main chain free", async ({ chat }) => {
    await chat.add(talk("u"));
    for (const id of ["x", "y"]) await chat.add([live(id, { sidechain: true, agentId: id })]);
    await chat.add([assistant("a")]);
    await Promise.all(
      ["x", "y"].map((messageId) => chat.appendDelta({ messageId, deltas: words(messageId) })),
    );
    await chat.appendDelta({ messageId: "x", index: 1, finish: {} });
    expect((await chat.cancelRun()).cancelled).toBe(true);
    const sides = await chat.tree({ sidechain: true });
    expect(sides.map((each) => [textOf(each), each.status])).toEqual([
      ["x", COMPLETE],
      ["y", CANCELLED],
    ]);
  });

  it("has its calls open for what was appended under it meanwhile, or refuses that", async ({ chat }) => {
    const agent = { sidechain: true, agentId: "x" };
    await chat.add([user("u"), live("a", agent)]);
    const meanwhile = chat.add([user("progress", agent)]);
    await meanwhile.catch(() => refused(meanwhile, "MESSAGE_STREAMING"));
    await chat.appendDelta({ messageId: "a", deltas: [delta("wholePart", callPart("c"))], finish: {} });
    const [leafId] = (await chat.add([result("c", agent)])).messageIds;
    expect(await chat.ids({ leafId })).toContain("a");
  });

  it("hands out no call when its writer gives up", async ({ chat }) => {
    await chat.add([live("a", { parts: [callPart("c", "{")] })]);
    expect((await chat.appendDelta({ messageId: "a", finish: { status: INTERRUPTED } })).status).toBe(
      INTERRUPTED,
    );
    expect((await chat.message("a")).parts).toMatchObject([part("partialToolCall", { id: "c" })]);
    expect(await chat.openCalls()).toEqual([]);
  });
}
