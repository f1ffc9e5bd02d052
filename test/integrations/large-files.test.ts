import { base64Encode } from "@bufbuild/protobuf/wire";
import { afterEach, expect, it, vi } from "vitest";
import { TurnstoreSessionStore } from "../../src/integrations/claude-agent-sdk/index.js";
import { TurnstoreSession } from "../../src/integrations/openai-agents/index.js";
import { useRestartableServer } from "./server.js";

// protobuf-es's encoder takes over a gigabyte for a file of 20 MB. Memory is too noisy to assert on, so these tests
// check that it is given no file.
vi.mock("@bufbuild/protobuf/wire", async (original) => {
  const wire = await original<typeof import("@bufbuild/protobuf/wire")>();
  return { ...wire, base64Encode: vi.fn(wire.base64Encode) };
});
afterEach(() => void vi.mocked(base64Encode).mockClear());

const server = useRestartableServer();
const bytes = Uint8Array.from({ length: 100_000 }, (_, at) => at);
const filesEncoded = () =>
  vi.mocked(base64Encode).mock.calls.filter(([{ length }]) => length >= bytes.length).length;

it("encodes a Claude session's file in pieces", async () => {
  const store = new TurnstoreSessionStore({ client: server.client });
  const key = { projectKey: "project", sessionId: "session" };
  const data = Buffer.from(bytes).toString("base64");
  const content = [{ type: "document", source: { type: "base64", media_type: "application/pdf", data } }];
  const entries = [{ type: "user", uuid: crypto.randomUUID(), message: { role: "user", content } }];
  await store.append(key, entries);
  expect(await store.load(key)).toEqual(entries);
  expect(filesEncoded()).toBe(0);
});

it("encodes an OpenAI Agents session's file in pieces", async () => {
  const session = new TurnstoreSession({ client: server.client });
  const call = { callId: "c1", name: "print" };
  const output = { type: "file", file: { data: bytes, mediaType: "application/pdf", filename: "a.pdf" } };
  const items = [
    { type: "function_call", ...call, arguments: "{}" },
    { type: "function_call_result", ...call, status: "completed", output },
  ];
  await session.addItems(items);
  expect(await session.getItems()).toEqual(items);
  expect(filesEncoded()).toBe(0);
});
