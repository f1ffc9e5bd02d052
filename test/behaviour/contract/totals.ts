import { create } from "@bufbuild/protobuf";
import { expect } from "vitest";
import { Role, UsageSchema } from "../../../src/common/api.js";
import { pages, refused } from "../calls.js";
import {
  assistant,
  call,
  change,
  live,
  ms,
  part,
  range,
  result,
  resultPart,
  seconds,
  system,
  talk,
  textOf,
  user,
  words,
} from "../messages.js";

/** The exchanges as "question/answer", after checking that both totals agree with them. */
async function exchangesOf(chat) {
  const all = await pages(chat.listExchanges, { pageSize: 2 });
  const found = all.flatMap((page) => page.exchanges);
  expect([all[0].totalExchanges, (await chat.get()).totalExchanges]).toEqual([found.length, found.length]);
  return found.map(({ userMessage, assistantText }) => `${textOf(userMessage)}/${assistantText}`);
}

export function exchanges(it) {
  it("are the turns that have an assistant message, with its last text", async ({ chat }) => {
    const picture = { role: Role.USER, parts: [part("media", { source: { case: "fileId", value: "f" } })] };
    await chat.add([
      ...[system("s"), assistant("greeting"), user("unanswered")],
      ...[user("1"), assistant("early"), call("c"), { role: Role.USER, parts: [resultPart("c")] }, picture],
      ...[assistant("last", { id: "last", createTime: seconds(7) }), call("d"), result("d")],
      ...[user("2"), call("e", { id: "silent" }), user("side", { sidechain: true })],
      ...[picture, assistant("a picture"), user("open")],
    ]);
    expect(await exchangesOf(chat)).toEqual(["1/last", "2/", "/a picture"]);
    const [first, second] = (await chat.listExchanges()).exchanges;
    expect(first).toMatchObject({ assistantMessageId: "last", time: seconds(7) });
    expect(second.assistantMessageId).toBe("silent");
  });

  it("follow edits, SetHead, ReplaceMessages and Branch", async ({ chat }) => {
    await chat.add(talk("1", "a", "2", "b", "3", "c"));
    expect(await exchangesOf(chat)).toEqual(["1/a", "2/b", "3/c"]);
    await chat.add([user("edit", { parentId: "a" })]);
    expect(await exchangesOf(chat)).toEqual(["1/a"]);
    await chat.add([assistant("again", { parentId: "2" })]);
    expect(await exchangesOf(chat)).toEqual(["1/a", "2/again"]);
    await chat.setHead({ messageId: "3" });
    expect(await exchangesOf(chat)).toEqual(["1/a", "2/b"]);
    const copy = await chat.fork({ fromMessageId: "2" });
    await copy.add([assistant("mine")]);
    expect(await exchangesOf(copy)).toEqual(["1/a", "2/mine"]);
    await chat.replaceMessages({ messages: talk("1", "z") });
    expect(await exchangesOf(chat)).toEqual(["1/z"]);
    await chat.setHead();
    expect(await exchangesOf(chat)).toEqual([]);
  });

  it("keep later pages to the chain of the first", async ({ chat }) => {
    await chat.add(talk("1", "a", "2", "b"));
    const pageToken = (await chat.listExchanges({ pageSize: 1 })).nextPageToken;
    await chat.add([assistant("other", { parentId: "2" })]);
    const page = await chat.listExchanges({ pageSize: 1, pageToken });
    expect(page).toMatchObject({ exchanges: [{ assistantText: "b" }], nextPageToken: "" });
  });
}

export function usage(it) {
  const figures = (times: bigint) => ({
    inputTokens: 100n * times,
    cacheReadTokens: 20n * times,
    cacheWriteTokens: 10n * times,
    outputTokens: 7n * times,
    reasoningTokens: 3n * times,
    costNanoUsd: (2n ** 53n + 1n) * times,
  });
  const spending = (times: bigint, more = {}) => assistant("a", { usage: figures(times), ...more });

  it("sums all that was spent, overall and by model", async ({ chat }) => {
    await chat.add([...talk("u"), spending(1n, { model: "big" })], { create: { model: "usual" } });
    for (const _ of range(2)) await chat.add([spending(2n, { parentId: "u" })], { requestId: "retried" });
    await chat.add([spending(4n, { sidechain: true, model: "big" })]);
    await chat.apply(change("recordUsage", { usage: figures(8n), model: "__proto__" }));
    await chat.apply(change("recordUsage", { usage: figures(16n) }), change("replaceState"));
    await chat.replaceMessages({ messages: await chat.chain() });
    await chat.replaceMessages({ messages: await chat.chain(), erase: true });
    const totals = (await chat.get()).usage;
    expect(totals).toMatchObject({
      ...figures(31n),
      responses: 5,
      byModel: [
        { model: "big", ...figures(5n), responses: 2 },
        { model: "usual", ...figures(18n) },
        { model: "__proto__", ...figures(8n) },
      ],
    });
    expect(totals.meanTimeToFirstToken).toBeUndefined();
    expect((await chat.getState()).usage).toEqual(totals);
  });

  it("takes each mean over the responses that reported that time", async ({ chat }) => {
    const timed = (model, usage) => assistant("a", { model, usage });
    await chat.add([
      timed("x", { timeToFirstToken: seconds(1), timeToLastToken: seconds(10) }),
      timed("x", { timeToFirstToken: seconds(0) }),
      timed("y", { timeToFirstToken: seconds(5), timeToLastToken: seconds(20) }),
      timed("y", { inputTokens: 1n }),
    ]);
    const totals = (await chat.get()).usage;
    expect(totals).toMatchObject({ responses: 4, firstTokenSamples: 3, lastTokenSamples: 2 });
    const means = (each) => [ms(each.meanTimeToFirstToken), ms(each.meanTimeToLastToken)];
    expect([totals, ...totals.byModel].flatMap(means)).toEqual([2000, 15_000, 500, 10_000, 5000, 20_000]);
  });

  it("counts usage that is added to a message that was read back, once", async ({ chat }) => {
    for (const erase of [false, true]) {
      await chat.add([assistant("a")]);
      const messages = await chat.chain();
      messages.at(-1).usage = create(UsageSchema, figures(1n));
      for (const _ of range(2)) await chat.replaceMessages({ messages, erase });
      expect((await chat.chain()).at(-1).usage).toMatchObject(figures(1n));
      expect((await chat.get()).usage).toMatchObject(figures(erase ? 2n : 1n));
    }
  });

  it("counts models past the first 100 under the empty name", async ({ chat }) => {
    await chat.add(range(103).map((index) => spending(1n, { model: `m${index}` })));
    const { byModel, inputTokens } = (await chat.get()).usage;
    expect([byModel.length, inputTokens]).toEqual([101, 10_300n]);
    expect(byModel.at(-1)).toMatchObject({ model: "", responses: 3 });
  });

  it("measures the times of a streamed reply that gives none, and counts it once", async ({
    chat,
    clock,
  }) => {
    await chat.add([user("u"), live("a")]);
    for (const [index, wait] of [300, 900].entries()) {
      clock.advance(wait);
      await chat.appendDelta({ messageId: "a", index, deltas: words("x") });
    }
    const finish = { usage: { outputTokens: 2n }, model: "m" };
    for (const _ of range(2)) await chat.appendDelta({ messageId: "a", index: 2, finish });
    const { usage } = await chat.message("a");
    expect([ms(usage.timeToFirstToken), ms(usage.timeToLastToken)]).toEqual([300, 1200]);
    expect((await chat.get()).usage.byModel).toMatchObject([{ model: "m", outputTokens: 2n, responses: 1 }]);

    await chat.add([live("b")]);
    const given = { usage: { timeToFirstToken: seconds(9) } };
    await chat.appendDelta({ messageId: "b", deltas: words("x"), finish: given });
    expect(await chat.message("b")).toMatchObject(given);
  });

  it("goes with a response that is written again, and counts once", async ({ chat }) => {
    const described = { model: "m", finishReason: "stop", usage: { outputTokens: 5n } };
    await chat.add([user("u", { id: "u" }), assistant("first", { id: "a", ...described })]);
    const messages = [assistant("new", { id: "b", parentId: "u" }), assistant("again", { id: "c" })];
    await refused(
      chat.append({ messages, originalMessageIds: ["none"] }),
      "MESSAGE_NOT_FOUND",
      "original_message_ids[0]",
    );
    await refused(
      chat.append({ messages, originalMessageIds: ["", "a", "a"] }),
      "INVALID_ARGUMENT",
      "original_message_ids[2]",
    );
    const billed = [assistant("billed", described)];
    await refused(
      chat.append({ messages: billed, originalMessageIds: ["a"] }),
      "INVALID_ARGUMENT",
      "original_message_ids[0]",
    );
    await chat.append({ messages, originalMessageIds: ["", "a"] });
    expect((await chat.message("b")).usage).toBeUndefined();
    expect(await chat.message("c")).toMatchObject(described);
    expect((await chat.get()).usage).toMatchObject({ outputTokens: 5n, responses: 1 });
  });
}
