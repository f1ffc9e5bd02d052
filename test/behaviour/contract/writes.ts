import { expect } from "vitest";
import { Format, MessageStatus, NoteKind, Role } from "../../../src/common/api.js";
import { conversationAddress, sessionAddress, treeKeys } from "../../../src/storage/layout.js";
import { invalid, missing, refused } from "../calls.js";
import {
  assistant,
  call,
  callPart,
  change,
  idsOf,
  live,
  ms,
  part,
  range,
  result,
  resultPart,
  seconds,
  talk,
  user,
  words,
} from "../messages.js";
import { SECOND } from "../world.js";

const holding = (role, ...parts) => ({ role, parts });
const nested = (depth: number) => "[".repeat(depth) + "]".repeat(depth);

/** One message for each role, with every kind of part and every field that a caller sets. */
export const everyKind = [
  holding(Role.SYSTEM, part("text", "\ufeffBe brief.")),
  holding(
    Role.USER,
    part("text", ""),
    part("json", '{"2":1e400, "1":9007199254740993}'),
    part("media", { mediaType: "image/png", source: { case: "url", value: "https://example.com/a.png" } }),
    part("media", { filename: "a.pdf", source: { case: "fileId", value: "file-1" } }),
  ),
  {
    ...holding(
      Role.ASSISTANT,
      part(
        "reasoning",
        { text: "Hm", redacted: false },
        { signature: "a+/=", signatureFormat: Format.ANTHROPIC },
      ),
      part("opaque", { format: Format.ANTHROPIC, json: '{"type":"server_tool_use"}' }),
      { ...callPart("c1", '{"city": "Os'), providerFields: { format: Format.GEMINI, json: '{"k":1}' } },
    ),
    agentId: "planner",
    groupId: "g",
    model: "m",
    usage: { inputTokens: 2n ** 60n, timeToFirstToken: { nanos: 5000 } },
    finishReason: "tool_calls",
    metadataJson: nested(128),
    createTime: { seconds: 1n, nanos: 123_456_789 },
    providerFields: { format: Format.OPENAI_CHAT, json: '{"refusal":null}' },
  },
  holding(Role.TOOL, part("toolResult", { callId: "c1", isError: true, parts: [part("text", "a\u0000b")] })),
];

export function appending(it) {
  it("creates the conversation and answers with ids and a version", async ({ chat, clock }) => {
    const first = await chat.add([user("u"), call("c1"), result("c1")], { create: { userId: "ann" } });
    const messages = await chat.chain();
    expect(first).toMatchObject({ version: 1n, headId: messages[2].id, messageIds: idsOf(messages) });
    expect(messages.map(({ parentId }) => parentId)).toEqual(["", ...first.messageIds.slice(0, 2)]);
    expect(messages[0].seq < messages[1].seq && messages[1].seq < messages[2].seq).toBe(true);
    expect(messages[0].status).toBe(MessageStatus.COMPLETE);
    expect(ms(messages[0].createTime)).toBe(clock.now());
    expect(await chat.get()).toMatchObject({
      uid: first.uid,
      userId: "ann",
      chainLength: 3,
      headId: first.headId,
    });
    expect(await chat.message(first.messageIds[1])).toEqual(messages[1]);
    await refused(chat.message("none"), "MESSAGE_NOT_FOUND");
  });

  it("Exact: gives back every kind of part as it came", async ({ chat }) => {
    const data = Uint8Array.from(range(256));
    await chat.add([
      ...everyKind,
      holding(Role.USER, part("media", { source: { case: "data", value: data } })),
    ]);
    const messages = await chat.chain();
    expect([...messages.pop().parts[0].kind.value.source.value]).toEqual([...data]);
    expect(messages).toMatchObject(everyKind);
  });

  it("keeps the digits of a big integer in every format", async ({ chat }) => {
    await chat.add([
      user("u"),
      holding(Role.ASSISTANT, callPart("c", '{"id":9007199254740993}')),
      result("c"),
    ]);
    for (const format of range(6).map((index) => index + 1)) {
      expect((await chat.getChain({ format })).json).toContain("9007199254740993");
      expect((await chat.getContext({ format })).json).toContain("9007199254740993");
    }
  });

  it("stores a provider's lone surrogate as U+FFFD, with a note", async ({ chat }) => {
    const provider = { format: Format.OPENAI_CHAT, json: '[{"role":"user","content":"a\\ud83d"}]' };
    expect((await chat.append({ provider })).notes).toMatchObject([{ kind: NoteKind.TEXT_REPLACED }]);
    expect(await chat.texts()).toEqual(["a\ufffd"]);
  });

  it("orders by arrival, whatever times and seqs are given", async ({ chat }) => {
    const late = user("1", { createTime: seconds(9), seq: 50n, nextDeltaIndex: 3 });
    await chat.add([late, assistant("2", { createTime: seconds(1), seq: 2n })]);
    expect(await chat.tree()).toMatchObject([
      { createTime: seconds(9), nextDeltaIndex: 0 },
      { role: Role.ASSISTANT },
    ]);
    expect(await chat.texts()).toEqual(["1", "2"]);
  });

  it("refuses a used message id, the server's own too", async ({ chat }) => {
    const { messageIds } = await chat.add([user("u", { id: "u" }), assistant("a")]);
    await chat.add([user("side", { id: "side", sidechain: true })]);
    for (const id of [...messageIds, "side"])
      await refused(chat.add([user("fine"), user("x", { id })]), "MESSAGE_EXISTS", "messages[1].id");
    await refused(chat.add(talk("twice", "twice")), "MESSAGE_EXISTS");
    expect(await chat.texts()).toEqual(["u", "a"]);
  });

  it("names the field of a bad message, and stores nothing", async ({ chat }) => {
    const inResult = (inner) => holding(Role.TOOL, part("toolResult", { callId: "c", parts: [inner] }));
    const cases = [
      ["role", { parts: [part("text", "x")] }],
      ["parts[0]", holding(Role.USER, {})],
      ["parts[0]", holding(Role.USER, callPart("c"))],
      ["parts[0]", holding(Role.ASSISTANT, resultPart("c"))],
      ["parts[0].tool_call.id", call("")],
      ["parts[0].tool_call.name", holding(Role.ASSISTANT, part("toolCall", { id: "c" }))],
      ["parts[0].tool_result.call_id", result("")],
      ["parts[0].tool_result.parts[0]", inResult(callPart("d"))],
      ["parts[0].json", holding(Role.USER, part("json", "{"))],
      ["parts[0].media", holding(Role.USER, part("media", {}))],
      ["parts[0].opaque.json", holding(Role.USER, part("opaque", { json: "nope" }))],
      ["metadata_json", user("x", { metadataJson: "{'a':1}" })],
      ["provider_fields.json", user("x", { providerFields: { format: Format.GEMINI, json: "[" } })],
      ["usage.output_tokens", assistant("x", { usage: { outputTokens: -1n } })],
      ["usage.time_to_first_token", assistant("x", { usage: { timeToFirstToken: seconds(-1) } })],
      ["status", user("x", { status: MessageStatus.STREAMING })],
      ["new_root", user("x", { newRoot: true, parentId: "u" })],
      ["agent_id", user("x", { agentId: "\t" })],
    ];
    const write = ([field, bad]) => invalid(chat.add([call("c", { id: "u" }), bad]), `messages[1].${field}`);
    await Promise.all(cases.map(write));
    await invalid(chat.append());
    await invalid(chat.add([user("x")], { provider: { format: Format.OPENAI_CHAT, json: '"x"' } }));
    await refused(chat.add([user("x", { parentId: "none" })]), "MESSAGE_NOT_FOUND", "messages[0].parent_id");
    await refused(chat.add([user("x", { metadataJson: nested(129) })]), "LIMIT_EXCEEDED", "metadata_json");
    await missing(chat.get());
  });

  it("checks head, version and uid, and says what they are", async ({ chat }) => {
    const absent = { expectedHeadId: "", expectedVersion: 0n, expectedUid: "" };
    expect(await refused(chat.add(talk("u"), { expectedVersion: 1n }), "CONFLICT")).toMatchObject({
      version: 0n,
    });
    const { uid } = await chat.add(talk("u"), absent);
    const now = { headId: "u", version: 1n, uid };
    for (const [field, value] of Object.entries(absent))
      expect(await refused(chat.add([user("x")], { [field]: value }), "CONFLICT")).toMatchObject(now);
    const next = await chat.add([user("x")], { expectedHeadId: "u", expectedVersion: 1n, expectedUid: uid });
    expect(next.version).toBe(2n);
  });

  it("lets one of two writers with one expected head win, across replicas", async ({ chat, replica }) => {
    const there = (await replica()).open(chat.id);
    let { headId } = await chat.add([user("u")]);
    for (const other of [chat, there, there]) {
      const writes = [chat, other].map((each) => each.add([user("x")], { expectedHeadId: headId }));
      const outcomes = await Promise.allSettled(writes);
      const loser = outcomes.findIndex(({ status }) => status === "rejected");
      ({ headId } = await writes[1 - loser]);
      expect((await refused(writes[loser], "CONFLICT")).headId).toBe(headId);
    }
    expect(await chat.chain()).toHaveLength(4);
  });

  it("accepts twenty writers with no precondition, and a refusal fails only itself", async ({
    chat,
    replica,
  }) => {
    const writers = [chat, (await replica()).open(chat.id)];
    const write = async (index) => {
      const good = writers[index % 2].add([user(`${index}`), assistant(`${index}`)]);
      if (index % 5 === 0) await refused(chat.add([user("lost"), result("none")]), "ORPHAN_TOOL_RESULT");
      return { index, ...(await good) };
    };
    const answers = (await Promise.all(range(20).map(write))).sort((a, b) => Number(a.version - b.version));
    expect(answers.map(({ version }) => Number(version) - 1)).toEqual(range(20));
    expect(await chat.texts()).toEqual(answers.flatMap(({ index }) => [`${index}`, `${index}`]));
  });
}

export function retries(it) {
  it("Once: every kind of write takes preconditions, raises the version by one and can be repeated", async ({
    api,
    chat,
    replica,
  }) => {
    const there = (await replica()).open(chat.id);
    const create = () => api.createConversation({ conversation: { id: chat.id }, requestId: "create" });
    const created = await create();
    const done = [];
    const write = async (rpc, fields = {}) => {
      const expectedVersion = BigInt(done.length + 1);
      await refused(chat[rpc]({ ...fields, expectedUid: "other" }), "CONFLICT");
      const request = { ...fields, expectedVersion, requestId: `r${done.length}` };
      const answer = await chat[rpc](request);
      expect(answer.version ?? answer.conversation.version, rpc).toBe(expectedVersion + 1n);
      done.push({ rpc, request, answer });
      return answer;
    };
    await write("append", { messages: [user("u"), assistant("a", { usage: { inputTokens: 3n } })] });
    await write("updateConversation", { conversation: { title: "first" } });
    await write("updateState", { changes: [change("incrementSequence")] });
    await write("setHead");
    const runId = (await write("startRun")).run.id;
    await write("renewRun", { runId });
    await write("endRun", { runId });
    await write("append", { messages: [live("reply")] });
    await write("cancelRun");
    await write("replaceMessages", { messages: [user("new")], erase: true });
    await api.sweep({});
    const before = await chat.set({ title: "second" });
    for (const { rpc, request, answer } of done) expect(await there[rpc](request), rpc).toEqual(answer);
    expect(await create()).toEqual(created);
    expect(await chat.get()).toEqual(before);
  });

  it("stores an append that is sent many times at once only once", async ({ chat, replica }) => {
    const writers = [chat, (await replica()).open(chat.id)];
    for (const requestId of ["creates", "extends"]) {
      const answers = await Promise.all(
        range(6).map((n) => writers[n % 2].add([user(requestId)], { requestId })),
      );
      expect(answers).toEqual(range(6).map(() => answers[0]));
    }
    expect(await chat.texts()).toEqual(["creates", "extends"]);
  });

  it("gives back no summary that an erase has removed", async ({ chat }) => {
    await chat.add(talk("u"));
    await chat.set({ summary: "A secret", summaryThroughId: "u" });
    const rename = () => chat.updateConversation({ conversation: { title: "T" }, requestId: "r" });
    const first = await rename();
    expect(await rename()).toEqual(first);
    await chat.replaceMessages({ erase: true });
    expect((await rename()).conversation).toMatchObject({ version: 3n, summary: "" });
  });

  it("refuses a request id with other content, but not after a refusal", async ({ chat }) => {
    await chat.add([user("u")]);
    await refused(chat.add([result("none")], { requestId: "r" }), "ORPHAN_TOOL_RESULT");
    await chat.add([user("x")], { requestId: "r" });
    await refused(chat.add([user("y")], { requestId: "r" }), "REQUEST_ID_REUSED", "request_id");
    await refused(chat.setHead({ requestId: "r" }), "REQUEST_ID_REUSED");
    await chat.cancelRun({ requestId: "empty" });
    await refused(chat.setHead({ requestId: "empty" }), "REQUEST_ID_REUSED");
    expect(await chat.texts()).toEqual(["u", "x"]);
  });
}

export function damage(it) {
  const flip = async (keyv, key) => {
    const value = Uint8Array.from(await keyv.get(key));
    value[value.length - 1] ^= 1;
    await keyv.set(key, value);
  };
  const head = ({ id }) => conversationAddress("default", id).key;
  const first = ({ uid }) => treeKeys.message(uid, 1);

  it("a damaged session or member fails no listing, and can be deleted", async ({
    api,
    chat,
    keyv,
    id,
    named,
  }) => {
    const member = { userId: id, sessionId: id };
    await chat.create({ ...member, assistant: "well" });
    const hurt = await api.createConversation({
      conversation: { ...member, id: named("hurt"), assistant: "hurt" },
    });
    await flip(keyv, head(hurt.conversation));
    expect(idsOf((await api.getSession({ sessionId: id })).conversations)).toEqual([id]);
    await flip(keyv, sessionAddress("default", id).key);
    await refused(api.getSession({ sessionId: id }), "DATA_LOSS");
    expect(await api.listSessions({ userId: id })).toMatchObject({ sessions: [], damagedIds: [id] });
    expect(await api.deleteSession({ sessionId: id })).toMatchObject({
      deleted: true,
      deletedConversations: 2,
    });
    expect(await api.listConversations({ userId: id })).toMatchObject({ conversations: [], damagedIds: [] });
  });

  it("a live reply with a damaged chunk can be deleted after its run has lapsed", async ({
    chat,
    keyv,
    clock,
  }) => {
    const { uid } = await chat.add([live("a")], { lease: seconds(1) });
    await chat.appendDelta({ messageId: "a", deltas: words("x") });
    await flip(keyv, treeKeys.chunk(uid, 1, 0));
    clock.advance(SECOND);
    await refused(chat.chain(), "DATA_LOSS");
    await chat.sweep();
    expect((await chat.deleteConversation()).deleted).toBe(true);
  });

  const harms = {
    "a flipped bit in a head": (keyv, hurt) => flip(keyv, head(hurt)),
    "a flipped bit in a message": (keyv, hurt) => flip(keyv, first(hurt)),
    "another's head": async (keyv, hurt, well) => keyv.set(head(hurt), await keyv.get(head(well))),
    "another's message": async (keyv, hurt, well) => keyv.set(first(hurt), await keyv.get(first(well))),
    "a lost message": (keyv, hurt) => keyv.delete(first(hurt)),
  };
  for (const [name, harm] of Object.entries(harms)) {
    it(`${name} is DataLoss for that conversation alone, which can be deleted`, async (world) => {
      const { chat, keyv, id, named } = world;
      const well = world.open(named("well"));
      for (const each of [chat, well]) await each.add(talk("u", "a"), { create: { userId: id } });
      await harm(keyv, await chat.get(), await well.get());

      const { api, open } = await world.replica();
      await refused(open(id).chain(), "DATA_LOSS");
      expect(await open(well.id).ids()).toEqual(["u", "a"]);
      const { conversations, damagedIds } = await api.listConversations({ userId: id });
      expect([...idsOf(conversations), ...damagedIds]).toEqual([well.id, id]);
      expect((await open(id).deleteConversation()).deleted).toBe(true);
      await chat.add([user("again")]);
      expect(await chat.texts()).toEqual(["again"]);
      expect(await api.listConversations({ userId: id })).toMatchObject({
        conversations: [{}],
        damagedIds: [],
      });
    });
  }
}
