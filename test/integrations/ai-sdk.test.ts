import { beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import {
  createTurnstore,
  ErrorReason,
  Format,
  MessageStatus,
  Role,
  textOf,
  userMessage,
} from "../../src/client/index.js";
import { startTestServer } from "../../src/testing/index.js";
import { samples } from "../formats/streams/samples.js";
import { calls, gate, loadKit, plain, reports, says, sdkPackages, thinks } from "./ai-sdk-kit.js";
import { useRestartableServer } from "./server.js";

const server = useRestartableServer();
const soon = (check) => vi.waitFor(check, { timeout: 30_000, interval: 10 });
const prompts = (model) => plain(model.doStreamCalls.map(({ prompt }) => prompt));
const uiText = ({ parts }) => parts.map((part) => (part.type === "text" ? part.text : "")).join("");
const ui = (id, text, role = "user") => ({ id, role, parts: [{ type: "text", text }] });

/** Messages with each signed URL fetched, from the port that the server has now. */
async function withBytes(messages) {
  const copies = plain(messages);
  for (const part of copies.flatMap(({ parts }) => parts)) {
    if (part.type !== "file" || part.url.startsWith("data:")) continue;
    const response = await fetch(part.url.replace(new URL(part.url).origin, server.url));
    part.url = `data:${part.mediaType};base64,${Buffer.from(await response.arrayBuffer()).toString("base64")}`;
  }
  return copies;
}

/** A client that shares nothing with the others, as another process has. */
function otherClient(url = server.url) {
  const client = createTurnstore({ url });
  onTestFinished(() => client.close());
  return client;
}

describe.each(sdkPackages)("on the package %s", (name) => {
  let kit: Awaited<ReturnType<typeof loadKit>>;
  beforeAll(async () => {
    kit = await loadKit(name);
  });

  /** A new chat on the example's routes. */
  function app(...steps) {
    const id = crypto.randomUUID();
    const model = kit.modelOf(...steps);
    const routes = (client = server.client) => kit.chatRoutes(client, model, kit.tools);
    return {
      id,
      model,
      routes,
      chats: new kit.TurnstoreChats({ client: server.client }),
      open: async (client?) => kit.browser(id, () => routes(client), await routes(client).load(id)),
      tree: async () => (await server.client.listMessages({ conversationId: id })).messages,
    };
  }

  /** Plays turns on a page that is loaded afresh for each, and on one that keeps them in memory. */
  async function compareWithMemory(steps, turns, between = async () => {}) {
    const model = kit.modelOf(...steps);
    const memory = kit.browser("memory", () => kit.inMemoryRoutes(model));
    const chat = app(...steps);
    for (const turn of turns) {
      await turn(memory);
      const page = await chat.open();
      await turn(page);
      expect([memory.error, page.error]).toEqual([undefined, undefined]);
      await between();
      expect(await withBytes(await chat.routes().load(chat.id))).toEqual(await withBytes(page.messages));
    }
    const withoutApprovalIds = (value) => JSON.stringify(value).replace(/"approvalId":"[^"]*"/g, "");
    expect(prompts(chat.model)).toHaveLength(steps.length);
    expect(withoutApprovalIds(prompts(chat.model))).toEqual(withoutApprovalIds(prompts(model)));
    await kit.ai.validateUIMessages({ messages: await chat.routes().load(chat.id) });
    return chat;
  }

  const ask = (text) => (page) => page.sendMessage({ text });
  const pending = (page) => page.lastMessage.parts.find(({ state }) => state === "approval-requested");
  const decide = (approved) => async (page) => {
    await page.addToolApprovalResponse({ id: pending(page).approval.id, approved, reason: "My call" });
    await page.sendMessage();
  };

  describe("a conversation", () => {
    it("gives the model what memory does, with a restart between turns", async () => {
      const signed = thinks("Look it up.", { anthropic: { signature: "c2ln" } });
      const sealed = thinks("", { openai: { itemId: "rs_1", reasoningEncryptedContent: "gAAA" } });
      const source = { type: "source", sourceType: "url", id: "s1", url: "https://example.com" };
      const gemini = { providerMetadata: { google: { thoughtSignature: "Z2Vt" } } };
      const steps = [
        [signed, calls("c1", "weather")],
        [says("Cold \ud83e", "\udd76"), source],
        [sealed, says("One moment."), calls("c1", "weather", "Bodø", gemini), calls("c2", "broken")],
        [calls("c3", "lookup")],
        [says("Cold too.")],
        [says("Any time.")],
      ];
      const files = [{ type: "file", mediaType: "image/png", url: "data:image/png;base64,iVBORw==" }];
      const turns = [ask("Oslo?"), (page) => page.sendMessage({ text: "And here?", files }), ask("Thanks!")];
      const chat = await compareWithMemory(steps, turns, server.restart);

      const tree = await chat.tree();
      expect(tree.map(({ role }) => Role[role][0]).join("")).toBe("UATAUATATAUA");
      expect(tree[1]).toMatchObject({
        model: "mock",
        finishReason: "tool-calls",
        usage: { inputTokens: 10n },
      });
      const { conversation } = await server.client.getConversation({ conversationId: chat.id });
      expect(conversation.usage).toMatchObject({
        inputTokens: 60n,
        cacheReadTokens: 24n,
        reasoningTokens: 12n,
      });
      const { json } = await server.client.getChain({ conversationId: chat.id, format: Format.ANTHROPIC });
      expect(JSON.parse(json).messages[1].content).toEqual([
        { type: "thinking", thinking: "Look it up.", signature: "c2ln" },
        { type: "tool_use", id: "c1", name: "weather", input: { city: "Oslo" } },
      ]);
    });

    it("passes on the provider's own cost", async () => {
      const ends = [
        reports({ cost: 0.001, is_byok: true, cost_details: { upstream_inference_cost: 0.02 } }),
        reports(undefined, { openrouter: { usage: { cost: 0.002 } } }),
        reports({}, { gateway: { cost: "0.003" } }),
        reports({ cost: "much" }, { gateway: { cost: "0" } }),
      ];
      const { open, tree } = app(...ends.map((end) => [says("Hi"), end]));
      const page = await open();
      for (const _ of ends) await page.sendMessage({ text: "Hello" });
      const costs = (await tree()).flatMap(({ usage }) => (usage ? [usage.estimatedCostNanoUsd] : []));
      expect(costs).toEqual([21_000_000n, 2_000_000n, 3_000_000n, undefined]);
    });

    it.each([
      ["the question", 0, ["[removed]", "Noted.It is valid."]],
      ["an earlier step", 1, ["My card is 4111.", "[removed]It is valid."]],
    ])("keeps a redaction of %s that was made while the answer streamed", async (_what, index, texts) => {
      const held = gate();
      const { id, open, tree, chats } = app(
        [says("Noted."), calls("c1", "weather")],
        [says("It is", held, " valid.")],
      );
      const sent = (await open()).sendMessage({ text: "My card is 4111." });
      await soon(async () => expect((await tree()).map(textOf)).toContain("It is"));
      await server.client.conversation(id).redactMessage((await tree())[index].id, "[removed]");
      held.open();
      await sent;
      expect((await chats.load(id)).map(uiText)).toEqual(texts);
      expect(await tree()).toHaveLength(4);
    });

    it("takes a browser's tool output without a fork", async () => {
      const answer = async (page) => {
        await page.addToolOutput({ tool: "locate", toolCallId: "c2", output: { lat: 60 } });
        await page.sendMessage();
      };
      const steps = [[calls("c1", "weather"), calls("c2", "locate")], [says("Near.")]];
      const chat = await compareWithMemory(steps, [ask("Where am I?"), answer]);
      expect((await chat.tree()).map(({ role }) => Role[role][0]).join("")).toBe("UATTA");
    });

    it.each([true, false])("takes an approval that is %s, and stays one alternative", async (approved) => {
      const steps = [[calls("c1", "weather")], [calls("c2", "book")], [says("Noted.")], [says("Bye.")]];
      const { id, chats, tree } = await compareWithMemory(steps, [ask("Book"), decide(approved), ask("Bye")]);
      const [, answer] = await chats.load(id);
      expect(answer.parts[3]).toMatchObject({
        state: approved ? "output-available" : "output-denied",
        approval: { approved, reason: "My call" },
      });
      expect((await chats.alternatives(id, answer.id)).ids).toHaveLength(1);
      expect((await tree()).map(({ role }) => Role[role][0]).join("")).toBe("UATAATAUA");
    });

    it("forks on a regeneration and on an edit, and goes back to either", async () => {
      const { id, chats, open } = app([says("One")], [says("Two")], [says("Three")], [says("Four")]);
      const page = await open();
      const texts = async () => (await chats.load(id)).map(uiText);
      await page.sendMessage({ text: "Count" });
      await page.regenerate();
      await page.sendMessage({ text: "Go on" });
      expect(await texts()).toEqual(["Count", "Two", "Go on", "Three"]);
      const answers = await chats.alternatives(id, page.messages[1].id);
      expect([answers.ids.length, answers.index]).toEqual([2, 1]);

      const body = { lastId: page.lastMessage.id };
      await page.sendMessage({ text: "Count again", messageId: page.messages[0].id }, { body });
      expect(await texts()).toEqual(["Count again", "Four"]);
      const questions = await chats.alternatives(id, page.messages[0].id);
      await chats.select(id, questions.ids[0]);
      expect(await texts()).toEqual(["Count", "Two", "Go on", "Three"]);
      await chats.select(id, answers.ids[0]);
      expect(await texts()).toEqual(["Count", "One"]);
    });

    it("stores a prompt once when the model fails and the turn is retried", async () => {
      const logged = vi.spyOn(console, "error").mockImplementation(() => {});
      onTestFinished(() => logged.mockRestore());
      const failure = { type: "error", error: new Error("Overloaded") };
      const { open, tree } = app([says("Co").slice(0, -1), failure], [says("Cold.")]);
      const page = await open();
      await page.sendMessage({ text: "Oslo?" });
      expect(page.status).toBe("error");
      await soon(async () => expect((await tree())[1]?.status).toBe(MessageStatus.INTERRUPTED));
      await page.regenerate();
      expect((await tree()).map(textOf)).toEqual(["Oslo?", "Co", "Cold."]);
    });
  });

  describe("a reply", () => {
    const chunksOf = async (stream) => {
      const chunks = [];
      for await (const chunk of stream) chunks.push(chunk);
      return chunks;
    };
    const lastMessageOf = async (stream) =>
      plain((await chunksOf(kit.ai.readUIMessageStream({ stream }))).at(-1));

    it("outlives its page, and resumes in another process", async () => {
      const [first, second] = [gate(), gate()];
      const signed = thinks("Look it up.", { anthropic: { signature: "c2ln" } });
      const { id, open, chats } = app(
        [signed, calls("c1", "weather")],
        [says("It is", first, " cold", second, ".")],
      );
      expect(await chats.resume(id)).toBeNull();
      const page = await open();
      const sent = page.sendMessage({ text: "Oslo?" });
      await soon(async () => expect((await chats.load(id)).map(uiText)).toEqual(["Oslo?", "It is"]));
      await page.stop();
      await sent;

      const reloaded = await open(otherClient());
      const resumed = reloaded.resumeStream();
      first.open();
      await soon(() => expect(uiText(reloaded.lastMessage)).toBe("It is cold"));
      second.open();
      await resumed;
      expect(reloaded.error).toBeUndefined();
      expect(reloaded.messages.map(uiText)).toEqual(["Oslo?", "It is cold."]);
      expect(plain(reloaded.messages)).toEqual(await chats.load(id));
      expect(await chats.resume(id)).toBeNull();
      const late = await chats.resume(id, { replayWithinMs: 60_000 });
      expect(await lastMessageOf(late)).toEqual(plain(reloaded.lastMessage));
    });

    it.each([true, false])("resumes after an approval that is %s", async (approved) => {
      const held = gate();
      const { id, open, chats, model } = app(
        [calls("c1", "book")],
        [says("No", held, "ted.")],
        [says("Bye.")],
      );
      const page = await open();
      await page.sendMessage({ text: "Book" });
      const decided = decide(approved)(page);
      await soon(async () => expect(uiText((await chats.load(id))[1])).toBe("No"));
      const reloaded = await open(otherClient());
      const resumed = reloaded.resumeStream();
      held.open();
      await Promise.all([decided, resumed]);
      expect(reloaded.messages.map(uiText)).toEqual(["Book", "Noted."]);
      await kit.ai.validateUIMessages({ messages: reloaded.messages });
      if (name === "ai7") expect(plain(reloaded.messages)).toEqual(plain(page.messages));
      await reloaded.sendMessage({ text: "Bye" });
      const [, before, after] = prompts(model);
      expect(after[2].content[0].output.type).toBe(approved ? "json" : "error-text");
      expect(after.slice(0, 2)).toEqual(before.slice(0, 2));
    });

    it("is stopped from another process, and what it had stays", async () => {
      const { id, open, chats, routes, model, tree } = app([says("It is", gate())], [says("Fine.")]);
      expect(await chats.stop(id)).toBe(false);
      const page = await open();
      const sent = page.sendMessage({ text: "Oslo?" });
      await soon(async () => expect((await tree()).map(textOf)).toEqual(["Oslo?", "It is"]));
      const followed = chunksOf(await chats.resume(id));
      expect(await (await routes(otherClient()).stop(id)).json()).toEqual({ stopped: true });
      await sent;
      expect([page.status, model.doStreamCalls[0].abortSignal.aborted]).toEqual(["ready", true]);
      expect((await followed).at(-1)).toEqual({ type: "abort" });
      expect((await tree())[1].status).toBe(MessageStatus.CANCELLED);
      await page.sendMessage({ text: "Never mind" });
      expect((await tree()).map(textOf)).toEqual(["Oslo?", "It is", "Never mind", "Fine."]);
    });

    it("gives way to the next, even in the middle of a call", async () => {
      const [start, piece] = calls("c1", "weather");
      const { open, tree, model } = app([says("Looking."), start, piece, gate()], [says("Fine.")]);
      const page = await open();
      const sent = page.sendMessage({ text: "Oslo?" });
      await soon(async () => expect((await tree())[1].parts[1].kind.value.arguments).toBe('{"cit'));
      const other = await open(otherClient());
      await kit.ai.validateUIMessages({ messages: other.messages });
      await other.sendMessage({ text: "Never mind" });
      await sent;
      expect([page.error, other.error]).toEqual([undefined, undefined]);
      expect((await tree())[1].parts[1].kind.case).toBe("partialToolCall");
      expect((await open()).messages.map(uiText)).toEqual(["Oslo?", "Looking.", "Never mind", "Fine."]);
      expect(JSON.stringify(prompts(model)[1])).not.toContain("tool-call");
    });

    it("goes on across a restart of the server", async () => {
      const held = gate();
      const file = {
        type: "file",
        mediaType: "image/png",
        data: name === "ai7" ? { type: "data", data: "iVBORw==" } : "iVBORw==",
      };
      const { id, open, routes, tree } = app([says("It is", held, " cold."), file]);
      const client = otherClient();
      const page = await open(client);
      const sent = page.sendMessage({ text: "Oslo?" });
      await soon(async () => expect((await tree()).map(textOf)).toEqual(["Oslo?", "It is"]));
      const followed = lastMessageOf(await new kit.TurnstoreChats({ client }).resume(id));
      await server.restart(held.open);
      await sent;
      expect(uiText(page.lastMessage)).toBe("It is cold.");
      expect(await withBytes(await routes().load(id))).toEqual(plain(page.messages));
      expect(await followed).toEqual(plain(page.lastMessage));
      expect((await tree()).map(({ parts }) => parts.map(({ kind }) => kind.case))).toEqual([
        ["text"],
        ["text", "media"],
      ]);
    });

    if (name === "ai7") {
      it("puts a step's second attempt in place of its first, for a reader too", async () => {
        const { id, chats, tree } = app();
        const { readable, writable } = new TransformStream();
        const writer = writable.getWriter();
        const write = (...chunks) => Promise.all(chunks.map((chunk) => writer.write(chunk)));
        const shown = lastMessageOf(await chats.reply(id, [ui("u1", "Oslo?")], () => readable));
        await write(
          { type: "start-step" },
          ...says("Hm. "),
          { type: "start-step" },
          ...says("It is warm"),
          ...says("!"),
        );
        await soon(async () => expect(uiText((await chats.load(id))[1])).toBe("Hm. It is warm!"));
        const page = kit.browser(id, () => kit.chatRoutes(server.client), [ui("u1", "Oslo?")]);
        const resumed = page.resumeStream();
        await soon(() => expect(uiText(page.lastMessage)).toBe("Hm. It is warm!"));
        await write({ type: "reset-step" }, ...says("Cold."));
        await Promise.all([writer.close(), resumed]);
        expect(uiText(await shown)).toBe("Hm. Cold.");
        expect([plain(page.lastMessage), (await chats.load(id))[1]]).toEqual([await shown, await shown]);
        expect((await tree()).map(textOf)).toEqual(["Oslo?", "Hm. ", "It is warm!", "Cold."]);
      });
    }

    it("is interrupted when its writer dies, and a reader is told", async () => {
      // The clock stands still until the writer is dead, so that no stall can lapse the short lease sooner.
      const own = await startTestServer({ sweepIntervalMs: 50 });
      onTestFinished(own.close);
      own.clock.advance(0);
      const id = "dying";
      const chats = new kit.TurnstoreChats({ client: own.client });
      const tree = async () => (await own.client.listMessages({ conversationId: id })).messages;
      const client = otherClient(own.url);
      const chunks = [{ type: "start-step" }, ...says("It is").slice(0, -1)];
      const generate = () =>
        new ReadableStream({ start: (stream) => void chunks.map((chunk) => stream.enqueue(chunk)) });
      const onError = vi.fn();
      const dying = new kit.TurnstoreChats({ client });
      await dying.reply(id, [ui("u1", "Oslo?")], generate, { leaseMs: 1_500, onError });
      await soon(async () => expect((await tree()).map(textOf)).toEqual(["Oslo?", "It is"]));
      const followed = chunksOf(await chats.resume(id));
      await expect(chats.reply(id, [ui("u2", "Hello?")], generate)).rejects.toMatchObject({
        reason: ErrorReason.RUN_IN_PROGRESS,
      });
      await client.close();
      // A renewal that was on its way may still arrive, so time goes on passing.
      const passing = setInterval(() => own.clock.advance(1_500), 50);
      onTestFinished(() => clearInterval(passing));
      expect((await followed).at(-1).type).toBe("error");
      expect((await tree())[1].status).toBe(MessageStatus.INTERRUPTED);
      expect((await chats.load(id)).map(uiText)).toEqual(["Oslo?", "It is"]);
      expect(onError).toHaveBeenCalledOnce();
    });

    it("frees the chat when it cannot begin", async () => {
      const { id, chats } = app();
      const reply = chats.reply(id, [ui("u1", "Oslo?")], () => Promise.reject(new Error("No API key")));
      await expect(reply).rejects.toThrow("No API key");
      expect(await chats.resume(id)).toBeNull();
      expect(await chats.load(id)).toEqual([ui("u1", "Oslo?")]);
    });

    it.each([
      ["as they come, with no fork", false, 5],
      ["when a closed step changes, by writing it again", true, 9],
    ])("keeps metadata and data parts %s", async (_title, revise, stored) => {
      const search = { providerExecuted: true, dynamic: true };
      const found = { type: "tool-result", toolCallId: "p1", toolName: "search", result: ["Yr"], ...search };
      const { id, chats, model, tree } = app(
        [calls("p1", "search", "Oslo", search), found, calls("c1", "weather")],
        [says("Cold.")],
      );
      const execute = async ({ writer }) => {
        writer.write({ type: "data-status", id: "s", data: "Working" });
        writer.write({ type: "data-toast", data: "Hi", transient: true });
        const result = kit.ai.streamText({
          model,
          tools: kit.tools,
          prompt: "Oslo?",
          stopWhen: kit.ai.stepCountIs(8),
        });
        const messageMetadata = ({ part }) => ({ start: { at: 1 }, finish: { tokens: 30 } })[part.type];
        for await (const chunk of result.toUIMessageStream({ messageMetadata })) writer.write(chunk);
        if (revise) writer.write({ type: "data-status", id: "s", data: "Done" });
      };
      const stream = await chats.reply(id, [ui("u1", "Oslo?")], () =>
        kit.ai.createUIMessageStream({ execute }),
      );
      const shown = await lastMessageOf(stream);
      expect(shown).toMatchObject({ metadata: { at: 1, tokens: 30 } });
      expect(shown.parts[0].data).toBe(revise ? "Done" : "Working");
      expect(await chats.load(id)).toEqual([ui("u1", "Oslo?"), shown]);
      expect(await lastMessageOf(await chats.resume(id, { replayWithinMs: 60_000 }))).toEqual(shown);
      expect(await tree()).toHaveLength(stored);
    });

    it("whose metadata alone changes is updated in place, and can be found by its id", async () => {
      const { id, chats, model, tree } = app([calls("c1", "weather")], [says("Cold.")]);
      const generate = () =>
        kit.ai
          .streamText({ model, tools: kit.tools, prompt: "Oslo?", stopWhen: kit.ai.stepCountIs(8) })
          .toUIMessageStream({
            messageMetadata: ({ part }) => ({ start: { at: 1 }, finish: { tokens: 30 } })[part.type],
          });
      const answer = await lastMessageOf(await chats.reply(id, [ui("u1", "Oslo?")], generate));
      for (const metadata of [{ rating: "up" }, undefined]) {
        const messages = [ui("u1", "Oslo?"), answer, ui("u2", "Thanks")].map((each) => ({
          ...each,
          metadata,
        }));
        await chats.save(id, messages);
        expect(await chats.load(id)).toEqual(messages);
      }
      const stored = (await tree()).map((message) => message.id);
      expect(stored).toHaveLength(5);
      expect(await chats.storedIds(id, answer.id)).toEqual(stored.slice(1, 4));
    });

    it("is not generated from a message that was deleted", async () => {
      const { id, chats, model } = app([says("Noted.")]);
      await chats.save(id, [ui("u1", "My card is 4111")]);
      const [messageId] = await chats.storedIds(id, "u1");
      await server.client.redactMessage({ conversationId: id, messageId });
      expect(await chats.load(id)).toEqual([]);
      let seen = [];
      const stream = await chats.send(id, { message: ui("u2", "Hi") }, (_context, history) => {
        seen = history;
        return kit.ai.streamText({ model, prompt: "Hi" }).toUIMessageStream();
      });
      await lastMessageOf(stream);
      expect(seen).toEqual([ui("u2", "Hi")]);
    });

    it("that another client writes is resumed too", async () => {
      const { id, chats } = app();
      const reply = await server.client.startReply({ conversationId: id, messages: [userMessage("Oslo?")] });
      reply.text("It is");
      await reply.flush();
      const shown = lastMessageOf(await chats.resume(id));
      reply.text(" cold.");
      await reply.finish();
      expect(uiText(await shown)).toBe("It is cold.");
    });

    it.each(samples)("from a provider's stream is resumed whole: $name", async ({ format, events }) => {
      const { id, chats, open } = app();
      const reply = await server.client.startReply({ conversationId: id, messages: [userMessage("Oslo?")] });
      const half = events.length >> 1;
      await reply.pipe(events.slice(0, half), { format });
      await reply.flush();
      const page = await open();
      const before = page.lastMessage;
      const resumed = page.resumeStream();
      // A reply has nothing to show until it has text or a whole call.
      if (before.role === "assistant") await soon(() => expect(page.lastMessage).not.toBe(before));
      await reply.pipe(events.slice(half), { format });
      await reply.finish();
      await resumed;
      expect(page.error).toBeUndefined();
      const [shown, loaded] = [plain(page.messages), await chats.load(id)];
      const outline = (messages) =>
        messages.flatMap(({ parts }) => parts.map(({ type, text, input }) => ({ type, text, input })));
      // Version 6 cannot take back a preview, so there the parts may be in another order, beside it.
      expect(outline(shown)).toEqual(
        name === "ai" ? expect.arrayContaining(outline(loaded)) : outline(loaded),
      );
      expect(shown.map(uiText)).toEqual(loaded.map(uiText));
      expect(JSON.stringify(shown)).not.toContain("streaming");
    });

    it("that is long enough to be merged into snapshots is resumed whole", async () => {
      const { id, chats } = app();
      const { messageId } = await server.client.startReply({ conversationId: id });
      const shown = lastMessageOf(await chats.resume(id));
      const texts = Array.from({ length: 3000 }, (_, index) => `${index} `);
      const deltas = texts.map((value) => ({ change: { case: "text", value } }));
      const send = (index, rest) =>
        server.client.appendDelta({ conversationId: id, messageId, index, ...rest });
      for (let index = 0; index < 3000; index += 300)
        await send(index, { deltas: deltas.slice(index, index + 300) });
      await send(3000, { finish: {} });
      expect(uiText(await shown)).toBe(texts.join(""));
    });
  });

  describe("a history", () => {
    const toolStep = (id, output) => [
      { type: "step-start" },
      { type: "tool-weather", toolCallId: id, state: "output-available", input: { city: "Oslo" }, output },
    ];
    const turn = (n, output = `Result ${n}`) => [
      ui(`u${n}`, `Question ${n}`),
      { id: `a${n}`, role: "assistant", parts: [...toolStep("c1", output), ...toolStep("c2", n)] },
    ];

    it("is read in pages that never split a message, and a page can be carried on", async () => {
      const { id, chats } = app();
      const messages = [
        ...turn("big", "x".repeat(4 << 20)),
        ...Array.from({ length: 220 }, (_, n) => turn(n)).flat(),
      ];
      await chats.save(id, messages);
      expect(await chats.load(id)).toEqual(messages);

      const pages = [await chats.loadPage(id, { limit: 3 })];
      while (pages[0].nextPageToken) {
        pages.unshift(await chats.loadPage(id, { limit: 101, pageToken: pages[0].nextPageToken }));
      }
      expect(pages.length).toBeGreaterThan(10);
      expect(pages.flatMap((page) => page.messages)).toEqual(messages);

      await chats.save(id, [...pages.at(-1).messages, ui("more", "More")]);
      expect(await chats.load(id)).toEqual([...messages, ui("more", "More")]);
    });

    it("is written only where it changed", async () => {
      const { id, chats, tree } = app();
      const messages = [...turn(1), ...turn(2)];
      await Promise.all([
        chats.save(id, messages, { create: { userId: "ada" } }),
        chats.save(id, messages, { create: { userId: "ada" } }),
      ]);
      const { conversation } = await server.client.getConversation({ conversationId: id });
      expect([conversation.userId, conversation.version]).toEqual(["ada", 1n]);
      await chats.save(id, messages.slice(0, 2));
      expect(await chats.load(id)).toEqual(turn(1));
      await chats.save(id, []);
      expect(await chats.load(id)).toEqual([]);
      expect(await tree()).toHaveLength(10);
    });

    it("is refused if its ids cannot tell its messages apart", async () => {
      const { id, chats } = app();
      await expect(chats.save(id, [ui("u", "Hi"), ui("", "Hello", "assistant")])).rejects.toThrow(
        "generateMessageId",
      );
      await expect(chats.save(id, [ui("u", "Hi"), ui("u", "Hi")])).rejects.toThrow("messages[1].id repeats");
      expect(await chats.load(id)).toEqual([]);
    });
  });
});
