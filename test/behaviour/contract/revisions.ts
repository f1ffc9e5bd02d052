import { inspect } from "node:util";
import { expect } from "vitest";
import { EventKind, Format, FormatSchema, Role } from "../../../src/common/api.js";
import { allText } from "../../support/records.js";
import { collect, invalid, refused, sending } from "../calls.js";
import {
  assistant,
  call,
  callPart,
  change,
  delta,
  idsOf,
  live,
  part,
  result,
  resultPart,
  system,
  talk,
  textOf,
  user,
  words,
} from "../messages.js";
import { base64, download, fileOf, media, showing, upload } from "./attachments.js";

export const text = (value: string) => [part("text", value)];
export const edit = (chat, id: string, value: string, more = {}) =>
  chat.updateMessage({ message: { id, parts: text(value) }, ...more });
export const redact = (chat, messageId: string, value?: string, more = {}) =>
  chat.redactMessage({ messageId, parts: value ? text(value) : [], ...more });
const contextOf = async (chat, format = Format.OPENAI_CHAT) =>
  JSON.parse((await chat.getContext({ format })).json).messages;

const shown = (value) => inspect(value, { depth: null, maxArrayLength: null, maxStringLength: null });

async function everyReadOf(chat, messageIds: string[]) {
  const formats = FormatSchema.values.slice(1).map(({ number }) => number);
  return shown(
    await Promise.all([
      ...[chat.get(), chat.state(), chat.tree(), chat.events(), chat.listExchanges()],
      ...[chat.getChain({ includeSidechains: true }), collect(chat.exportConversation())],
      ...messageIds.map(chat.message),
      ...formats.flatMap((format) => [chat.getChain({ format }), chat.getContext({ format })]),
    ]),
  );
}

export function updates(it) {
  it("an update changes one message where it stands, in one version with an event", async ({ chat }) => {
    const described = { id: "a", model: "m", usage: { outputTokens: 3n }, metadataJson: "1" };
    await chat.add([user("u", { id: "u" }), assistant("old", described), user("v", { id: "v" })]);
    const [before, { cursor }] = [await chat.message("a"), await chat.getChain()];
    const response = await edit(chat, "a", "new");
    expect(response).toMatchObject({ version: 2n, headId: "v" });
    expect({ ...response.message, parts: before.parts }).toEqual(before);
    expect(await chat.texts()).toEqual(["u", "new", "v"]);
    expect((await chat.get()).usage.outputTokens).toBe(3n);
    const [event] = await chat.events({ cursor });
    expect(event).toMatchObject({ kind: EventKind.MESSAGE_UPDATED, messageId: "a", headId: "v" });
    expect(event.messages).toEqual([response.message]);

    const afresh = await chat.getChain({ cursor });
    expect([afresh.reset, afresh.messages.map(textOf)]).toEqual([true, ["u", "new", "v"]]);
    expect(await chat.getChain({ cursor: afresh.cursor })).toMatchObject({ reset: false, messages: [] });
  });

  it("the mask says what changes, and labels work on a closed conversation", async ({ chat }) => {
    await chat.add([user("u", { id: "u", metadataJson: "1", labels: { flag: "x" } })]);
    await chat.set({ status: 3 });
    const update = async (message, paths?) =>
      (await chat.updateMessage({ message: { id: "u", ...message }, updateMask: paths && { paths } }))
        .message;
    const labels = { rating: "up", "😀": "" };
    expect(await update({ labels })).toEqual({ ...(await chat.message("u")), labels, metadataJson: "1" });
    expect(await update({ labels: { a: "b" } }, ["metadata_json"])).toMatchObject({
      labels,
      metadataJson: "",
    });
    expect((await update({}, ["labels"])).labels).toEqual({});
    expect(await chat.texts()).toEqual(["u"]);

    await invalid(update({}), "update_mask");
    await invalid(update({ model: "m" }, ["model"]), "update_mask");
    await invalid(update({ metadataJson: "{" }), "message.metadata_json");
    await invalid(update({ labels: { "": "x" } }), "message.labels");
    await invalid(update({ parts: [callPart("c")] }), "message.parts[0]");
    await refused(update({ labels: { a: "x".repeat(1025) } }), "LIMIT_EXCEEDED", "message.labels");
    await refused(edit(chat, "nobody", "x"), "MESSAGE_NOT_FOUND", "message.id");
    await invalid(chat.updateMessage(), "message");
  });

  it("updates and redactions take request ids and preconditions, and wait for a live reply", async ({
    chat,
  }) => {
    await chat.add([...talk("u"), live("a")]);
    for (const [change, requestId] of [
      [edit, "edit"],
      [redact, "redact"],
    ]) {
      await refused(change(chat, "a", "x"), "MESSAGE_STREAMING");
      await refused(change(chat, "u", "x", { expectedVersion: 9n }), "CONFLICT", "expected_version");
      const first = await change(chat, "u", requestId, { requestId });
      expect(await change(chat, "u", requestId, { requestId })).toEqual(first);
      await refused(change(chat, "u", "other", { requestId }), "REQUEST_ID_REUSED");
    }
    expect((await chat.get()).version).toBe(3n);
  });

  it("a branch keeps what it had, and a later one has the change", async ({ chat, api }) => {
    await chat.add(talk("u", "a", "v"));
    const early = await chat.fork();
    await edit(chat, "a", "source's");
    const [late, short] = [await chat.fork(), await chat.fork({ fromMessageId: "u" })];
    await edit(chat, "a", "source's again");
    await edit(late, "u", "late's");
    const last = await late.fork();
    const all = () => Promise.all([early, late, short, last].map((each) => each.texts()));
    const expected = [["u", "a", "v"], ["late's", "source's", "v"], ["u"], ["late's", "source's", "v"]];
    expect(await chat.texts()).toEqual(["u", "source's again", "v"]);
    expect(await all()).toEqual(expected);
    await chat.deleteConversation();
    await api.sweep({});
    expect(await all()).toEqual(expected);
  });

  it("tool pairs hold, also when a call moves within its message", async ({ chat }) => {
    const calls = [callPart("c1"), callPart("c2")];
    await chat.add([user("u"), { id: "a", role: Role.ASSISTANT, parts: calls }, result("c1", { id: "r" })]);
    const update = (id, parts) => chat.updateMessage({ message: { id, parts } });
    for (const parts of [text("none"), calls.toReversed(), [...calls, callPart("c3")]])
      await refused(update("a", parts), "ORPHAN_TOOL_RESULT", "message.parts");
    await refused(update("r", [resultPart("c2")]), "ORPHAN_TOOL_RESULT", "message.parts");

    await update("a", [...text("Let me look."), callPart("c1", '{"a":1}'), callPart("c2")]);
    await update("r", [resultPart("c1", "better")]);
    expect(await chat.openCalls()).toEqual(["a:c2"]);
    await refused(chat.add([result("c1")]), "ORPHAN_TOOL_RESULT");
    await chat.add([result("c2")]);
    expect(await chat.openCalls()).toEqual([]);
  });

  it("a signature over changed content is dropped, and the others stay", async ({ chat }) => {
    const signed = (value, signature) =>
      part("reasoning", { text: value }, { signature, signatureFormat: Format.ANTHROPIC });
    await chat.add([{ id: "a", role: Role.ASSISTANT, parts: [signed("one", "s1"), signed("two", "s2")] }]);
    const parts = [signed("two", "s2"), signed("changed", "s1")];
    const { message } = await chat.updateMessage({ message: { id: "a", parts } });
    expect(message.parts.map(({ signature }) => signature)).toEqual(["s2", ""]);
  });

  it("new provider fields may repeat a file of the message's parts", async ({ chat, id }) => {
    const file = fileOf(id);
    await chat.add([showing(file, { id: "u" })]);
    const providerFields = { format: Format.OPENAI_CHAT, json: `{"image":"${base64(file)}"}` };
    const updateMask = { paths: ["provider_fields"] };
    await chat.updateMessage({ message: { id: "u", providerFields }, updateMask });
    expect((await chat.message("u")).providerFields.json === providerFields.json).toBe(true);
  });

  it("skip_existing passes over the messages whose ids are stored", async ({ chat }) => {
    await chat.add(talk("u", "a"));
    const again = [
      user("other", { id: "u" }),
      user("v"),
      assistant("a", { id: "a" }),
      assistant("b", { id: "b" }),
    ];
    const { messageIds } = await chat.add(again, { skipExisting: true });
    expect(messageIds).toEqual(["u", expect.stringMatching(/^m/), "a", "b"]);
    expect(await chat.texts()).toEqual(["u", "a", "v", "b"]);
    const orphan = chat.add([...talk("u"), result("c")], { skipExisting: true });
    await refused(orphan, "ORPHAN_TOOL_RESULT", "messages[1]");
    await chat.startRun();
    expect((await chat.add(talk("u", "a"), { skipExisting: true })).headId).toBe("b");
  });

  it("tags are added and removed, and listings filter by tags and by source", async ({ chat, api, id }) => {
    const providerFields = [{ format: Format.OPENAI_CHAT, json: '{"tools":[]}' }];
    await chat.create({ userId: id, tags: ["a", "b"], providerFields });
    const branch = await chat.fork();
    await branch.fork();
    await Promise.all(["c", "d", "b"].map((tag) => chat.updateConversation({ addTags: [tag] })));
    const { conversation } = await chat.updateConversation({ removeTags: ["a", "absent"] });
    expect(conversation.tags.toSorted()).toEqual(["b", "c", "d"]);
    await invalid(chat.updateConversation({ addTags: ["x"], removeTags: ["x"] }), "remove_tags");
    const many = Array.from({ length: 62 }, (_, at) => `t${at}`);
    await refused(chat.updateConversation({ addTags: many }), "LIMIT_EXCEEDED", "add_tags");

    const list = async (request) => (await api.listConversations({ userId: id, ...request })).conversations;
    expect(await list({ tags: ["b", "c"] })).toEqual([conversation]);
    expect(await list({ tags: ["c"], tag: "a" })).toEqual([]);
    expect(await list({ tags: ["c"], light: true })).toEqual([{ ...conversation, providerFields: [] }]);
    expect(idsOf(await list({ branchedFrom: id }))).toEqual([branch.id]);
  });
}

export function redactions(it) {
  it("a redaction reaches the source, siblings and their branches, each with an event", async ({ chat }) => {
    await chat.add(talk("u", "secret", "v"));
    const [left, right, short] = [
      await chat.fork(),
      await chat.fork(),
      await chat.fork({ fromMessageId: "u" }),
    ];
    await edit(right, "secret", "secret, revised");
    const grandchild = await right.fork();
    await short.add([assistant("its own", { id: "secret" })]);
    await chat.set({ status: 2 });

    const { message } = await redact(left, "secret", "[removed]");
    expect(message).toMatchObject({ id: "secret", redacted: true, redactTime: expect.anything() });
    for (const each of [chat, left, right, grandchild, await grandchild.fork()])
      expect((await each.chain())[1]).toEqual(message);
    for (const each of [chat, left, right, grandchild]) {
      const events = (await each.events()).filter(({ kind }) => kind === EventKind.MESSAGE_REDACTED);
      expect(events).toMatchObject([{ messageId: "secret", version: (await each.get()).version }]);
    }
    expect([await short.texts(), (await short.get()).version]).toEqual([["u", "its own"], 2n]);

    await redact(chat, "secret");
    expect(await grandchild.texts()).toEqual(["u", "", "v"]);
  });

  it("a deleted call or result keeps its pair", async ({ chat }) => {
    const asked = {
      id: "c",
      role: Role.ASSISTANT,
      parts: [...text("secret"), callPart("c1", '{"secret":1}')],
    };
    await chat.add([user("u"), asked, result("c1", { id: "r" }), call("c2", { id: "open" })]);
    await refused(
      chat.redactMessage({ messageId: "c", parts: [callPart("new")] }),
      "ORPHAN_TOOL_RESULT",
      "parts",
    );
    for (const id of ["c", "r"]) await redact(chat, id);
    await redact(chat, "open", "[removed]");
    expect(await chat.openCalls()).toEqual(["open:c2"]);
    await chat.add([result("c2")]);
    expect(await contextOf(chat)).toMatchObject([
      { content: "u" },
      { tool_calls: [{ id: "c1", function: { arguments: "{}" } }] },
      { tool_call_id: "c1", content: "" },
      { content: "[removed]", tool_calls: [{ id: "c2" }] },
      { tool_call_id: "c2", content: "done" },
    ]);
  });

  it("a call that is an opaque block keeps its pair too, so the history can be copied", async (world) => {
    const { api, open, named } = world;
    const search = { type: "tool_search_call", call_id: "c", execution: "client" };
    const nameless = { id: "c", type: "function", function: { name: "" } };
    const cases = [
      [Format.OPENAI_RESPONSES, { ...search, arguments: { name: "secret" } }, { ...search, arguments: {} }],
      [
        Format.OPENAI_CHAT,
        { role: "assistant", tool_calls: [{ ...nameless, function: { name: "", arguments: "secret" } }] },
        { role: "assistant", tool_calls: [nameless] },
      ],
    ];
    for (const [format, asked, emptied] of cases) {
      const chat = open(named(`format-${format}`));
      const [id] = (await chat.append({ provider: { format, json: JSON.stringify([asked]) } })).messageIds;
      await chat.add([result("c")]);
      await redact(chat, id);
      const [{ conversation, messages }] = await collect(chat.exportConversation());
      const copy = { ...conversation, id: `${chat.id}-copy` };
      await api.importConversation(sending([{ conversation: copy, messages }]));
      expect((await chat.replaceMessages({ messages, erase: true })).kept).toBe(2);
      await refused(edit(chat, id, "none"), "ORPHAN_TOOL_RESULT", "message.parts");

      const { json } = await open(copy.id).getChain({ format });
      expect(Object.values(JSON.parse(json))[0][0]).toMatchObject(emptied);
      expect(json).not.toContain("secret");
    }
  });

  it("a summary goes if it may retell the message", async ({ chat }) => {
    await chat.add(talk("u", "a", "v", "b"));
    await chat.set({ summary: "of u and a", summaryThroughId: "a" });
    await redact(chat, "v");
    expect((await chat.get()).summary).toBe("of u and a");
    await redact(chat, "u");
    expect(await chat.get()).toMatchObject({ summary: "", summaryThroughId: "" });
    expect((await chat.events()).filter(({ conversation }) => conversation?.summary)).toEqual([]);
  });

  it("a deleted message is left out of contexts", async ({ chat }) => {
    await chat.add([system("s", { id: "s" }), ...talk("u", "a", "v", "b", "w")]);
    for (const id of ["s", "v", "b"]) await redact(chat, id);
    expect((await contextOf(chat)).map(({ content }) => content)).toEqual(["u", "a", "w"]);
  });

  it("thinking that was signed over a changed message is not sent again", async ({ chat }) => {
    const thought = (id) => {
      const signed = part("reasoning", { text: id }, { signature: id, signatureFormat: Format.ANTHROPIC });
      return [{ id, role: Role.ASSISTANT, parts: [signed, ...text(id)] }, user("more")];
    };
    const signaturesIn = async (each) =>
      (await contextOf(each, Format.ANTHROPIC)).flatMap(({ content }) => content[0].signature ?? []);
    await chat.add([...talk("u"), ...thought("a")]);
    await chat.updateMessage({ message: { id: "u", labels: { rating: "up" } } });
    expect(await signaturesIn(chat)).toEqual(["a"]);
    await redact(chat, "u", "[removed]");
    await chat.add(thought("b"));
    expect([await signaturesIn(chat), await signaturesIn(await chat.fork())]).toEqual([["b"], ["b"]]);
  });

  it("Redacted: no RPC of any replica shows the old text, and after a sweep no record holds it", async (world) => {
    const { chat, api, id, keyv } = world;
    const secret = `secret-of-${id}`;
    const fields = { format: Format.OPENAI_CHAT, json: JSON.stringify({ name: secret }) };
    const copies = { metadataJson: JSON.stringify(secret), providerFields: fields };
    const signed = part("text", secret, { signature: secret, providerFields: fields });
    const attachmentId = await upload(api, Buffer.from(secret), { filename: secret, userId: id });
    const parts = [signed, media("attachmentId", attachmentId)];
    const pasted = { id: "u", role: Role.USER, parts, labels: { note: secret }, ...copies };
    await chat.add([pasted, live("a")], { requestId: "first", create: { userId: id } });
    await chat.appendDelta({ messageId: "a", deltas: words(secret) });
    await chat.appendDelta({
      messageId: "a",
      index: 1,
      deltas: [delta("wholePart", callPart("c", secret), 1)],
      finish: copies,
    });
    const [{ messageId: output }] = await chat.apply(
      change("enqueueToolOutput", { callId: "c", output: { case: "text", value: secret } }),
    );
    for (const summary of [`${secret} 1`, `${secret} 2`])
      await chat.updateConversation({
        requestId: summary.at(-1),
        conversation: { summary, summaryThroughId: "a" },
      });

    // One branch holds on to the tree that an erase leaves. Others lose their source, or revise the text.
    const beforeErase = await chat.fork({ copyState: true });
    await chat.replaceMessages({ messages: await chat.chain(), erase: true });
    const deleted = await chat.fork();
    await edit(deleted, "u", `${secret} again`, { requestId: "edit" });
    const [orphan, sibling] = [await deleted.fork(), await deleted.fork()];
    await edit(sibling, "u", `${secret} once more`, { requestId: "edit" });
    await deleted.deleteConversation();

    const family = [chat, beforeErase, orphan, sibling];
    const replicas = [world, await world.replica()];
    const readAll = () =>
      Promise.all(
        replicas.flatMap(({ open }) => family.map((each) => everyReadOf(open(each.id), ["u", "a", output]))),
      );
    // On the replica that ends with this test, so that the other tests' server builds no index.
    const hits = async () => (await replicas[1].api.searchMessages({ query: secret, userId: id })).hits;
    for (const told of await readAll()) expect(told).toContain(secret);
    await expect.poll(hits, { timeout: 20_000 }).not.toEqual([]);
    expect(`${await download(api, attachmentId)}`).toBe(secret);
    for (const messageId of ["u", "a", output]) await redact(orphan, messageId);

    for (const told of await readAll()) expect(told).not.toContain(secret);
    expect(shown(await edit(sibling, "u", `${secret} once more`, { requestId: "edit" }))).not.toContain(
      secret,
    );
    expect(shown(await api.listConversations({ userId: id }))).not.toContain(secret);
    expect(await hits()).toEqual([]);
    await api.sweep({});
    await refused(download(api, attachmentId), "ATTACHMENT_NOT_FOUND");
    expect(await allText(keyv)).not.toContain(secret);
  });

  it("labels and redaction marks survive an export and an import", async ({ chat, api, open, named }) => {
    await chat.add([user("u", { id: "u", labels: { rating: "up" } }), assistant("a", { id: "a" })]);
    await chat.fork();
    await redact(chat, "a");
    const [{ conversation, messages }] = await collect(chat.exportConversation());
    await api.importConversation(
      sending([{ conversation: { ...conversation, id: named("copy") }, messages }]),
    );
    const copy = await open(named("copy")).chain();
    expect(copy).toEqual(await chat.chain());
    expect(copy).toMatchObject([{ labels: { rating: "up" } }, { redacted: true, parts: [] }]);
  });
}
