// The backend of a chat in the browser, which docs/tutorial.md explains. It keeps no state of its own.
//
//   npx tsx examples/web-chat/server.ts
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import {
  createTurnstore,
  ErrorReason,
  Format,
  hasReason,
  IfBusy,
  MessageStatus,
  Role,
  textOf,
  userMessage,
} from "turnstore/node";
import { complete } from "./mock-model.js";

const { TURNSTORE_URL, TURNSTORE_TOKEN, PORT = "3000" } = process.env;
const client = createTurnstore({ url: TURNSTORE_URL, token: TURNSTORE_TOKEN });
const format = Format.OPENAI_CHAT;

async function send(conversationId: string, question: string): Promise<void> {
  const request = { conversationId, messages: [userMessage(question)], ifBusy: IfBusy.CANCEL };
  await client.reply(request, async (reply) => {
    const context = await client.getContext({ conversationId, format, maxTokens: 8_000 });
    await reply.pipe(complete(JSON.parse(context.json), reply.signal), { format });
  });
}

async function* events(conversationId: string, signal: AbortSignal): AsyncGenerator<string> {
  for await (const chain of client.follow(conversationId, { wait: true, limit: 50, signal })) {
    const messages = chain.messages.map((message) => ({
      role: Role[message.role],
      status: MessageStatus[message.status],
      text: textOf(message),
    }));
    yield `data: ${JSON.stringify(messages)}\n\n`;
  }
}

async function stop(conversationId: string): Promise<void> {
  await client.cancelRun({ conversationId });
}

async function route(request: IncomingMessage, response: ServerResponse): Promise<void> {
  const url = new URL(request.url ?? "/", `http://${request.headers.host}`);
  const conversationId = url.searchParams.get("chat") ?? "";
  // Other sites that are open in the browser must not spend your model's key.
  if ((request.headers.origin ?? url.origin) !== url.origin) {
    response.statusCode = 403;
    return;
  }
  switch (`${request.method} ${url.pathname}`) {
    case "GET /":
      response.setHeader("content-type", "text/html; charset=utf-8");
      response.write(await readFile(new URL("index.html", import.meta.url)));
      return;
    case "GET /events": {
      const closed = new AbortController();
      response.setHeader("content-type", "text/event-stream").on("close", () => closed.abort());
      return pipeline(events(conversationId, closed.signal), response);
    }
    case "POST /send":
      return send(conversationId, await text(request));
    case "POST /stop":
      return stop(conversationId);
    default:
      response.statusCode = 404;
  }
}

const server = createServer(async (request, response) => {
  try {
    await route(request, response);
  } catch (error) {
    // A reply that was stopped is no failure.
    if (!response.headersSent && !hasReason(error, ErrorReason.RUN_CANCELLED))
      response.writeHead(500, { "content-type": "text/plain; charset=utf-8" }).write(String(error));
  }
  response.end();
});
await once(server.listen(Number(PORT), "127.0.0.1"), "listening");
console.log(`Open http://127.0.0.1:${(server.address() as AddressInfo).port}`);
