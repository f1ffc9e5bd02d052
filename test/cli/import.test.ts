import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { withPlainFormat } from "../../src/cli/files/detect.js";
import { readRecords } from "../../src/cli/files/records.js";
import { fileFormats } from "../../src/cli/options.js";
import { ConversationStatus, MessageStatus, textOf, userMessage } from "../../src/client/node.js";
import { formatsByName } from "../../src/formats/index.js";
import {
  agentSample,
  chat,
  chatSample,
  fileOf,
  jsonLines,
  linesOf,
  setUp,
  valuesIn,
  valuesOf,
  withValueAt,
} from "./support.js";

const it = setUp();
const importing = (input: string | Buffer, ...args: string[]) => it.cli(["import", "-", ...args], { input });
const exported = async (format = "openai-chat", ...ids: string[]) =>
  valuesOf((await it.cli(["export", ...ids, "--format", format])).stdout);

describe("ids", () => {
  test("a line's own id and user are used and come back, and a derived id does not appear", async () => {
    const lines = [
      chat("a", { id: "one", user_id: "u", title: "A" }),
      chat("b", { id: 7, user_id: null }),
      chat("c"),
    ];
    const { code, stdout, stderr } = await importing(jsonLines(...lines));
    expect([code, stderr]).toEqual([0, "Imported 3 conversations (openai-chat).\n"]);
    expect(linesOf(stdout)).toEqual(["one", "7", expect.stringMatching(/^[0-9a-f]{20}$/)]);
    const { conversation } = await it.server.client.getConversation({ conversationId: "one" });
    expect(conversation).toMatchObject({ userId: "u", title: "A" });
    expect(await exported()).toEqual(lines);
    expect(await exported("gemini", "one")).toMatchObject([{ id: "one", user_id: "u" }]);
  });

  test("a branch is exported under its own id", async () => {
    await importing(jsonLines(chat("a", { id: "one" })));
    await it.server.client.branch({ conversationId: "one", newConversationId: "two" });
    expect(await exported("openai-chat", "two", "one")).toEqual([
      chat("a", { id: "two" }),
      chat("a", { id: "one" }),
    ]);
  });

  test("equal lines are separate conversations, and a second run adds nothing", async () => {
    const input = jsonLines(chat("a"), chat("b"), chat("a"));
    const first = await importing(input);
    const [a, b] = linesOf(first.stdout);
    expect(linesOf(first.stdout)).toEqual([a, b, `${a}-2`]);
    await it.server.client.append({ conversationId: a, messages: [userMessage("later")] });
    const before = await exported("turnstore");
    expect(await importing(input)).toEqual({
      code: 0,
      stdout: first.stdout,
      stderr: "Imported 0 conversations; 3 there already.\n",
    });
    expect(await exported("turnstore")).toEqual(before);
  });

  test("an id in use with other content is refused, and the first line wins", async () => {
    const { code, stdout, stderr } = await importing(
      jsonLines(chat("a", { id: "x" }), chat("b", { id: "x" })),
    );
    expect([code, stdout]).toEqual([1, "x\n"]);
    expect(stderr).toContain('stdin:2: the id "x" is in use with other content');
    expect(await exported()).toEqual([chat("a", { id: "x" })]);
  });

  test("a file is still a repeat after a move to another store, which keeps no request ids", async () => {
    const image = { type: "image", source: { media_type: "image/png", data: btoa("x".repeat(100_000)) } };
    const said = (uuid: string, content: unknown[]) => ({
      uuid,
      sender: "human",
      content,
      parent_message_uuid: "",
      created_at: "2025-01-01T00:00:00.123456Z",
    });
    const exportOf = (...more: unknown[]) => ({ uuid: "app", chat_messages: [said("1", [image]), ...more] });
    const agent = (id: string, thinking: string, is_error?: true) => ({
      id,
      score: 1,
      messages: [
        {
          role: "assistant",
          content: [
            { type: "thinking", thinking, signature: "s" },
            { type: "tool_use", id: "t", name: "f", input: {} },
          ],
        },
        { role: "user", content: [{ type: "tool_result", tool_use_id: "t", content: "no", is_error }] },
      ],
    });
    const row = { id: "row", instruction: "Add", output: "3", score: 1 };
    const input = jsonLines(
      exportOf(said("2", ["b"])),
      row,
      chat("a", { user_id: "other" }),
      chat("a", { id: "plain" }),
      agent("thought", "why", true),
      agent("result", "why", true),
    );
    await importing(input, "--user", "ada");
    const { stdout: file } = await it.cli(["export"]);
    await it.server.reset();
    await importing(file);

    expect((await importing(input, "--user", "ada")).stderr).toBe(
      "Imported 0 conversations; 6 there already.\n",
    );
    const changed = jsonLines(
      exportOf(),
      exportOf(said("2", ["c"])),
      { ...row, score: 2 },
      { ...row, output: "" },
      chat("", { id: "plain" }),
      agent("thought", "", true),
      agent("result", "why"),
    );
    expect((await importing(changed, "--user", "ada")).stderr).toContain("0 conversations; 7 failed");
  });

  test("ids are printed, and conversations exported, in file order", async () => {
    const lines = Array.from({ length: 120 }, (_, n) =>
      chat("x".repeat(n % 7 ? 1 : 100_000), { id: `c${(n * 37) % 120}` }),
    );
    expect(linesOf((await importing(jsonLines(...lines))).stdout)).toEqual(lines.map(({ id }) => id));
    expect(await exported()).toEqual(lines);
  });
});

describe("--user", () => {
  const owners = async () =>
    (await exported("turnstore")).map((line) => (line.conversation ?? line.session).userId);

  test("owns all that is imported, whoever the file names", async () => {
    const session = { turnstore: 1, session: { id: "s", userId: "other" } };
    const input = jsonLines(session, chat("a"), chat("b", { user_id: "other" }), { instruction: "c" });
    expect((await importing(input, "--user", "ada")).code).toBe(0);
    expect(await owners()).toEqual(["ada", "ada", "ada", "ada"]);
    expect((await importing(input, "--user", "ada")).stderr).toContain("3 there already");
  });

  test("another user's import of the same file is no repeat", async () => {
    const input = jsonLines(chat("a"), chat("b", { id: "b" }));
    await importing(input, "--user", "ada");
    const { code, stderr } = await importing(input, "--user", "bob");
    expect([code, await owners()]).toEqual([1, ["ada", "ada", "bob"]]);
    expect(stderr).toContain('stdin:2: the id "b" is in use with another owner');
  });
});

describe("files as people save them", () => {
  const values = valuesIn(chatSample).map(({ id: _, ...rest }) => rest);
  const clean = jsonLines(...values);
  const reversed = (_, value) =>
    value?.constructor === Object ? Object.fromEntries(Object.entries(value).reverse()) : value;

  test.each(
    Object.entries({
      "a byte-order mark": `\ufeff${clean}`,
      "UTF-16": Buffer.from(`\ufeff${clean}`, "utf16le"),
      "big-endian UTF-16": Buffer.from(`\ufeff${clean}`, "utf16le").swap16(),
      CRLF: clean.replaceAll("\n", "\r\n"),
      "blank lines": `\n${clean.replaceAll("\n", "\n  \n")}`,
      "comments and a Markdown fence": `# chats\n\`\`\`json\n// ${clean.split("\n")[0]}\n${clean}\`\`\``,
      "no final newline": clean.trimEnd(),
      "an array": JSON.stringify(values),
      "a pretty-printed array": JSON.stringify(values, null, 2),
      "pretty-printed objects": values.map((value) => JSON.stringify(value, null, 2)).join("\n"),
      "roles in capitals": clean.replace(/(?<="role":")\w+/g, (role) => role.toUpperCase()),
      "keys in another order": values.map((value) => JSON.stringify(value, reversed)).join("\n"),
      "escaped characters": clean.replaceAll("°", "\\u00b0"),
      gzip: gzipSync(clean),
    }),
  )("%s: the same ids and content as the clean file", async (_, content) => {
    const saved = await it.cli(["import", it.file("saved", content)]);
    expect(await exported()).toEqual(values);
    expect(await importing(clean)).toMatchObject({
      stdout: saved.stdout,
      stderr: expect.stringContaining("3 there already"),
    });
    expect(saved.code).toBe(0);
  });

  test("one pretty-printed object, or a bare list of messages, is one conversation", async () => {
    await importing(JSON.stringify(values[0], null, 4));
    await importing(JSON.stringify(values[1].messages, null, 4));
    expect(await exported()).toEqual([values[0], { messages: values[1].messages }]);
  });

  test("plain lines are read in the format that the file's other lines show", async () => {
    const thinking = { role: "assistant", content: [{ type: "thinking", thinking: "Hm.", signature: "s" }] };
    const lines = [chat("a", { max_tokens: 5 }), { messages: [...chat("b").messages, thinking] }];
    expect((await importing(jsonLines(...lines))).stderr).toContain("(anthropic)");
    expect(await exported("anthropic")).toEqual(lines);
  });

  const marked = {
    role: "user",
    content: [{ type: "text", text: "a", cache_control: { type: "ephemeral" } }],
  };

  test.each([
    ["openai-chat", { messages: [marked], tools: [{ type: "function", function: { name: "f" } }] }],
    ["openai-chat", { messages: [{ ...marked, role: "system" }, marked] }],
    ["openai-chat", { messages: [marked], model: "anthropic/claude-x" }],
    ["anthropic", { messages: [marked], model: "claude-x" }],
  ])("cache marks are read as %s in %j", async (format, line) => {
    expect((await importing(jsonLines(line))).stderr).toContain(`(${format})`);
    expect(await exported(format)).toEqual([line]);
  });

  test("big numbers, NUL and __proto__ come back as they were", async () => {
    const line =
      '{"messages":[{"role":"user","content":"a\\u0000b"}],"id":9007199254740993,"__proto__":{"n":1.50}}\n';
    expect((await importing(line)).stdout).toBe("9007199254740993\n");
    expect((await it.cli(["export", "--format", "openai-chat"])).stdout).toBe(line);
  });

  test("a conversation longer than a request or a page comes back whole", async () => {
    const messages = Array.from({ length: 10_050 }, (_, n) => ({
      role: "user",
      content: `${n}`.padEnd(350),
    }));
    expect((await importing(jsonLines({ messages }))).code).toBe(0);
    expect(await exported()).toEqual([{ messages }]);
  });
});

describe("bad input", () => {
  const orphan = { messages: [...chat("a").messages, { role: "tool", tool_call_id: "c9", content: "?" }] };

  test.each([
    ['{"messages":[{"role":"user","cont', "the JSON is cut off"],
    ['{"messages":[{"role":"wizard","content":"a"}]}', "messages[0].role: must be one of"],
    ["{'messages':[]}", "expected a key in double quotes"],
    ['{"prompt":"a"}', "its keys: prompt"],
    ['{"role":"user","content":"a"}', "this is one message, not a conversation"],
    ['{"messages":[{"role":"user","text":"a"}]}', "none of its messages has any content"],
    [
      '{"uuid":"c","chat_messages":[{"sender":"human","content":[{"type":"new"}]}]}',
      "none of its messages has any content",
    ],
    ['[{"type":"note","id":"1","body":"a"}]', "none of its messages has any content"],
    [
      '{"chat_messages":[{"sender":"human","created_at":"01/02/2025"}]}',
      "chat_messages[0].created_at: must be",
    ],
    [JSON.stringify(chat("a", { id: {} })), "id: must be a string or a number"],
    [JSON.stringify(chat("a", { id: "x".repeat(300) })), "256"],
    [JSON.stringify(orphan), "c9"],
    [Buffer.from(JSON.stringify(chat("café")), "latin1"), "is not valid UTF-8"],
    ['{"turnstore":2}', "version 2"],
    [
      '{"turnstore":1,"messages":[{"role":"ROLE_USER","parts":[{"txt":"a"}]}]}',
      'messages[0].parts[0]: "txt" is not a field of Part',
    ],
    ['{"turnstore":1,"conversation":{"createTime":"today"}}', "conversation.create_time: must be a time"],
    [
      '{"turnstore":1,"messages":[{"role":"ROLE_USER","parentId":"gone","parts":[{"text":"a"}]}]}',
      "messages[0].parent_id",
    ],
    ['{"turnstore":1,"session":{"id":"s","fieldsJson":"{"}}', "fields_json"],
    ['{"mapping":{"a":{"parent":"b"},"b":{"parent":"a"}}}', "do not lead to a root"],
  ])("%s is named by file, line and cause, and the rest go in", async (bad, cause) => {
    const pieces = [jsonLines(chat("before")), bad, "\n", jsonLines(chat("after"))];
    const file = it.file("bad.jsonl", Buffer.concat(pieces.map((piece) => Buffer.from(piece))));
    const { code, stderr } = await it.cli(["import", file]);
    const [named, summary] = linesOf(stderr);
    expect(named).toContain(`${file}:2: `);
    expect(named).toContain(cause);
    expect([code, summary]).toEqual([1, "turnstore: imported 2 conversations (openai-chat); 1 failed"]);
    expect(await exported()).toEqual([chat("before"), chat("after")]);
  });

  test("a cut-off last line is named, and the rest go in", async () => {
    const { code, stdout, stderr } = await importing(readFileSync(chatSample).subarray(0, -40));
    expect([code, stdout]).toEqual([1, "weekend\norder-1042\n"]);
    expect(stderr).toContain("stdin:3: the JSON is cut off");
  });

  test("--repair drops an orphaned result, with a note", async () => {
    expect((await importing(jsonLines(orphan))).stderr).toContain("--repair");
    const { code, stderr } = await importing(jsonLines(orphan, ...valuesIn(chatSample)), "--repair");
    expect([code, linesOf(stderr).length]).toEqual([0, 2]);
    expect(stderr).toContain('stdin:1: note: dropped the result for "c9"');
    expect(await exported()).toEqual([chat("a"), ...valuesIn(chatSample)]);
  });

  test.each([
    ["", "holds no conversations"],
    ["PK\x03\x04", "zip archive cannot be read from a pipe"],
    [gzipSync(jsonLines(chat("a"))).subarray(0, 20), "unexpected end of file"],
  ])("a file that cannot be read says why: %j", async (content, cause) => {
    expect(await importing(content)).toMatchObject({
      code: 1,
      stdout: "",
      stderr: expect.stringContaining(cause),
    });
  });

  test("a file of which nothing can be read is refused by name, with each cause once", async () => {
    const file = it.file("log.jsonl", jsonLines(...Array.from({ length: 50 }, (_, n) => ({ level: n }))));
    const { code, stderr } = await it.cli(["import", file]);
    expect([code, ...linesOf(stderr).slice(0, -1)]).toEqual([
      1,
      expect.stringMatching(/log\.jsonl:1: .*its keys: level/),
      `${file}: none of its 50 entries could be read`,
    ]);
  });

  test("of the faults that open a file, a thousand are held and the others counted", async () => {
    const input = jsonLines(...Array(1500).fill({ level: 1 }), chat("a", { id: "a" }));
    const { code, stdout, stderr } = await importing(input);
    expect([code, stdout, linesOf(stderr).length]).toEqual([1, "a\n", 1002]);
    expect(stderr).toContain("stdin: none of the 1,500 entries before stdin:1501 could be read");
  });

  test("broken lines do not pile up while the format is undecided", async () => {
    let read = 0;
    async function* entries() {
      yield { line: 1, text: JSON.stringify(chat("a")) };
      for (read = 1; read < 5000; read++) yield { line: read + 1, problem: "broken" };
    }
    await withPlainFormat(entries(), undefined).next();
    expect(read).toBeLessThanOrEqual(1000);
  });

  test.each([
    [chat("a", { id: "a" }), "alpaca", "this is not in the alpaca format"],
    [{ instruction: "a" }, "codex", "this is in the alpaca format, not codex"],
  ])("%j is refused with --format %s", async (line, format, cause) => {
    expect(await importing(jsonLines(line), "--format", format)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(cause),
    });
  });

  test("a misspelt file name imports nothing", async () => {
    expect(await it.cli(["import", chatSample, "missing.jsonl"])).toEqual({
      code: 1,
      stdout: "",
      stderr: "turnstore: missing.jsonl: no such file or directory\n",
    });
  });

  test("a value of any wrong type, anywhere, is read or refused in words of ours", async () => {
    const originals = [...valuesIn(chatSample), ...valuesIn(agentSample), chatGpt];
    const wrong = fc.oneof(
      fc.constantFrom(null, [], {}, "", -1, 1e300, [null], "__proto__"),
      fc.jsonValue({ maxDepth: 2 }),
    );
    const outcomes = new Set();
    await fc.assert(
      fc.asyncProperty(fc.constantFrom(...originals), fc.nat(), wrong, async (original, pick, value) => {
        const text = withValueAt(original, pick, value);
        const records = [];
        for await (const record of readRecords(fileOf(text), {})) records.push(record);
        expect(records).toHaveLength(1);
        expect(records[0].problem ?? "").not.toMatch(
          /Cannot (read|convert|use)|is not (a function|iterable)|cannot be converted|cannot encode|provider\.json/,
        );
        outcomes.add("problem" in records[0]);
      }),
      { seed: 7420, numRuns: 600 },
    );
    expect(outcomes.size).toBe(2);
  });
});

const node = (parent, role, time, content, more = {}) => ({
  parent,
  message: { author: { role, name: role === "tool" ? "python" : null }, create_time: time, content, ...more },
});
const said = (...parts) => ({ content_type: "text", parts });
const chatGpt = {
  title: "Sums",
  conversation_id: "sums",
  create_time: 100.25,
  update_time: 200,
  is_archived: true,
  current_node: "answer",
  mapping: {
    retry: node("ask", "assistant", 150, said("Let me"), { status: "in_progress" }),
    ask: node("root", "user", 101.000001, said({ asset_pointer: "file-service://file-1" }, "Add these")),
    root: { message: null, parent: null },
    think: node("ask", "assistant", 102, {
      content_type: "thoughts",
      thoughts: [{ summary: "Adding", content: "Easy." }],
    }),
    code: node("think", "assistant", 103, { content_type: "code", text: "1+2" }, { recipient: "python" }),
    output: node("code", "tool", null, { content_type: "execution_output", text: "3" }),
    aside: node("output", "tool", 104, { content_type: "unheard_of", n: 1 }),
    answer: node("aside", "assistant", 105, said("3"), { metadata: { model_slug: "m" } }),
    edit: node("root", "user", 160, said("Never mind \ud83d")),
  },
};

test("ChatGPT's export keeps its forks, active leaf, title, times and tools", async () => {
  const { stdout, stderr } = await importing(JSON.stringify([chatGpt]));
  expect(stdout).toBe("sums\n");
  expect(stderr).toContain("stdin:1 (item 1): note: A lone surrogate");
  const { client } = it.server;
  expect((await client.getConversation({ conversationId: "sums" })).conversation).toMatchObject({
    title: "Sums",
    headId: "answer",
    chainLength: 5,
    status: ConversationStatus.ARCHIVED,
    createTime: { seconds: 100n, nanos: 250_000_000 },
    updateTime: { seconds: 200n },
  });
  const { messages } = await client.listMessages({ conversationId: "sums" });
  expect(
    messages.map(({ id, parentId, parts }) => [id, parentId, parts.map(({ kind }) => kind.case).join()]),
  ).toEqual([
    ["ask", "", "opaque,text"],
    ["think", "ask", "reasoning"],
    ["code", "think", "toolCall"],
    ["output", "code", "toolResult"],
    ["answer", "output", "text"],
    ["retry", "ask", "text"],
    ["edit", "", "text"],
  ]);
  expect(messages[0].createTime).toMatchObject({ seconds: 101n, nanos: 1000 });
  expect(messages[3].parts[0].kind.value.parts.map(({ kind }) => kind.case)).toEqual(["text", "opaque"]);
  expect([messages[4].model, messages[5].status, textOf(messages[6])]).toEqual([
    "m",
    MessageStatus.INTERRUPTED,
    "Never mind \ufffd",
  ]);
  expect((await importing(JSON.stringify([chatGpt], null, 1))).stderr).toContain("1 there already");
});

test("--format offers every format", () => {
  expect(fileFormats).toEqual(expect.arrayContaining(["turnstore", "openai-chat", "gemini", "ai-sdk-ui"]));
  expect(fileFormats).toHaveLength(1 + formatsByName.size);
});
