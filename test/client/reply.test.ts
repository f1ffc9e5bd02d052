import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { createConnectTransport } from "@connectrpc/connect-web";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { DeltaLog } from "../../src/client/delta-log.js";
import {
  attachmentPart,
  Code,
  durationFromMs,
  ErrorReason,
  Format,
  IfBusy,
  MessageStatus,
  Role,
  textOf,
  toolCallsOf,
  userMessage,
} from "../../src/client/node.js";
import { applyDelta } from "../../src/common/deltas.js";
import { limits } from "../../src/common/limits.js";
import { collect, failure, freshId, until, useServer, ways } from "./support.js";

const shared = useServer();
const runOf = async (conversationId) =>
  (await shared.direct.getConversation({ conversationId })).conversation.run;
const stopped = (signal) => signal.aborted || once(signal, "abort");

async function* stalled(...chunks) {
  yield* chunks;
  await new Promise(() => {});
}

test("however a text is sliced and batched, the deltas are well formed and add up to it", () => {
  const unit = fc.constantFrom("a", "é", "\ud83d", "\ude42", "🙂");
  const step = fc.record({ part: fc.nat(1), chunk: fc.string({ unit, maxLength: 3 }), send: fc.boolean() });
  fc.assert(
    fc.property(fc.array(step), (steps) => {
      const log = new DeltaLog([]);
      const written = ["", ""];
      const sent = [];
      const send = () => sent.push(...structuredClone(log.take(sent.length)));
      for (const part of [0, 1]) log.add(part, { case: "text", value: "" });
      for (const step of steps) {
        written[step.part] += step.chunk;
        log.add(step.part, { case: "text", value: step.chunk });
        if (step.send) send();
      }
      log.releaseHalves();
      send();
      const parts = [];
      for (const delta of sent) applyDelta(parts, delta);
      expect(sent.every(({ change }) => change.value.isWellFormed())).toBe(true);
      expect(parts.map(({ kind }) => kind.value)).toEqual(written.map((text) => text.toWellFormed()));
    }),
    { seed: 1, numRuns: 300 },
  );
});

describe.each(ways)("over %s", (_, create, port) => {
  test("a reply sliced inside its emoji comes out exact, through random cuts", async () => {
    const { proxy, client } = await shared.behindProxy(create, port);
    proxy.cutAtRandom(5, 900, 2_200);
    const conversationId = freshId();
    const text = "🙂 héllo ".repeat(20);
    const write = async (reply) => {
      for (let at = 0; at < text.length; at += 2) {
        reply.text(text.slice(at, at + 2));
        await reply.flush();
      }
    };
    await client.reply({ conversationId, messages: [userMessage("Hi")] }, write, { batchMs: 0 });
    expect(await shared.texts(conversationId)).toEqual(["Hi", text]);
    expect((await shared.head(conversationId)).status).toBe(MessageStatus.COMPLETE);
    expect(proxy.cuts).toBeGreaterThan(3);
  });

  test("a cancel stops the writer while the model is silent", async () => {
    const client = shared.connect({ url: shared.server[port] }, create);
    const conversationId = freshId();
    const lease = durationFromMs(3_600_000);
    const writing = failure(
      client.reply({ conversationId, lease }, (reply) => reply.pipe(stalled("So ", "far"))),
    );
    await until(async () => (await shared.texts(conversationId).catch(() => []))[0] === "So far");
    await shared.direct.cancelRun({ conversationId });
    expect((await writing).reason).toBe(ErrorReason.RUN_CANCELLED);
    expect((await shared.head(conversationId)).status).toBe(MessageStatus.CANCELLED);
  });
});

describe("a reply", () => {
  test("takes every kind of part, and ends with its usage", async () => {
    const conversationId = freshId();
    const reply = await shared.connect().startReply({ conversationId, message: { id: "r", model: "m" } });
    reply.reasoning("Think");
    reply.reasoning("ing");
    reply.signature("sig", Format.ANTHROPIC);
    reply.signature("ned", Format.ANTHROPIC);
    reply.reasoning("Again");
    reply.text("Two calls");
    const first = reply.toolCall("c1", "weather", '{"city":');
    await reply.flush();
    reply.toolCall("c2", "time");
    reply.toolArguments("{}");
    reply.toolArguments('"Oslo"}', first);
    reply.part({ kind: { case: "json", value: "[1]" } });
    reply.delta({ part: 2, change: { case: "text", value: "\ud83d" } });
    reply.delta({ part: 2, change: { case: "text", value: "\ude42" } });
    await reply.finish({ finishReason: "tool_calls", usage: { outputTokens: 9n } });
    const stored = await shared.head(conversationId);
    expect(stored).toMatchObject({
      id: "r",
      role: Role.ASSISTANT,
      finishReason: "tool_calls",
      usage: { outputTokens: 9n },
    });
    expect(stored.parts).toEqual(reply.parts);
    expect(stored.parts).toMatchObject([
      { kind: { value: { text: "Thinking" } }, signature: "signed", signatureFormat: Format.ANTHROPIC },
      { kind: { value: { text: "Again" } } },
      { kind: { value: "Two calls🙂" } },
      { kind: { value: { id: "c1", arguments: '{"city":"Oslo"}' } } },
      { kind: { value: { id: "c2", arguments: "{}" } } },
      { kind: { case: "json" } },
    ]);
    expect(() => reply.text("more")).toThrow("is finished");
    expect(await runOf(conversationId)).toBeUndefined();
  });

  test("sends tokens that come together as one delta", async () => {
    const conversationId = freshId();
    const reply = await shared.connect().startReply({ conversationId });
    for (let n = 0; n < 1_000; n++) reply.text("a");
    await reply.flush();
    const head = await shared.head(conversationId);
    expect([head.nextDeltaIndex, textOf(head).length]).toEqual([1, 1_000]);
    await reply.finish();
  });

  test("refuses a delta that does not fit, and goes on", async () => {
    const conversationId = freshId();
    await shared.connect().reply({ conversationId }, async (reply) => {
      expect(() => reply.toolArguments("{")).toThrow("arguments: does not fit");
      expect(() => reply.text(undefined)).toThrow("text: expected a string");
      expect(() => reply.part({ kind: { case: "text", value: "a" } }, 3)).toThrow("part: expected 0 to 0");
      reply.text("fine");
    });
    expect(await shared.texts(conversationId)).toEqual(["fine"]);
  });

  test("whose finish is answered into a dead connection still finishes", async () => {
    const { proxy, client } = await shared.behindProxy();
    const conversationId = freshId();
    const reply = await client.startReply({ conversationId });
    proxy.deafen();
    reply.text("Done");
    const finishing = reply.finish();
    await until(async () => (await shared.head(conversationId)).status === MessageStatus.COMPLETE);
    proxy.cut();
    expect(await finishing).toMatchObject({ status: MessageStatus.COMPLETE, version: 2n });
  });

  test("sends again what a store acknowledged and then lost", async () => {
    let lost = false;
    const loseOne = (next) => (call) => {
      if (call.method.name !== "AppendDelta" || call.message.index !== 1 || lost) return next(call);
      lost = true;
      return next({ ...call, message: { ...call.message, deltas: [] } });
    };
    const transport = createConnectTransport({ baseUrl: shared.server.url, interceptors: [loseOne] });
    const conversationId = freshId();
    await shared.connect({ transport }).reply({ conversationId }, async (reply) => {
      for (const token of ["a", "b", "c"]) {
        reply.text(token);
        await reply.flush();
      }
    });
    expect([lost, await shared.texts(conversationId)]).toEqual([true, ["abc"]]);
  });

  test("is kept, marked interrupted, when the model fails", async () => {
    const conversationId = freshId();
    const writing = shared.connect().reply({ conversationId }, async (reply) => {
      reply.text("Half");
      throw new Error("overloaded");
    });
    await expect(writing).rejects.toThrow("overloaded");
    const head = await shared.head(conversationId);
    expect([head.status, textOf(head)]).toEqual([MessageStatus.INTERRUPTED, "Half"]);
  });

  test("that the server refuses is ended, so the conversation is free", async () => {
    const conversationId = freshId();
    const writing = shared.connect().reply({ conversationId }, async (reply) => {
      reply.text("Kept");
      await reply.flush();
      reply.text("x".repeat(limits.messageBytes));
      await stopped(reply.signal);
    });
    expect((await failure(writing)).reason).toBe(ErrorReason.LIMIT_EXCEEDED);
    const head = await shared.head(conversationId);
    expect([head.status, textOf(head)]).toEqual([MessageStatus.INTERRUPTED, "Kept"]);
  });

  const missing = attachmentPart({ id: `att_${"0".repeat(32)}` });
  const notJson = { kind: { case: "json", value: "{" } };
  test.each([
    ["a missing attachment", ErrorReason.ATTACHMENT_NOT_FOUND, (reply) => void reply.part(missing)],
    ["a bad part", ErrorReason.INVALID_ARGUMENT, (reply) => void reply.part(notJson)],
    ["a bad finish", ErrorReason.INVALID_ARGUMENT, () => ({ metadataJson: "{" })],
  ])("that is refused for %s is ended, and keeps the text of the same batch", async (_, reason, last) => {
    const conversationId = freshId();
    const writing = shared.connect().reply({ conversationId }, async (reply) => {
      reply.text("Kept");
      return last(reply);
    });
    expect((await failure(writing)).reason).toBe(reason);
    const head = await shared.head(conversationId);
    expect([head.status, textOf(head)]).toEqual([MessageStatus.INTERRUPTED, "Kept"]);
  });

  test.each([
    ["while the model is silent", (reply) => stopped(reply.signal)],
    ["at its finish", () => {}],
  ])("that another process has ended says so %s", async (_, goOn) => {
    const conversationId = freshId();
    const writing = shared.connect().reply({ conversationId }, async (reply) => {
      const finish = { status: MessageStatus.INTERRUPTED };
      await shared.direct.appendDelta({ conversationId, messageId: reply.messageId, finish });
      await goOn(reply);
    });
    expect([ErrorReason.MESSAGE_FINISHED, ErrorReason.RUN_ENDED]).toContain((await failure(writing)).reason);
  });

  test("ends as cancelled, with all it has, on the writer's own signal", async () => {
    const conversationId = freshId();
    const stop = new AbortController();
    const write = async (reply) => {
      reply.text("Until here");
      stop.abort();
      reply.text(" and no further");
    };
    const error = await failure(shared.connect().reply({ conversationId }, write, { signal: stop.signal }));
    expect(error.code).toBe(Code.Canceled);
    const head = await shared.head(conversationId);
    expect([head.status, textOf(head)]).toEqual([MessageStatus.CANCELLED, "Until here"]);
  });

  test.each([
    ["its own signal", ({ stop }) => stop.abort()],
    ["a cancel", ({ conversationId }) => shared.direct.cancelRun({ conversationId })],
    ["a lapse", () => shared.server.clock.advance(61_000)],
  ])("that %s has stopped counts its usage once", async (_, act) => {
    for (const waitsForNews of [false, true]) {
      const [conversationId, stop] = [freshId(), new AbortController()];
      const request = { conversationId, message: { model: "m" } };
      const reply = await shared.connect().startReply(request, { signal: stop.signal });
      reply.text("So far");
      await reply.flush();
      await act({ conversationId, stop });
      if (waitsForNews) await failure(reply.finish());
      for (const _attempt of [1, 2]) await failure(reply.finish({ usage: { outputTokens: 7n } }));
      const { usage } = await shared.direct.getState({ conversationId });
      expect(usage).toMatchObject({ outputTokens: 7n, byModel: [{ model: "m" }] });
    }
  });

  test.each([
    [
      "another writer takes over",
      ErrorReason.RUN_CANCELLED,
      (id) =>
        shared.direct.append({ conversationId: id, messages: [userMessage("Wait")], ifBusy: IfBusy.CANCEL }),
    ],
    [
      "its conversation is deleted",
      ErrorReason.CONVERSATION_NOT_FOUND,
      (id) => shared.direct.deleteConversation({ conversationId: id }),
    ],
  ])("learns that %s, at once or later", async (_, reason, act) => {
    for (const silentMs of [0, 200]) {
      const reply = await shared
        .connect()
        .startReply({ conversationId: freshId(), lease: durationFromMs(3_600_000) });
      await sleep(silentMs);
      await act(reply.conversationId);
      await stopped(reply.signal);
      expect(reply.signal.reason.reason).toBe(reason);
      expect((await failure(reply.finish())).reason).toBe(reason);
    }
  });

  test("that is opened again with its request id ends as one writer's whole answer", async () => {
    const request = { conversationId: freshId(), requestId: "r" };
    const writer = (...tokens) =>
      shared.connect().reply(request, async (reply) => {
        for (const token of tokens) {
          reply.text(token);
          await reply.flush();
        }
      });
    const first = await shared.connect().startReply(request);
    first.text("Yes, ");
    await first.flush();
    await writer("Yes, ", "pay");
    for (const tokens of [["No, ", "do not pay"], ["Yes, "], []])
      expect([ErrorReason.MESSAGE_FINISHED, ErrorReason.RUN_ENDED]).toContain(
        (await failure(writer(...tokens))).reason,
      );
    first.text("do");
    await failure(first.finish());
    expect(await shared.texts(request.conversationId)).toEqual(["Yes, pay"]);
  });

  test("cannot write into a later reply that has taken its id", async () => {
    const request = { conversationId: freshId(), message: { id: "answer" } };
    const client = shared.connect();
    const { conversationId } = request;
    // With no answer to its subscription, the first writer learns nothing until it writes.
    const blind = (next) => (call) => (call.stream ? new Promise(() => {}) : next(call));
    const transport = createConnectTransport({ baseUrl: shared.server.url, interceptors: [blind] });
    const first = await shared.connect({ transport }).startReply(request);
    await client.replaceMessages({
      conversationId,
      messages: [userMessage("Anew")],
      erase: true,
      ifBusy: IfBusy.CANCEL,
    });
    await client.reply(request, async (second) => {
      first.text("Stale");
      expect((await failure(first.flush())).reason).toBe(ErrorReason.RUN_CANCELLED);
      second.text("Fresh");
    });
    expect(await shared.texts(conversationId)).toEqual(["Anew", "Fresh"]);
  });

  test("renews its run while the model is silent, with no new version", async () => {
    const conversationId = freshId();
    const reply = await shared.connect().startReply({ conversationId, lease: durationFromMs(1_500) });
    const { expireTime } = await runOf(conversationId);
    shared.server.clock.advance(1);
    await expect
      .poll(async () => (await runOf(conversationId)).expireTime, { timeout: 20_000 })
      .not.toEqual(expireTime);
    expect(await reply.finish()).toMatchObject({ version: 2n });
  });
});

test("while the server is slow, 128 batches are in flight, and the other replies' batches grow", async () => {
  const sent = [];
  let release: () => void;
  const released = new Promise<void>((resolve) => {
    release = resolve;
  });
  const holdBatches = (next) => async (call) => {
    if (call.method.name === "AppendDelta" && call.message.deltas.length > 0 && !call.message.finish) {
      sent.push(call.message.deltas.map(({ change }) => change.value).join(""));
      await released;
    }
    return next(call);
  };
  const transport = createConnectTransport({ baseUrl: shared.server.url, interceptors: [holdBatches] });
  const client = shared.connect({ transport });
  const ids = Array.from({ length: 132 }, freshId);
  const replies = await Promise.all(ids.map((conversationId) => client.startReply({ conversationId })));
  for (const reply of replies) reply.text("a");
  await until(() => sent.length >= 128);
  for (const reply of replies.slice(128)) reply.text("b");
  // Finishing does not wait for a turn.
  await replies.pop().finish();
  expect(sent).toEqual(Array(128).fill("a"));

  release();
  await Promise.all(replies.map((reply) => reply.flush()));
  expect(sent.slice(128)).toEqual(["ab", "ab", "ab"]);
  await Promise.all(replies.map((reply) => reply.finish()));
  expect((await Promise.all(ids.map(shared.texts))).flat()).toEqual([...sent, "ab"]);
});

describe("a run", () => {
  test("holds the conversation through replies and tools", async () => {
    const conversationId = freshId();
    const tools = {
      weather: ({ city }) => ({ city, degrees: 3 }),
      fail: () => Promise.reject(new Error("out of order")),
    };
    const answer = await shared.connect().run({ conversationId }, async (run) => {
      await run.append("Weather in Oslo?");
      const step = await run.reply(async (reply) => {
        reply.toolCall("c1", "weather", '{"city":"Oslo"}');
        reply.toolCall("c2", "fail");
        reply.toolCall("c3", "constructor");
        reply.toolCall("c4", "weather", '{"city": "Os');
      });
      expect(toolCallsOf(step)).toHaveLength(4);
      const intruder = await failure(shared.direct.conversation(conversationId).append("Me too"));
      expect(intruder.reason).toBe(ErrorReason.RUN_IN_PROGRESS);
      await run.callTools(step, tools);
      expect((await run.load()).openToolCalls).toEqual([]);
      return textOf(await run.reply((reply) => reply.pipe(["3 ", "°C"])));
    });
    expect(answer).toBe("3 °C");
    const { messages } = await shared.direct.getChain({ conversationId });
    const results = messages.slice(2, -1).map(({ parts }) => parts[0].kind.value);
    expect(results.map(({ callId, isError, parts }) => [callId, isError, parts[0].kind.value])).toEqual([
      ["c1", false, '{"city":"Oslo","degrees":3}'],
      ["c2", true, "out of order"],
      ["c3", true, "There is no tool named constructor"],
      ["c4", true, expect.stringContaining("JSON")],
    ]);
    expect(await runOf(conversationId)).toBeUndefined();
  });

  test("is renewed while a tool works, and a cancel reaches the tool", async () => {
    const conversationId = freshId();
    const frames = collect(shared.connect().subscribe({ conversationId, wait: true, fromBeginning: true }));
    const running = failure(
      shared.connect().run({ conversationId, lease: durationFromMs(1_500) }, async (run) => {
        const step = await run.reply(async (reply) => void reply.toolCall("c1", "slow"));
        await run.callTools(step, { slow: (_, { signal }) => sleep(3_600_000, "", { signal }) });
      }),
    );
    await until(() => frames.items.some(({ frame }) => frame.value.version === 4n));
    await shared.direct.cancelRun({ conversationId });
    expect((await running).reason).toBe(ErrorReason.RUN_CANCELLED);
    expect((await shared.direct.getChain({ conversationId })).openToolCalls).toHaveLength(1);
  });

  test("is given up when its work fails or its signal aborts", async () => {
    const client = shared.connect();
    const conversationId = freshId();
    await expect(client.run({ conversationId }, () => Promise.reject(new Error("no model")))).rejects.toThrow(
      "no model",
    );
    expect(await runOf(conversationId)).toBeUndefined();
    const stop = new AbortController();
    const work = (run) =>
      run.reply(async (reply) => {
        reply.text("So far");
        stop.abort();
      });
    expect((await failure(client.run({ conversationId }, work, { signal: stop.signal }))).code).toBe(
      Code.Canceled,
    );
    const head = await shared.head(conversationId);
    expect([head.status, textOf(head)]).toEqual([MessageStatus.CANCELLED, "So far"]);
    expect(await runOf(conversationId)).toBeUndefined();
  });
});

test("a reply opens after a provider's messages, in the same commit", async () => {
  const conversationId = freshId();
  const provider = { format: Format.OPENAI_CHAT, json: '[{"role":"user","content":"Hi"}]' };
  const reply = await shared.direct.startReply({ conversationId, provider, message: { model: "m" } });
  const { messages, version } = await shared.direct.getChain({ conversationId });
  expect(version).toBe(1n);
  expect(messages).toMatchObject([
    { role: Role.USER },
    { id: reply.messageId, role: Role.ASSISTANT, status: MessageStatus.STREAMING, model: "m" },
  ]);
  await reply.finish();
  for (const [field, value] of [
    ["status", MessageStatus.COMPLETE],
    ["role", Role.USER],
  ]) {
    const error = await failure(shared.direct.append({ conversationId, reply: { [field]: value } }));
    expect(error.detail.field).toBe("reply.status");
  }
});
