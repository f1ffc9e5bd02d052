import { describe, expect, test } from "vitest";
import { IfBusy, MessageStatus } from "../../src/common/api.js";
import { backendOf } from "../../src/storage/backend-of.js";
import { refused } from "../behaviour/calls.js";
import { callPart, delta, live, range, seconds, talk, textOf, words } from "../behaviour/messages.js";
import { ownWorld, SECOND } from "../behaviour/world.js";
import { allKeys } from "../support/records.js";

/** A reply, and a function that sends each text as one delta, as the writer that opened it. */
async function openReply(options = {}) {
  const world = await ownWorld(options);
  const { runId } = await world.chat.add([live("a")], { requestId: "r", lease: seconds(60) });
  const send = (index: number, texts: string[], finish?: object, chat = world.chat) =>
    chat.appendDelta({ messageId: "a", runId, index, deltas: words(...texts), finish });
  return { ...world, runId, send };
}

describe("a second process that retries the opening", () => {
  test("cannot splice its answer onto the first one's", async () => {
    const { chat, send, replica } = await openReply();
    await send(0, ["Yes, "]);
    const there = (await replica()).open("chat");
    await refused(send(0, ["No, "], undefined, there), "CONFLICT", "index");
    await refused(send(0, ["No, ", "do not pay"], {}, there), "CONFLICT", "index");
    await refused(send(0, ["Yes"], undefined, there), "CONFLICT", "index");
    expect(await chat.message("a")).toMatchObject({ status: MessageStatus.STREAMING, nextDeltaIndex: 1 });
    await send(0, ["Yes, ", "pay"], {}, there);
    expect(await chat.texts()).toEqual(["Yes, pay"]);
  });

  test("cannot call the first one's longer text its own complete answer", async () => {
    const { chat, send } = await openReply();
    await send(0, ["Yes", ", but"]);
    await refused(send(0, ["Yes"], {}), "CONFLICT");
    await refused(send(0, [], {}), "CONFLICT");
    expect((await send(0, [], { status: MessageStatus.INTERRUPTED })).status).toBe(MessageStatus.INTERRUPTED);
    expect(await chat.texts()).toEqual(["Yes, but"]);
  });

  test("gets no success for other text once the reply has ended", async () => {
    const { send } = await openReply();
    await send(0, ["Yes, ", "pay"], {});
    await refused(send(0, ["No, "]), "MESSAGE_FINISHED");
    await refused(send(0, ["Yes, ", "wait"], {}), "MESSAGE_FINISHED");
    await refused(send(0, ["Yes, "], {}), "MESSAGE_FINISHED");
    await refused(send(1, ["ay"], {}), "MESSAGE_FINISHED");
    await refused(send(0, [", ", "pay"], {}), "MESSAGE_FINISHED");
    expect((await send(0, ["Yes, ", "pay"], {})).status).toBe(MessageStatus.COMPLETE);
  });

  test("is told apart from a resend when the deltas are long since merged", async () => {
    const { send } = await openReply();
    const texts = range(2000).map((index) => `${index} `);
    for (let index = 0; index < 2000; index += 100) await send(index, texts.slice(index, index + 100));
    await refused(send(0, ["No, "]), "CONFLICT");
    expect((await send(0, texts)).nextIndex).toBe(2000);
  });
});

describe("a long live reply", () => {
  test("is read from few records, by any replica and by a late subscriber, and leaves none behind", async () => {
    const { chat, send, keyv, replica } = await openReply();
    const follower = await chat.follow();
    const texts = range(20_000).map((index) => `${index % 10}`);
    for (let index = 0; index < texts.length; index += 1000)
      await Promise.all(
        range(20).map((at) => send(index + 50 * at, texts.slice(index + 50 * at, index + 50 * at + 50))),
      );
    const deltaKeys = async () => (await allKeys(keyv)).filter((key) => /\/d[0-9a-v]{7}/.test(key));
    expect((await deltaKeys()).length).toBeLessThan(15);
    const there = (await replica()).open("chat");
    expect(textOf(await there.message("a"))).toBe(texts.join(""));

    let followed = "";
    while (followed.length < texts.length) {
      const frame = await follower.next();
      if (frame.case === "reply") followed = textOf(frame.value);
      else followed += frame.value.deltas.map(({ change }) => change.value).join("");
    }
    expect(followed).toBe(texts.join(""));

    await chat.appendDelta({
      messageId: "a",
      index: 20_000,
      deltas: [delta("wholePart", callPart("c"), 1)],
      finish: {},
    });
    expect(await chat.texts()).toEqual([texts.join("")]);
    expect(await deltaKeys()).toEqual([]);
  });

  test.each([
    ["CancelRun", (chat) => chat.cancelRun()],
    ["if_busy", (chat) => chat.add(talk("next"), { ifBusy: IfBusy.CANCEL })],
  ])("is stopped by %s on a replica that loses every race", async (_, stop) => {
    const { send, keyv, replica } = await openReply();
    const there = (await replica()).open("chat");
    // Before each commit that would stop the reply, its writer gets another delta in, unless it has to wait.
    let written = 0;
    let writing: Promise<unknown> = Promise.resolve();
    const backend = backendOf(keyv);
    const commit = backend.commit.bind(backend);
    backend.commit = async (change) => {
      if ([...change.puts.keys()].some((key) => key.includes("+l"))) {
        writing = writing.then(() => send(written++, ["x"]));
        await Promise.race([writing, new Promise((resolve) => setTimeout(resolve, 300))]);
      }
      return commit(change);
    };
    await stop(there);
    await refused(
      writing.then(() => send(written, ["x"])),
      "RUN_CANCELLED",
    );
    expect(written).toBeLessThan(20);
    await expect
      .poll(async () => (await allKeys(keyv)).filter((key) => key.includes(":p/")), { timeout: 20_000 })
      .toEqual([]);
  });
});

describe.each([
  ["cancelled", "RUN_CANCELLED", ({ chat }) => chat.cancelRun()],
  ["lapsed", "RUN_LAPSED", ({ clock }) => clock.advance(61 * SECOND)],
])("a writer whose reply was %s", (_, reason, stop) => {
  test("still has its usage counted, once, as one response", async () => {
    const world = await openReply();
    const { chat, send } = world;
    await send(0, ["Half"]);
    await stop(world);
    const finish = { model: "m", usage: { inputTokens: 100n, outputTokens: 7n } };
    await refused(send(1, [" more"], finish), reason);
    await refused(send(1, [" more"], finish, (await world.replica()).open("chat")), reason);
    expect((await chat.get()).usage).toMatchObject({ inputTokens: 100n, outputTokens: 7n, responses: 1 });
    expect(await chat.texts()).toEqual(["Half"]);
    expect(await chat.chain()).toMatchObject([finish]);
    expect((await chat.events()).at(-1).messages).toMatchObject([finish]);
    expect((await chat.events()).at(-1).stateChanges).toMatchObject([{ change: { case: "recordUsage" } }]);
  });
});
