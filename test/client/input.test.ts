import { create } from "@bufbuild/protobuf";
import { build } from "esbuild";
import { describe, expect, test } from "vitest";
import { checked } from "../../src/client/check.js";
import {
  AppendRequestSchema,
  assistantMessage,
  Code,
  change,
  createTurnstore,
  ErrorReason,
  jsonText,
  Role,
  textOf,
  toolCall,
  toolCallsOf,
  toolResult,
  userMessage,
} from "../../src/client/index.js";
import { projectRoot } from "../support/process.js";

const refusal = (field, advice) =>
  expect.objectContaining({
    code: Code.InvalidArgument,
    reason: ErrorReason.INVALID_ARGUMENT,
    detail: expect.objectContaining({ field }),
    message: expect.stringContaining(advice),
  });

const withPart = (part) => ({ messages: [userMessage("a"), { role: Role.USER, parts: [part] }] });

describe("a request", () => {
  const loop = { kind: { case: "toolResult", value: { parts: [] } } };
  loop.kind.value.parts.push(loop);

  test.each([
    [{ expectedVersoin: 1n }, "expectedVersoin", "expectedVersion"],
    [{ conversation_id: "a" }, "conversation_id", "Did you mean conversationId?"],
    [{ create: { metadata: {} } }, "create.metadata", "Did you mean metadataJson?"],
    [{ create: { metadataJson: {} } }, "create.metadataJson", "JSON.stringify"],
    [{ messages: [{ role: "user", content: "Hi" }] }, "messages[0].role", "provider: { format, json }"],
    [{ messages: [{ role: Role.USER, content: "Hi" }] }, "messages[0].content", "userMessage(text)"],
    [{ messages: ["Hi"] }, "messages[0]", "userMessage(text)"],
    [{ messages: userMessage("Hi") }, "messages", "an array"],
    [{ messages: [toolCall("c", "f")] }, "messages[0].$typeName", "turnstore.v1.Part"],
    [{ messages: [{ ...userMessage("Hi"), parent: "a" }] }, "messages[0].parent", "not a field"],
    [withPart({ text: "Hi" }), "messages[1].parts[0].text", 'kind: { case: "text", value }'],
    [withPart({ kind: { case: "txt", value: "Hi" } }), "messages[1].parts[0].kind", "toolCall"],
    [withPart({ kind: { text: "Hi" } }), "messages[1].parts[0].kind", "{ case, value }"],
    [withPart({ kind: { case: "text" } }), "messages[1].parts[0].kind.value", "a string"],
    [withPart({ kind: { case: "text", value: "a\ud83d" } }), "messages[1].parts[0].kind.value", "index 1"],
    [withPart(loop), expect.stringContaining("parts[0].kind.value.parts[0]"), "holds itself"],
    [{ conversationId: "\udc00" }, "conversationId", "surrogate"],
    [{ conversationId: 7 }, "conversationId", "a string"],
    [{ expectedVersion: -1n }, "expectedVersion", "whole number"],
    [{ expectedVersion: 1.5 }, "expectedVersion", "whole number"],
    [{ mustExist: "false" }, "mustExist", "true or false"],
    [{ lease: 5000 }, "lease", "durationFromMs"],
    [{ create: { createTime: new Date() } }, "create.createTime", "timestampFromDate"],
    [JSON.parse('{"__proto__": {"mustExist": true}}'), "__proto__", "not a field"],
    ["trip", "request", "AppendRequest"],
  ])("is refused with its field and advice: %#", (request, field, advice) => {
    expect(() => checked(AppendRequestSchema, request)).toThrow(refusal(field, advice));
  });

  test("that is sound becomes what protobuf-es makes of it, and shares nothing with it", () => {
    const data = new Uint8Array([1, 2]);
    const init = {
      expectedHeadId: "",
      expectedVersion: 0n,
      runId: undefined,
      ...withPart({ kind: { case: "media", value: { source: { case: "data", value: data } } } }),
    };
    const request = checked(AppendRequestSchema, init);
    expect(request).toStrictEqual(create(AppendRequestSchema, init));
    data[0] = 9;
    init.messages[0].parts.pop();
    expect(request.messages[1].parts[0].kind.value.source.value).toEqual(new Uint8Array([1, 2]));
    expect(textOf(request.messages[0])).toBe("a");
  });
});

describe("a JSON value", () => {
  const cycle = { list: [] };
  cycle.list.push(cycle);

  test.each([
    [undefined, "value", "undefined"],
    [{ a: [1, undefined] }, "value.a[1]", "undefined"],
    [{ "b c": Number.NaN }, 'value["b c"]', "NaN"],
    [{ a: { b: 1n } }, "value.a.b", "bigint"],
    [[() => {}], "value[0]", "function"],
    [{ when: new Date() }, "value.when", "Date"],
    [{ seen: new Map() }, "value.seen", "Map"],
    [cycle, "value.list[0]", "holds itself"],
    [JSON.parse("[".repeat(129) + "]".repeat(129)), `value${"[0]".repeat(128)}`, "128"],
  ])("that JSON cannot hold is refused with its path: %#", (value, field, what) => {
    expect(() => change.setVariable("v", value)).toThrow(refusal(field, what));
  });

  test("may hold one object twice, odd keys and absent properties", () => {
    const twice = JSON.parse('{"__proto__":1}');
    expect(jsonText([twice, twice, { a: undefined }])).toBe('[{"__proto__":1},{"__proto__":1},{}]');
  });
});

test("builders make typed messages", () => {
  const message = assistantMessage(["Let me ", "look.", toolCall("c1", "weather", { city: "Oslo" })], {
    model: "m",
  });
  expect(message).toMatchObject({ role: Role.ASSISTANT, model: "m" });
  expect(textOf(message)).toBe("Let me look.");
  expect(toolCallsOf(message)).toMatchObject([{ id: "c1", name: "weather", arguments: '{"city":"Oslo"}' }]);
  expect(toolResult("c1", { degrees: 3 }, { isError: true }).parts[0].kind.value).toMatchObject({
    callId: "c1",
    isError: true,
    parts: [{ kind: { case: "json", value: '{"degrees":3}' } }],
  });
});

test.each([
  [{ url: "localhost:7420" }, "url", "http://"],
  [{ url: "http://me:secret@127.0.0.1" }, "url", "token"],
  [{ baseUrl: "http://127.0.0.1" }, "baseUrl", "url, token"],
  [{ token: "a\nb" }, "token", "ASCII"],
  [{ headers: { "a b": "c" } }, "headers", "HTTP"],
  [{ retryMs: -1 }, "retryMs", "0 or more"],
  ["http://127.0.0.1", "options", "an object"],
])("bad options are refused: %j", (options, field, advice) => {
  expect(() => createTurnstore(options)).toThrow(refusal(field, advice));
});

test("the main entry bundles for browsers, from the client, the schema, Connect and two small libraries alone", async () => {
  const { metafile } = await build({
    absWorkingDir: projectRoot,
    entryPoints: ["src/client/index.ts"],
    bundle: true,
    platform: "browser",
    format: "esm",
    write: false,
    metafile: true,
  });
  const allowed =
    /^(src\/(client|common)\/[^/]+$|gen\/ts\/|.*node_modules\/(@bufbuild\/protobuf|@connectrpc\/connect(-web)?|eventsource-parser|lru-cache)\/)/;
  expect(Object.keys(metafile.inputs).filter((file) => !allowed.test(file))).toEqual([]);
  expect(Object.values(metafile.outputs)[0].exports).toContain("createTurnstore");
});
