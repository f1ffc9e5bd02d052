import { describe, expect, test } from "vitest";
import { Format, MessageStatus, OpenCalls } from "../../src/common/api.js";
import { faultsOf } from "./checkers.js";
import { A, contextOf, read, thinking, U } from "./support.js";

// Histories that are stored as the provider gave them, and that it would refuse as they are.

const { ANTHROPIC, OPENAI_RESPONSES: RESPONSES } = Format;
const user = (content) => ({ role: "user", content });
const assistant = (...content) => ({ role: "assistant", content });

async function repaired(format, entries, request = {}) {
  const context = await contextOf(read(format, entries).messages, format, request);
  if (request.openCalls !== OpenCalls.KEEP) expect(faultsOf(format, context.body)).toEqual([]);
  return { list: context.body.messages ?? context.body.input, kinds: context.kinds };
}

describe("Anthropic", () => {
  const thought = { type: "thinking", thinking: "Hm", signature: "c2ln" };
  const use = (id) => ({ type: "tool_use", id, name: "f", input: {} });
  const result = (id, rest = {}) => ({ type: "tool_result", tool_use_id: id, content: "r", ...rest });
  const search = { type: "server_tool_use", id: "srv_1", name: "web_search", input: {} };
  const found = { type: "web_search_tool_result", tool_use_id: "srv_1", content: [] };
  const mixed = [
    user("Q"),
    assistant(search, use("a")),
    user([result("a")]),
    assistant(found, use("b")),
    user([result("b")]),
  ];

  test("a server tool's call that the user broke off goes, with the thinking that led to it", async () => {
    const history = [user("Q"), assistant(thought, search), user("Stop")];
    expect(faultsOf(ANTHROPIC, { messages: history })).toEqual(["a server tool's result within its turn"]);
    expect(await repaired(ANTHROPIC, history)).toEqual({
      list: [user("Q"), user("Stop")],
      kinds: ["OPAQUE_LEFT_OUT", "REASONING_LEFT_OUT"],
    });
  });

  test("a server tool's call stays while the provider may go on with it, and once it has", async () => {
    for (const history of [[user("Q"), assistant(search)], mixed.slice(0, 3), [...mixed, user("Q")]]) {
      expect((await repaired(ANTHROPIC, history)).list).toEqual(history);
    }
  });

  test("a server tool's result goes when its call is cut", async () => {
    expect(await repaired(ANTHROPIC, mixed, { maxMessages: 3 })).toEqual({
      list: [user("Q"), assistant(use("b")), user([result("b")])],
      kinds: ["STEPS_CUT", "OPAQUE_LEFT_OUT"],
    });
  });

  test("results keep the order that later thinking was signed over", async () => {
    const history = [user("Q"), assistant(use("a"), use("b")), user([result("b"), result("a")])];
    expect(await repaired(ANTHROPIC, history)).toEqual({ list: history, kinds: [] });
  });

  test("a failed tool's screenshot follows the results", async () => {
    const image = { type: "image", source: { type: "url", url: "https://example.com/a.png" } };
    const results = [result("a", { is_error: true, content: [image] }), result("b")];
    const history = [user("Q"), assistant(use("a"), use("b")), user(results)];
    expect(faultsOf(ANTHROPIC, { messages: history })).toEqual(["only text in an error result"]);
    const { list, kinds } = await repaired(ANTHROPIC, history);
    expect([list[2].content.slice(1), kinds]).toEqual([[result("b"), image], ["CONTENT_MOVED"]]);
  });

  test("a caller that an SDK dumped as null goes", async () => {
    const blocks = [search, found, use("a")];
    const dumped = assistant(...blocks.map((block) => ({ ...block, caller: null })));
    const { list } = await repaired(ANTHROPIC, [user("Q"), dumped, user([result("a")])]);
    expect(list[1].content).toEqual(blocks);
  });

  test("the thinking of a stopped reply stays out once a second try follows it", async () => {
    const stopped = { ...A(thinking("Hm", "half", ANTHROPIC)), status: MessageStatus.INTERRUPTED };
    const { body } = await contextOf([U("Q"), stopped, A("A"), U("Q")], ANTHROPIC);
    expect(body.messages.map(({ content }) => content)).toEqual(["Q", "A", "Q"]);
  });
});

describe("OpenAI Responses", () => {
  const reasoning = { type: "reasoning", id: "rs_1", summary: [] };

  describe.each([
    [
      { type: "computer_call", id: "cu_1", call_id: "c" },
      { type: "computer_call_output", call_id: "c" },
    ],
    [
      { type: "shell_call", id: "sh_1", call_id: "c" },
      { type: "shell_call_output", call_id: "c" },
    ],
    [
      { type: "local_shell_call", id: "ls_1", call_id: "c" },
      { type: "local_shell_call_output", id: "c" },
    ],
    [
      { type: "mcp_approval_request", id: "c" },
      { type: "mcp_approval_response", approval_request_id: "c" },
    ],
  ])("a $type", (asked, answer) => {
    const history = [user("Q"), reasoning, asked];

    test("that was never answered goes, with its reasoning", async () => {
      expect(await repaired(RESPONSES, [...history, user("Stop")])).toEqual({
        list: [user("Q"), user("Stop")],
        kinds: ["OPAQUE_LEFT_OUT", "REASONING_LEFT_OUT"],
      });
    });

    test("stays with its answer, or for a caller that will give one", async () => {
      const answered = [...history, answer, user("Q")];
      expect(await repaired(RESPONSES, answered)).toEqual({ list: answered, kinds: [] });
      expect((await repaired(RESPONSES, history, { openCalls: OpenCalls.KEEP })).list).toEqual(history);
    });
  });

  test("a status that an SDK dumped as null goes from reasoning", async () => {
    const rest = [{ role: "assistant", content: "A" }, user("Q")];
    const { list } = await repaired(RESPONSES, [user("Q"), { ...reasoning, status: null }, ...rest]);
    expect(list).toEqual([user("Q"), reasoning, ...rest]);
  });
});

describe("behind a cut", () => {
  test("a Responses call loses its item id with the reasoning of an earlier step", async () => {
    const reasoning = (id) => ({ type: "reasoning", id, summary: [] });
    const step = (n) => [
      { type: "function_call", id: `fc_${n}`, call_id: `c${n}`, name: "f", arguments: "{}" },
      { type: "function_call_output", call_id: `c${n}`, output: "r" },
    ];
    const history = [user("Q"), reasoning("rs_1"), ...step(1), ...step(2), reasoning("rs_3"), ...step(3)];
    const { list, kinds } = await repaired(RESPONSES, history, { maxMessages: 6 });
    expect([list.flatMap(({ id }) => id ?? []), list[1].call_id, kinds]).toEqual([
      ["rs_3", "fc_3"],
      "c2",
      ["STEPS_CUT", "FIELD_LEFT_OUT"],
    ]);
  });

  test("an Anthropic citation that counts the request's documents goes", async () => {
    const web = { type: "web_search_result_location", url: "https://example.com", encrypted_index: "e" };
    const cited = (...citations) => ({ type: "text", text: "A", ...(citations.length > 0 && { citations }) });
    const document = { type: "char_location", document_index: 0 };
    const history = [user("Old"), user("Q"), assistant(cited(document), cited(document, web)), user("Q")];
    expect((await repaired(ANTHROPIC, history)).list).toEqual(history);
    const { list } = await repaired(ANTHROPIC, history, { maxMessages: 3 });
    expect(list[1]).toEqual(assistant(cited(), cited(web)));
  });
});

test.each([
  ["image/jpeg", "iVBORw0KGgo=", "image/png"],
  ["image/jpg", "/9j/4A==", "image/jpeg"],
])("an image that is labelled %s goes to Anthropic as what it is", async (label, data, media_type) => {
  const image = { type: "image_url", image_url: { url: `data:${label};base64,${data}` } };
  const { body, kinds } = await contextOf(read(Format.OPENAI_CHAT, user([image])).messages, ANTHROPIC);
  expect([body.messages[0].content[0].source, kinds]).toEqual([
    { type: "base64", media_type, data },
    ["MEDIA_TYPE_CORRECTED"],
  ]);
});
