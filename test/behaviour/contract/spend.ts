import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { expect } from "vitest";
import { Format, MessageStatus, UsageGroup } from "../../../src/common/api.js";
import { collect, invalid, pages, sending } from "../calls.js";
import { assistant, change, live, range, seconds, talk, user, words } from "../messages.js";

const { DAY, MODEL, USER } = UsageGroup;

/** gpt-4o costs $2.50 for a million tokens in, and $10 for a million out. */
const answer = (outputTokens: bigint, more = {}) =>
  assistant("a", { model: "gpt-4o", usage: { inputTokens: 1000n, outputTokens }, ...more });
const priceOf = (outputTokens: bigint) => 2_500_000n + 10_000n * outputTokens;
const at = (time: string) => timestampFromMs(Date.parse(time));

/** A report, after checking that it is the same before and after the sweeper has folded the entries. */
async function report(api, request) {
  const before = await api.getUsage(request);
  await api.sweep({});
  expect(await api.getUsage(request)).toEqual(before);
  return before;
}

const total = async (api, userId: string) => (await report(api, { userId })).total;

export function spend(it) {
  it("counts each response once, whatever is retried, branched, moved, deleted or expired", async (world) => {
    const { api, chat, id: userId, clock, open, named } = world;
    const first = { create: { userId }, requestId: "retried" };
    for (const _ of range(2)) await chat.add([...talk("u"), answer(1n)], first);
    expect(await total(api, userId)).toMatchObject({ responses: 1, outputTokens: 1n });
    const branch = await chat.fork();
    await branch.add([answer(2n)]);
    await chat.add([answer(4n, { sidechain: true })]);
    await chat.apply(change("recordUsage", { model: "gpt-4o", usage: answer(8n).usage }));
    await chat.replaceMessages({ messages: [user("before"), ...(await chat.chain())], erase: true });
    await open(named("brief")).add([answer(16n)], { create: { userId, ttl: seconds(1) } });
    await expect(chat.add([answer(32n), user("refused", { parentId: "none" })])).rejects.toThrow();
    await Promise.all([chat.deleteConversation(), branch.deleteConversation()]);
    clock.advance(2000);
    expect(await total(api, userId)).toMatchObject({
      responses: 5,
      outputTokens: 31n,
      estimatedCostNanoUsd: 4n * priceOf(0n) + priceOf(31n),
      unpricedResponses: 0,
    });
  });

  it("has a cost or an estimate for a response, or counts it as unpriced", async ({ api, chat, id }) => {
    const given = answer(1n, { usage: { inputTokens: 9n, costNanoUsd: 7n, estimatedCostNanoUsd: 1n } });
    const unnamed = answer(3n, { model: "" });
    await chat.add([given, unnamed, answer(1n, { model: "unheard-of" }), answer(1n, { usage: {} })], {
      create: { userId: id, model: "gpt-4o" },
    });
    const message = { role: "assistant", content: "a" };
    const usage = { prompt_tokens: 1, completion_tokens: 1, cost: 0.000669 };
    const response = { object: "chat.completion", model: "openai/gpt-4o", choices: [{ message }], usage };
    await chat.append({ provider: { format: Format.OPENAI_CHAT, json: JSON.stringify(response) } });
    const estimates = (await chat.chain()).map(({ usage }) => usage.estimatedCostNanoUsd);
    expect(estimates).toEqual([undefined, priceOf(3n), undefined, undefined, 669_000n]);
    const sums = { costNanoUsd: 7n, estimatedCostNanoUsd: priceOf(3n) + 669_000n, unpricedResponses: 2 };
    expect((await chat.get()).usage).toMatchObject(sums);
    expect(await total(api, id)).toMatchObject(sums);
  });

  it("takes a message that is sent again without its estimate for the same", async ({ chat }) => {
    const messages = [user("u"), answer(1n)];
    await chat.replaceMessages({ messages });
    expect(await chat.replaceMessages({ messages })).toMatchObject({ kept: 2 });
  });

  it("counts a stopped reply, and corrects it by what its writer reports later", async ({
    api,
    chat,
    id,
  }) => {
    const stopped = async (messageId: string, early, late) => {
      await chat.add([live(messageId, { model: "gpt-4o", usage: early })], { create: { userId: id } });
      await chat.appendDelta({ messageId, deltas: words("x") });
      await chat.cancelRun();
      for (const _ of range(2))
        await chat.appendDelta({ messageId, index: 1, finish: { usage: late } }).catch(() => {});
      const { responses, costNanoUsd, estimatedCostNanoUsd, unpricedResponses } = await total(api, id);
      return [responses, costNanoUsd, estimatedCostNanoUsd, unpricedResponses];
    };
    const [input, output] = [{ inputTokens: 1000n }, { outputTokens: 5n }];
    expect(await stopped("a", undefined, { ...input, ...output })).toEqual([1, 0n, priceOf(5n), 0]);
    expect(await stopped("b", input, output)).toEqual([2, 0n, 2n * priceOf(5n), 0]);
    expect(await stopped("c", input, { costNanoUsd: 3n })).toEqual([3, 3n, 2n * priceOf(5n), 0]);
  });

  it("corrects an estimate where it stands, if the late usage names the model otherwise", async (world) => {
    const { api, chat, id: userId } = world;
    const early = { model: "gpt-4o", usage: { inputTokens: 1000n } };
    await chat.add([live("a", early)], { create: { userId } });
    await chat.appendDelta({ messageId: "a", deltas: words("x") });
    await chat.cancelRun();
    const finish = { model: "gpt-4o-2024-08-06", usage: { costNanoUsd: 3n } };
    await chat.appendDelta({ messageId: "a", index: 1, finish }).catch(() => {});

    const billed = { responses: 1, costNanoUsd: 3n, estimatedCostNanoUsd: 0n };
    expect((await chat.getConversation()).conversation.usage).toMatchObject(billed);
    const { rows } = await report(api, { userId, groupBy: [MODEL] });
    expect(rows).toMatchObject([{ model: "gpt-4o", ...billed }]);
  });

  it("counts what a writer adds to the finish with which it stopped its reply", async ({ api, chat, id }) => {
    const ended = async (messageId: string, status, early, late) => {
      await chat.add([live(messageId, { model: "gpt-4o" })], { create: { userId: id } });
      const finish = (usage) =>
        chat.appendDelta({ messageId, deltas: words("x"), finish: { status, usage } });
      const { version } = await finish(early);
      expect((await finish(early)).version).toBe(version);
      for (const _ of range(2)) expect((await finish(late)).status).toBe(status);
      const { responses, estimatedCostNanoUsd } = await total(api, id);
      return [responses, estimatedCostNanoUsd];
    };
    const { CANCELLED, INTERRUPTED, COMPLETE } = MessageStatus;
    const input = { inputTokens: 1000n };
    const whole = { ...input, outputTokens: 5n };
    expect(await ended("a", CANCELLED, undefined, whole)).toEqual([1, priceOf(5n)]);
    expect(await ended("b", INTERRUPTED, input, whole)).toEqual([2, 2n * priceOf(5n)]);
    expect(await ended("c", COMPLETE, input, whole)).toEqual([3, 2n * priceOf(5n) + priceOf(0n)]);
  });

  it("dates an import by its messages, in any time zone", async ({ api, id: userId }) => {
    const times = ["04:59", "05:00", "18:14", "18:15", "18:29", "18:30"];
    const messages = times.map((time, index) =>
      answer(1n << BigInt(index), { createTime: at(`2024-03-10T${time}Z`) }),
    );
    // New York's 10 March had 23 hours.
    messages.push(answer(64n, { createTime: at("2024-03-11T04:00Z") }));
    await api.importConversation(sending([{ conversation: { userId }, messages }]));
    const days = async (timeZone: string, more = {}) =>
      (await report(api, { userId, timeZone, groupBy: [DAY], ...more })).rows.map(
        ({ day, outputTokens }) => `${day.slice(5)} ${outputTokens}`,
      );
    expect(await days("")).toEqual(["03-10 63", "03-11 64"]);
    expect(await days("America/New_York")).toEqual(["03-09 1", "03-10 62", "03-11 64"]);
    expect(await days("Asia/Kolkata")).toEqual(["03-10 31", "03-11 96"]);
    expect(await days("Asia/Kathmandu")).toEqual(["03-10 7", "03-11 120"]);
    const span = { startTime: at("2024-03-10T05:10Z"), endTime: at("2024-03-10T18:16Z") };
    expect(await days("UTC", span)).toEqual(["03-10 30"]);
    const rounded = { startTime: at("2024-03-10T05:00Z"), endTime: at("2024-03-10T18:30Z") };
    expect(await api.getUsage({ userId, ...span })).toMatchObject({ ...rounded, rows: [] });
  });

  it("adds only what is new when an export is imported again", async ({ api, chat, id, named }) => {
    const importAs = (name: string, frames, changes = {}) => {
      const [{ conversation, ...first }, ...rest] = frames;
      const renamed = { ...conversation, id: named(name), ...changes };
      return api.importConversation(
        sending([
          { ...first, $typeName: undefined, conversation: renamed },
          ...rest.map(({ messages }) => ({ messages })),
        ]),
      );
    };
    await chat.add([answer(1n)], { create: { userId: id } });
    const early = await collect(chat.exportConversation());
    await chat.add([answer(2n)]);
    const late = await collect(chat.exportConversation());
    const branch = await chat.fork();
    await branch.add([answer(4n)]);
    const ofBranch = await collect(branch.exportConversation());
    await chat.deleteConversation();
    await importAs("restored", late);
    await importAs("branch", ofBranch);
    await importAs("twice", await collect(api.exportConversation({ conversationId: named("restored") })));
    expect(await total(api, id)).toMatchObject({ responses: 3, outputTokens: 7n });

    // As if from another store, where its user went on after the first export.
    const foreign = { uid: named("foreign"), userId: named("user") };
    await importAs("early", early, foreign);
    expect(await total(api, foreign.userId)).toMatchObject({ responses: 1, outputTokens: 1n });
    await importAs("late", late, foreign);
    await importAs("inheriting", ofBranch, { ...foreign, uid: named("foreign branch") });
    expect(await total(api, foreign.userId)).toMatchObject({
      responses: 3,
      outputTokens: 7n,
      estimatedCostNanoUsd: 2n * priceOf(0n) + priceOf(7n),
    });
  });

  it("charges the user who owned the conversation then, and pages its rows", async ({ api, chat, named }) => {
    const [ann, bo] = [named("ann/é"), named("bo")];
    await api.putSession({ session: { id: chat.id, userId: ann } });
    await chat.add([answer(1n), answer(2n, { model: "other" })], {
      create: { sessionId: chat.id, assistant: "a" },
    });
    const moved = await chat.fork();
    await moved.add([answer(4n)]);
    await moved.set({ userId: bo });
    await moved.add([answer(8n)]);
    const { rows, total } = await report(api, { groupBy: [MODEL, USER] });
    expect(rows.filter(({ userId }) => [ann, bo].includes(userId))).toMatchObject([
      { userId: ann, model: "gpt-4o", outputTokens: 5n, day: "" },
      { userId: ann, model: "other", outputTokens: 2n },
      { userId: bo, model: "gpt-4o", outputTokens: 8n },
    ]);
    expect((await api.getUsage({})).total.outputTokens).toBe(total.outputTokens);
    const paged = await pages(api.getUsage, { groupBy: [MODEL, USER], pageSize: Math.ceil(rows.length / 5) });
    expect(paged.length).toBeGreaterThan(2);
    expect(paged.flatMap((page) => page.rows)).toEqual(rows);
  });

  it("keeps a purged user's sums, folded or not, without the name", async ({ api, chat, id }) => {
    const request = { groupBy: [DAY, USER], timeZone: "Asia/Kathmandu" };
    const tokensOf = ({ rows }, user: string) =>
      rows.filter(({ userId }) => userId === user).reduce((sum, row) => sum + row.outputTokens, 0n);
    await chat.add([answer(1n)], { create: { userId: id } });
    await api.sweep({});
    await chat.add([answer(2n)]);
    const before = await api.getUsage(request);
    for (const _ of range(2)) await api.purge({ userId: id });
    const after = await report(api, request);
    expect([tokensOf(before, id), tokensOf(after, id)]).toEqual([3n, 0n]);
    expect(tokensOf(after, "")).toBe(tokensOf(before, "") + 3n);
    expect(after).toMatchObject({ total: before.total, damaged: false });
    expect((await total(api, id)).responses).toBe(0);
  });

  it("refuses a request that makes no sense", async ({ api, chat }) => {
    await invalid(api.getUsage({ timeZone: "Mars/Olympus" }), "time_zone");
    await invalid(api.getUsage({ groupBy: [DAY, 0] }), "group_by[1]");
    await invalid(api.getUsage({ startTime: seconds(2), endTime: seconds(1) }), "end_time");
    await invalid(api.getUsage({ startTime: seconds(-1) }), "start_time");
    await invalid(api.getUsage({ pageToken: "nonsense" }), "page_token");
    await invalid(
      chat.add([answer(1n, { usage: { estimatedCostNanoUsd: -1n } })]),
      "estimated_cost_nano_usd",
    );
  });
}
