// One turn through the TypeScript Claude Agent SDK, for python/test_claude_agent_sdk.py. It prints the transcript.
import { createSdkMcpServer, tool } from "@anthropic-ai/claude-agent-sdk";
import { z } from "zod";
import { ask } from "../../examples/frameworks/claude-agent-sdk.js";
import { createTurnstore } from "../../src/client/node.js";
import { TurnstoreSessionStore } from "../../src/integrations/claude-agent-sdk/index.js";

const { userId, prompt, key, options } = JSON.parse(process.argv[2]);
const client = createTurnstore({ url: process.env.TURNSTORE_URL });
const weather = tool("weather", "The weather", { city: z.string() }, async () => ({
  content: [{ type: "text", text: "drizzle" }],
}));
const mcpServers = { tools: createSdkMcpServer({ name: "tools", tools: [weather] }) };
const { result } = await ask(client, { ...options, mcpServers }, userId, prompt);
const store = new TurnstoreSessionStore({ client, userId });
const [entries, summaries] = [await store.load(key), await store.listSessionSummaries(key.projectKey)];
// Python has stored the unusual entries of claude_entries.json as one session. They are copied to another.
const sample = { projectKey: "project", sessionId: "session" };
await store.append({ ...sample, sessionId: "copy" }, await store.load(sample));
console.log(JSON.stringify({ result, entries, summaries }));
await client.close();
