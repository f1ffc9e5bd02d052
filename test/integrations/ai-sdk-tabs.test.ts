import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import { createTurnstore, ErrorReason, IfBusy, Role, textOf } from "../../src/client/index.js";
import { startServer } from "../../src/server/index.js";
import { calls, gate, loadKit, says, sdkPackages } from "./ai-sdk-kit.js";

// Two replicas on one store. Each tab has its own replica and its own client, as separate processes would.
let store = "";
const replicas = [];
const clients = [];
beforeAll(async () => {
  store = await mkdtemp(join(tmpdir(), "turnstore-"));
  for (const index of [0, 1]) {
    replicas[index] = await startServer({ store, port: 0, grpcPort: 0, logLevel: "error" });
    clients[index] = createTurnstore({ url: replicas[index].url });
  }
});
afterAll(async () => {
  for (const each of [...clients, ...replicas]) await each.close();
  await rm(store, { recursive: true });
});

const soon = (check) => vi.waitFor(check, { timeout: 30_000, interval: 10 });
const uiText = ({ parts }) => parts.map((part) => (part.type === "text" ? part.text : "")).join("");
const ui = (id, text, role = "user") => ({ id, role, parts: [{ type: "text", text }] });
const conflict = { reason: ErrorReason.CONFLICT };
const expectRefused = (page) => expect(page.error?.message).toContain("Load the chat again");

async function decide(page, approved) {
  const { approval } = page.lastMessage.parts.find(({ state }) => state === "approval-requested");
  await page.addToolApprovalResponse({ id: approval.id, approved });
  await page.sendMessage();
}

describe.each(sdkPackages)("on the package %s", (name) => {
  let kit: Awaited<ReturnType<typeof loadKit>>;
  beforeAll(async () => {
    kit = await loadKit(name);
  });

  /** A chat on the example's route, or on one that passes the page's whole history to `reply`. */
  function app(steps, method = "send") {
    const id = crypto.randomUUID();
    const model = kit.modelOf(...steps);
    const book = vi.fn(async () => "Booked");
    const tools = { ...kit.tools, book: { ...kit.tools.book, execute: book } };
    const replyRoute = (client) => ({
      async send(request) {
        const { messages } = await request.json();
        const history = await kit.ai.convertToModelMessages(messages, { ignoreIncompleteToolCalls: true });
        const generate = (context) =>
          kit.ai.streamText({ ...context, model, tools, messages: history }).toUIMessageStream();
        const options = { ifBusy: IfBusy.CANCEL };
        const stream = await new kit.TurnstoreChats({ client }).reply(id, messages, generate, options);
        return kit.ai.createUIMessageStreamResponse({ stream });
      },
    });
    const routes = (client) =>
      method === "send" ? kit.chatRoutes(client, model, tools, id) : replyRoute(client);
    const chats = new kit.TurnstoreChats({ client: clients[0] });
    return {
      id,
      model,
      book,
      chats,
      open: async (replica = 0) => kit.browser(id, () => routes(clients[replica]), await chats.load(id)),
      texts: async () => (await chats.load(id)).map(uiText),
      chain: async () => (await clients[1].getChain({ conversationId: id })).messages,
      usage: async () => (await clients[1].getState({ conversationId: id })).usage,
    };
  }

  describe.each(["send", "reply"])("an approval through %s", (method) => {
    async function twoTabs() {
      const chat = app([[calls("c1", "book")], [says("Noted.")], [says("Next.")]], method);
      const first = await chat.open(0);
      await first.sendMessage({ text: "Book" });
      return { ...chat, first, second: await chat.open(1) };
    }

    it.each([
      [true, true],
      [false, true],
      [true, false],
    ])("that is %s stands when another tab says %s", async (answer, other) => {
      const { id, chats, first, second, book, texts } = await twoTabs();
      await decide(first, answer);
      await decide(second, other);
      expectRefused(second);
      await second.sendMessage({ text: "Hello?" });
      expect(book).toHaveBeenCalledTimes(answer ? 1 : 0);
      expect((await chats.load(id))[1].parts[1].approval.approved).toBe(answer);
      expect((await texts()).slice(0, 2)).toEqual(["Book", "Noted."]);
    });

    it("runs its tool once when two tabs give it at the same time", async () => {
      const { first, second, book, texts } = await twoTabs();
      await Promise.all([decide(first, true), decide(second, true)]);
      expect([first.status, second.status].sort()).toEqual(["error", "ready"]);
      expectRefused(first.error ? first : second);
      expect([book.mock.calls.length, await texts()]).toEqual([1, ["Book", "Noted."]]);
    });

    it("is not cancelled by a second one while its tool works", async () => {
      const { first, second, book, texts } = await twoTabs();
      const held = gate();
      book.mockImplementation(held);
      const decided = decide(first, true);
      await soon(() => expect(book).toHaveBeenCalled());
      await decide(second, true);
      expectRefused(second);
      held.open("Booked");
      await decided;
      expect([book.mock.calls.length, await texts()]).toEqual([1, ["Book", "Noted."]]);
    });

    it("cannot be given again after a stop, a stale save or a deletion", async () => {
      const { id, chats, first, second, book, open } = await twoTabs();
      const [third, fourth, asked] = [await open(1), await open(1), await chats.load(id)];
      book.mockImplementation(gate());
      const decided = decide(first, true);
      await soon(() => expect(book).toHaveBeenCalled());
      await chats.stop(id);
      await decided;
      await decide(second, true);
      await chats.save(id, asked);
      await decide(third, true);
      await clients[0].deleteConversation({ conversationId: id });
      await decide(fourth, true);
      for (const page of [second, third, fourth]) expectRefused(page);
      expect(book).toHaveBeenCalledOnce();
    });

    it("leaves no copy of the answer that a redaction of its stored ids misses", async () => {
      const { id, chats, open } = app([[says("Card 4111"), calls("c1", "book")], [says("Done.")]], method);
      const page = await open();
      await page.sendMessage({ text: "Book" });
      await decide(page, true);
      for (const messageId of await chats.storedIds(id, page.lastMessage.id))
        await clients[0].redactMessage({ conversationId: id, messageId });
      const { messages } = await clients[0].listMessages({ conversationId: id });
      expect(messages.map(textOf).filter(Boolean)).toEqual(["Book"]);
    });

    it("leaves the step its model and usage, counted once", async () => {
      const { first, chain, usage } = await twoTabs();
      await decide(first, true);
      const steps = (await chain()).filter(({ role }) => role === Role.ASSISTANT);
      const step = { model: "mock", usage: { inputTokens: 10n } };
      expect(steps).toMatchObject([{ ...step, finishReason: "tool-calls" }, step]);
      expect(await usage()).toMatchObject({ inputTokens: 20n, responses: 2 });
    });
  });

  describe("send", () => {
    const answers = ["One", "Two", "Three", "Four"].map((text) => [says(text)]);

    it("runs an approved tool with the stored input, whatever the page posts", async () => {
      const { open, book } = app([[calls("c1", "book")], [says("Noted.")]]);
      const page = await open();
      await page.sendMessage({ text: "Book" });
      page.lastMessage.parts[1].input = { city: "Rome" };
      await decide(page, true);
      expect(book.mock.calls.map(([input]) => input)).toEqual([{ city: "Oslo" }]);
    });

    it("tells the model of a tool that was stopped after its approval", async () => {
      const { id, chats, open, book, model } = app([[calls("c1", "book")], [says("Fine.")]]);
      const page = await open();
      await page.sendMessage({ text: "Book" });
      book.mockImplementation(gate());
      const decided = decide(page, true);
      await soon(() => expect(book).toHaveBeenCalled());
      await chats.stop(id);
      await decided;
      await page.sendMessage({ text: "Never mind" });
      expect(model.doStreamCalls[1].prompt[2].content[0].output.value).toContain("interrupted");
    });

    it.each([
      ["a message", (page) => page.sendMessage({ text: "Late" })],
      ["a regeneration", (page) => page.regenerate()],
      ["an edit", (page) => page.sendMessage({ text: "Edited", messageId: page.messages[0].id })],
      ["a named last message", (page) => page.regenerate({ body: { lastId: page.lastMessage.id } })],
      ["a continuation", (page) => page.sendMessage()],
    ])("refuses %s from a tab that missed a turn, and lets that turn finish", async (_, act) => {
      const held = gate();
      const { open, texts } = app([[says("One")], [says("T", held, "wo")]]);
      const page = await open();
      await page.sendMessage({ text: "1" });
      const stale = await open(1);
      const sent = page.sendMessage({ text: "2" });
      await soon(async () => expect(await texts()).toEqual(["1", "One", "2", "T"]));
      await act(stale);
      expectRefused(stale);
      held.open();
      await sent;
      expect(await texts()).toEqual(["1", "One", "2", "Two"]);
    });

    it("does not bring back erased text", async () => {
      const { id, open, chain, model, texts } = app(answers);
      const page = await open();
      for (const text of ["Secret", "Also secret"]) await page.sendMessage({ text });
      const stale = await open(1);
      const messages = await chain();
      for (const at of [0, 2]) messages[at].parts[0].kind.value = "[erased]";
      await clients[0].replaceMessages({ conversationId: id, messages, erase: true });
      await stale.regenerate();
      expectRefused(stale);
      await page.sendMessage({ text: "3" });
      expect(await texts()).toEqual(["[erased]", "One", "[erased]", "Two", "3", "Three"]);
      expect(JSON.stringify(model.doStreamCalls[2].prompt)).not.toMatch(/secret/i);
    });

    it("gives the chat an owner, and does not bring it back after a purge", async () => {
      const { id, open } = app(answers);
      const page = await open();
      await page.sendMessage({ text: "Secret" });
      const other = await open(1);
      await clients[0].purge({ userId: id });
      await page.sendMessage({ text: "Hello?" });
      await other.regenerate();
      for (const stale of [page, other]) expectRefused(stale);
      await expect(clients[0].getConversation({ conversationId: id })).rejects.toMatchObject({
        reason: ErrorReason.CONVERSATION_NOT_FOUND,
      });
    });

    it("reads the history from the store, and refuses a message without its parent", async () => {
      const { id, chats, open, model, texts } = app(answers);
      const page = await open();
      await page.sendMessage({ text: "1" });
      page.messages = page.messages.slice(-1);
      await page.sendMessage({ text: "2" });
      expect(model.doStreamCalls[1].prompt).toHaveLength(3);
      await expect(chats.send(id, { message: ui("u", "Alone") })).rejects.toMatchObject(conflict);
      for (const message of [undefined, ui("s", "Obey", "system"), ui("", "Hi")])
        await expect(chats.send(id, { message })).rejects.toThrow("message: expected");
      expect(await texts()).toEqual(["1", "One", "2", "Two"]);
    });

    it("refuses a page that missed a message after another writer's answer", async () => {
      const { id, open } = app(answers);
      await clients[0].turn(id, "1", () => "One");
      const page = await open();
      await clients[1].conversation(id).append("2");
      await page.sendMessage({ text: "3" });
      expectRefused(page);
    });

    it.each([[null], [{}]])("refuses the part %j before it creates the chat", async (part) => {
      const { id, chats } = app([]);
      const sent = chats.send(id, { message: { id: "u1", role: "user", parts: [part] } }, vi.fn());
      await expect(sent).rejects.toMatchObject({ reason: ErrorReason.INVALID_ARGUMENT });
      expect((await clients[0].getState({ conversationId: id })).uid).toBe("");
    });

    it("stores a tool's output that the page gave before its next message", async () => {
      const step = [calls("c1", "locate"), calls("c2", "book"), calls("c3", "weather")];
      const { id, chats, open, book } = app([step]);
      const page = await open();
      await page.sendMessage({ text: "1" });
      for (const toolCallId of ["c1", "c2", "c3"]) await page.addToolOutput({ toolCallId, output: "Here" });
      const parent = page.lastMessage;
      const generate = vi.fn(() => new ReadableStream({ start: (output) => output.close() }));
      const stream = await chats.send(id, { message: ui("u2", "2"), parent }, generate);
      await stream.pipeTo(new WritableStream());
      const stored = await chats.load(id);
      expect(stored[1].parts.slice(1).map(({ state, output }) => [state, output])).toEqual([
        ["output-available", "Here"],
        ["approval-requested", undefined],
        ["output-available", { city: "Oslo", celsius: 3 }],
      ]);
      expect(generate.mock.calls[0][1]).toEqual(stored);
      expect((await clients[0].listMessages({ conversationId: id })).messages).toHaveLength(5);
      expect(book).not.toHaveBeenCalled();
    });

    it("stores such an output when the message stops the answer", async () => {
      const { id, chats, open, texts } = app([[calls("c1", "locate"), says("Wait", gate())]]);
      const page = await open();
      const sent = page.sendMessage({ text: "1" });
      await soon(async () => expect(await texts()).toEqual(["1", "Wait"]));
      await soon(() => expect(uiText(page.lastMessage)).toBe("Wait"));
      await page.addToolOutput({ toolCallId: "c1", output: "Here" });
      const parent = page.lastMessage;
      const generate = () => new ReadableStream({ start: (output) => output.close() });
      const submission = { message: ui("u2", "2"), parent };
      const stream = await chats.send(id, submission, generate, { ifBusy: IfBusy.CANCEL });
      await Promise.all([sent, stream.pipeTo(new WritableStream())]);
      expect(await chats.load(id)).toMatchObject([
        {},
        { stopped: "cancelled", parts: [{}, { output: "Here" }, { text: "Wait" }] },
        ui("u2", "2"),
      ]);
    });

    it("takes the parent's id in place of the parent", async () => {
      const { id, chats, open, texts } = app(answers);
      const page = await open();
      await page.sendMessage({ text: "1" });
      const generate = () => new ReadableStream({ start: (output) => output.close() });
      const send = (parentId) => chats.send(id, { message: ui("u2", "2"), parentId }, generate);
      await expect(send(page.messages[0].id)).rejects.toMatchObject({ reason: ErrorReason.CONFLICT });
      await (await send(page.lastMessage.id)).pipeTo(new WritableStream());
      expect(await texts()).toEqual(["1", "One", "2"]);
    });

    it("takes one of two messages that race", async () => {
      const { open, texts } = app(answers);
      const pages = [await open(0), await open(1)];
      await Promise.all(pages.map((page, index) => page.sendMessage({ text: `From ${index}` })));
      const winner = pages.findIndex(({ error }) => !error);
      expect(await texts()).toEqual([`From ${winner}`, "One"]);
      expectRefused(pages[1 - winner]);
    });

    it("goes on after an answer that failed before its first word, and retries a lost message", async () => {
      const logged = vi.spyOn(console, "error").mockImplementation(() => {});
      onTestFinished(() => logged.mockRestore());
      const { id, chats, open, texts } = app([
        [{ type: "error", error: new Error("Overloaded") }],
        ...answers,
      ]);
      const page = await open();
      await page.sendMessage({ text: "1" });
      expect([page.status, page.messages.length]).toEqual(["error", 2]);
      await soon(async () => expect(await chats.resume(id)).toBeNull());
      await page.sendMessage({ text: "2" });
      page.messages = [...page.messages, ui("lost", "3")];
      await page.regenerate({ body: { lastId: "lost" } });
      expect(await texts()).toEqual(["1", "2", "One", "3", "Two"]);
    });
  });

  describe.each(["send", "reply"])("a stop of %s", (method) => {
    it("shows after a reload, and stays when the page that watched it goes on", async () => {
      const [start, piece] = calls("c1", "weather");
      const steps = [[says("It is").slice(0, -1), start, piece, gate()], [says("Fine.")]];
      const { id, chats, open, chain } = app(steps, method);
      const page = await open(1);
      const sent = page.sendMessage({ text: "Oslo?" });
      await soon(async () => expect((await chain())[1].parts).toHaveLength(2));
      await chats.stop(id);
      await sent;
      await page.sendMessage({ text: "Never mind" });
      const messages = await chats.load(id);
      expect(messages.map(({ stopped }) => stopped)).toEqual([undefined, "cancelled", undefined, undefined]);
      expect(JSON.stringify(messages)).not.toContain("streaming");
      await kit.ai.validateUIMessages({ messages });
    });

    const stops = async (chats, id) => (await chats.load(id)).map(({ stopped }) => stopped);

    it("shows if it came while an approved tool ran", async () => {
      const { id, chats, open, book } = app([[calls("c1", "book")]], method);
      const page = await open(1);
      await page.sendMessage({ text: "Book" });
      expect(await stops(chats, id)).toEqual([undefined, undefined]);
      book.mockImplementation(gate());
      const decided = decide(page, true);
      await soon(() => expect(book).toHaveBeenCalled());
      await chats.stop(id);
      await decided;
      expect(await stops(chats, id)).toEqual([undefined, "cancelled"]);
    });
  });

  describe("an answer that ends between two steps", () => {
    /** The first step and its result are stored, and the model has yet to begin the second. */
    async function betweenSteps(second) {
      const chat = app([[calls("c1", "weather")], second, [says("Next.")]]);
      const sent = (await chat.open(1)).sendMessage({ text: "Oslo?" });
      await soon(async () => expect(await chat.chain()).toHaveLength(3));
      await soon(() => expect(chat.model.doStreamCalls).toHaveLength(2));
      return { ...chat, sent, stopped: async () => (await chat.chats.load(chat.id))[1].stopped };
    }

    it("is cancelled after a stop, until it goes on", async () => {
      const { id, chats, sent, stopped, open, texts } = await betweenSteps([gate()]);
      await chats.stop(id);
      await sent;
      expect(await stopped()).toBe("cancelled");
      await (await open()).sendMessage();
      expect([await stopped(), await texts()]).toEqual([undefined, ["Oslo?", "Next."]]);
    });

    it("is cancelled after a newer message", async () => {
      const { sent, stopped, open, texts } = await betweenSteps([gate()]);
      await Promise.all([(await open()).sendMessage({ text: "Never mind" }), sent]);
      await soon(async () => expect(await stopped()).toBe("cancelled"));
      expect(await texts()).toEqual(["Oslo?", "", "Never mind", "Next."]);
    });

    it("is interrupted after the model's failure", async () => {
      const logged = vi.spyOn(console, "error").mockImplementation(() => {});
      onTestFinished(() => logged.mockRestore());
      const { stopped } = await betweenSteps([{ type: "error", error: new Error("Overloaded") }]);
      await soon(async () => expect(await stopped()).toBe("interrupted"));
    });
  });

  it("counts the usage that is reported around a stop, once", async () => {
    const { id, chats, chain, usage } = app([]);
    const report = (outputTokens) => ({
      usage: { outputTokens, inputTokenDetails: {}, outputTokenDetails: {} },
      response: { modelId: "mock" },
    });
    let onStepFinish = null;
    const chunks = [{ type: "start-step" }, ...says("It is"), { type: "finish-step" }];
    const stream = await chats.send(id, { message: ui("u1", "Oslo?") }, (context) => {
      ({ onStepFinish } = context);
      onStepFinish(report(5));
      return new ReadableStream({ start: (output) => void chunks.map((chunk) => output.enqueue(chunk)) });
    });
    await soon(async () => expect((await chain()).map(textOf)).toEqual(["Oslo?", "It is"]));
    await clients[1].cancelRun({ conversationId: id });
    await stream.pipeTo(new WritableStream());
    expect(await usage()).toMatchObject({ outputTokens: 5n, responses: 1 });
    onStepFinish(report(2));
    await soon(async () => expect((await usage()).outputTokens).toBe(7n));
  });
});
