// Run by .ci/package in a project that has installed Turnstore.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createInterface } from "node:readline";
import { createTurnstore as overFetch } from "turnstore";
import { createTurnstore as overHttp2 } from "turnstore/node";
import { startTestServer } from "turnstore/testing";

const command = "node_modules/.bin/turnstore";
const server = spawn(command, ["serve", "--port", "0", "--grpc-port", "0"], {
  stdio: ["ignore", "pipe", "inherit"],
});
process.once("exit", () => server.kill());
const urls = [];
for await (const line of createInterface(server.stdout)) {
  urls.push(...(line.match(/http:\/\/\S+$/) ?? []));
  if (urls.length === 2) break;
}
server.stdout.resume();
const [url, grpcUrl] = urls;

const ids = execFileSync(command, ["import", "--url", url, "node_modules/turnstore/samples/chat.jsonl"], {
  encoding: "utf8",
});
const [conversationId] = ids.split("\n");
for (const client of [overFetch({ url }), overHttp2({ url }), overHttp2({ url: grpcUrl })]) {
  const { headId } = await client.append({ conversationId, provider: { format: 1, json: '"Hello"' } });
  assert.equal((await client.getChain({ conversationId })).messages.at(-1).id, headId);
  assert.ok((await client.getContext({ conversationId, format: 3, maxTokens: 5000 })).tokenCount > 0);
  await client.close();
}
assert.match(await (await fetch(url)).text(), /inspector\.js/);
server.kill("SIGTERM");
assert.deepEqual(await once(server, "exit"), [0, null]);

const testing = await startTestServer();
assert.deepEqual((await testing.client.listConversations({})).conversations, []);
await testing.close();
for (const path of ["server", "storage", "storage/conformance", "openrouter"]) {
  assert.ok(Object.keys(await import(`turnstore/${path}`)).length > 0);
}
// The other integrations cannot be imported without their framework.
for (const path of ["ai-sdk", "claude-agent-sdk", "langgraph", "openai-agents"]) {
  assert.ok(existsSync(new URL(import.meta.resolve(`turnstore/${path}`))));
}
console.log("The installed package works.");
