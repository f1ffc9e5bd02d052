import { buffer } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { ZipFile } from "yazl";
import { readRecords } from "../../../src/cli/files/records.js";
import { chat, fileOf, jsonLines, linesOf } from "../support.js";
import { png, setUpSources } from "./support.js";

const it = setUpSources();

const text = (...parts) => ({ content_type: "text", parts });
const image = (id) => ({ content_type: "image_asset_pointer", asset_pointer: id, width: 1 });
const said = (role, content, more = {}) => ({ author: { role }, content, ...more });
const tool = (name, content, more = {}) => ({ author: { role: "tool", name }, content, ...more });
/** Each message follows the one before, unless it names a `parent`. */
const conversation = (id, ...messages) => ({
  conversation_id: id,
  mapping: Object.fromEntries(
    messages.map(({ parent, ...message }, n) => [
      `n${n}`,
      { parent: parent ?? (n ? `n${n - 1}` : null), message },
    ]),
  ),
});

function zip(entries, options = {}) {
  const file = new ZipFile();
  for (const [name, content] of Object.entries(entries)) file.addBuffer(Buffer.from(content), name, options);
  file.end();
  return buffer(file.outputStream);
}

test("custom instructions and memories are instructions", async () => {
  const { chat, sent } = await it.imported(
    "chatgpt",
    conversation(
      "c",
      said("system", text(""), {
        metadata: { user_context_message_data: { about_model_message: "Old style." } },
      }),
      said("user", {
        content_type: "user_editable_context",
        user_profile: "A cook.",
        user_instructions: "Be brief.",
      }),
      said("user", text("Hi")),
      said("assistant", { content_type: "model_editable_context", model_set_context: "" }),
      said("assistant", text("")),
      said("assistant", text("Hello")),
    ),
  );
  expect(chat).toEqual(["system: Old style.", "system: A cook. | Be brief.", "user: Hi", "assistant: Hello"]);
  expect(sent).not.toContain("editable_context");
});

test("all that a tool says is tool output, on each fork", async () => {
  const quote = {
    content_type: "tether_quote",
    title: "Oslo",
    url: "https://example.com",
    text: "Cold.",
    tether_id: 1,
  };
  const { chat, chatOf, byId } = await it.imported("chatgpt", {
    ...conversation(
      "c",
      said("user", text("Weather?")),
      tool("file_search", text("notes.txt: bring a coat")),
      said("assistant", { content_type: "code", text: "search()" }, { recipient: "browser" }),
      tool("browser", quote),
      tool("browser", text("Windy."), { metadata: { command: "mclick" } }),
      said("assistant", text("Cold and windy.")),
      tool("browser", text("Snow."), { parent: "n4" }),
    ),
    current_node: "n5",
  });
  const shared = [
    "user: Weather?",
    "assistant: file_search({})",
    "tool: notes.txt: bring a coat",
    'assistant: browser({"arguments":"search()"})',
    "tool: Oslo\nhttps://example.com\nCold. | Windy.",
  ];
  expect(chat).toEqual([...shared, "assistant: Cold and windy."]);
  expect(await chatOf({ leafId: "n6.2" })).toEqual([...shared, "assistant: browser({})", "tool: Snow."]);
  expect(JSON.parse(byId.n3.metadataJson).joined_messages).toEqual([
    { id: "n4", metadata: { command: "mclick" } },
  ]);
});

test("two tools that speak unasked, one after the other, each get a call", async () => {
  const { chat } = await it.imported(
    "chatgpt",
    conversation("c", said("user", text("Go")), tool("files", text("A")), tool("web", text("B"))),
  );
  expect(chat).toEqual(["user: Go", "assistant: files({})", "tool: A", "assistant: web({})", "tool: B"]);
});

test("a conversation with nothing to correct has the request id that the first release gave it", async () => {
  const plain = conversation(
    "c",
    said("user", text("Hi"), { create_time: 5.25, metadata: { n: "N" } }),
    said("assistant", text("Hello")),
  );
  const { value } = await readRecords(fileOf(JSON.stringify(plain).replace('"N"', "1.0")), {}).next();
  expect(value.digest.toString("base64url")).toBe("EaXI2lIGWTBUK-CFp2As9BlMgG1nbL9CAC3-74duOVg");
});

describe("the export as a zip", () => {
  const pictures = conversation(
    "pictures",
    said("user", {
      content_type: "multimodal_text",
      parts: [image("file-service://file-Up1"), image("sediment://file_00gone"), "Like this"],
    }),
    said("assistant", text("a cat"), { recipient: "dalle.text2im" }),
    tool("dalle.text2im", { content_type: "multimodal_text", parts: [image("sediment://file_00ab")] }),
    said("assistant", text("Here")),
  );
  const large = Buffer.concat([png, Buffer.alloc(1_500_000, 7)]);
  const entries = {
    "export/conversations-001.json": JSON.stringify([conversation("second", said("user", text("Hi")))]),
    "export/conversations-000.json": JSON.stringify([pictures]),
    "export/user.json": '{"id":"user-1"}',
    "__MACOSX/export/._conversations-000.json": "\0",
    "export/file-Up1-my photo.png": png,
    "export/file-Up12-other.png": "not this one",
    "export/user-1/file_00ab.dat": large,
  };

  test("gives every part's conversations, with their images", async () => {
    const path = it.file("export.zip", await zip(entries));
    const { code, stdout, stderr } = await it.cli(["import", path]);
    expect([code, stdout]).toEqual([0, "pictures\nsecond\n"]);
    expect(linesOf(stderr)[0]).toBe(
      `${path}/export/conversations-000.json:1 (item 1): note: left out of contexts: 1 × image that is not in the archive`,
    );
    const { chat, sent } = await it.stored("pictures");
    expect(chat[0]).toBe("user: <image_url> | Like this");
    expect(sent.includes(large.toString("base64"))).toBe(true);
    expect(sent.includes("file_00")).toBe(false);
    const { messages } = await it.server.client.getChain({ conversationId: "pictures" });
    expect(messages[0].parts[0].kind.value.mediaType).toBe("image/png");
    expect(Buffer.from(messages[0].parts[0].kind.value.source.value)).toEqual(png);
    expect((await it.cli(["import", path])).stderr).toContain("2 there already");
  });

  test("without it, image pointers reach no provider", async () => {
    const { chat, sent, notes } = await it.imported("chatgpt", pictures);
    expect(chat[0]).toBe("user: Like this");
    expect(sent).not.toMatch(/file-Up1|file_00/);
    expect(notes).toEqual([expect.stringMatching(/3 × image .* import the export's \.zip/)]);
  });

  test("any other zip gives its JSON files", async () => {
    const path = it.file(
      "data",
      await zip({ "a.jsonl": jsonLines(chat("a", { id: "a" })), "README.md": "#" }),
    );
    expect(await it.cli(["import", path])).toMatchObject({ code: 0, stdout: "a\n" });
  });

  const withSize = (bytes, size) => {
    bytes.writeUInt32LE(size, bytes.indexOf("PK\x01\x02", 0, "latin1") + 24);
    return bytes;
  };
  const one = { "conversations.json": JSON.stringify([conversation("c", said("user", text("Hi")))]) };

  test.each([
    ["over the limit of 256 MiB or 100 times", async () => withSize(await zip(one), 2 ** 30)],
    ["too many bytes", async () => withSize(await zip(one), 10)],
    ["damaged or incomplete", async () => (await zip(one)).subarray(0, 60)],
    ["holds no conversations.json", () => zip({ "chat.html": "" })],
    [
      "checksum does not match",
      async () => {
        const bytes = await zip({ ...entries, "export/conversations-001.json": "[]" }, { compress: false });
        return bytes.fill(0, bytes.indexOf(png) + 8, bytes.indexOf(png) + 12);
      },
    ],
  ])("a bad archive is refused by name: %s", async (cause, make) => {
    const path = it.file("bad.zip", await make());
    const { code, stdout, stderr } = await it.cli(["import", path]);
    expect([code, stdout]).toEqual([1, ""]);
    expect(linesOf(stderr)[0]).toMatch(new RegExp(`^${path}.*${cause}`));
  });
});
