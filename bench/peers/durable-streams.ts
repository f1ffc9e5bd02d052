import { Agent, type IncomingMessage, request } from "node:http";
import { text } from "node:stream/consumers";
import { createParser } from "eventsource-parser";
import { createFolder } from "../../test/support/stores.js";
import { WINDOW } from "../measure.js";
import type { Chunk, Relay } from "../relay.js";
import { startNode } from "../servers.js";
import type { Subject, Written } from "../subject.js";

/** Its file-backed server, over plain HTTP. */
async function start() {
  const folder = await createFolder();
  const server = await startNode(["bench/peers/durable-streams-server.mjs", folder.url], 1);
  const agent = new Agent({ keepAlive: true, maxFreeSockets: Number.POSITIVE_INFINITY });

  async function send(method: string, path: string, body?: string): Promise<IncomingMessage> {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const options = { method, agent, headers: { "content-type": "application/json" } };
      request(`${server.urls[0]}/${path}`, options, resolve).on("error", reject).end(body);
    });
    if ((response.statusCode ?? 500) >= 300) throw new Error(`Durable Streams: ${await text(response)}`);
    return response;
  }

  return {
    server,
    send,
    async call(method: string, path: string, body?: string): Promise<{ body: string; offset: string }> {
      const response = await send(method, path, body);
      return { body: await text(response), offset: String(response.headers["stream-next-offset"]) };
    },
    async close() {
      agent.destroy();
      await server.stop();
      await folder.destroy();
    },
  };
}

/** It cannot read from the end, so this remembers each write's offset. */
export async function open(): Promise<Subject> {
  const { call, close } = await start();
  /** For each message, the offset of the write that held it. */
  const offsets = new Map<string, { starts: string[]; end: string }>();
  return {
    create: async (id) => offsets.set(id, { starts: [], end: (await call("PUT", id)).offset }),
    async append(id, messages) {
      const stream = offsets.get(id) ?? { starts: [], end: "" };
      stream.starts.push(...messages.map(() => stream.end));
      stream.end = (await call("POST", id, JSON.stringify(messages))).offset;
    },
    async newest(id) {
      const messages: Written[] = JSON.parse(
        (await call("GET", `${id}?offset=${offsets.get(id)?.starts.at(-WINDOW)}`)).body,
      );
      return messages.slice(-WINDOW).map((message) => message.text);
    },
    close,
  };
}

/** It stores the provider's chunks as they are, and each subscriber takes the text out of them. */
export async function relay(): Promise<Relay> {
  const { server, send, call, close } = await start();

  /** Batches as its own client does: one POST at a time, with all that came during the one before. */
  async function write(id: string, chunks: AsyncIterable<Chunk>): Promise<void> {
    const waiting: string[] = [];
    let posting: Promise<void> | undefined;
    const post = async () => {
      while (waiting.length > 0) await call("POST", id, `[${waiting.splice(0).join()}]`);
      posting = undefined;
    };
    for await (const chunk of chunks) {
      waiting.push(JSON.stringify(chunk));
      posting ??= post();
    }
    await posting;
  }

  async function read(events: IncomingMessage, onText: (text: string) => void): Promise<void> {
    let ended = false;
    const parser = createParser({
      onEvent({ event, data }) {
        const chunks: Chunk[] = event === "data" ? JSON.parse(data) : [];
        onText(chunks.map(({ choices }) => choices[0]?.delta.content ?? "").join(""));
        ended ||= Boolean(chunks.at(-1)?.choices[0]?.finish_reason);
      },
    });
    for await (const piece of events.setEncoding("utf8")) {
      parser.feed(piece);
      if (ended) return;
    }
  }

  return {
    server,
    async open(id, onText) {
      await call("PUT", id);
      const reading = read(await send("GET", `${id}?offset=-1&live=sse`), onText);
      return (chunks) => Promise.all([write(id, chunks), reading]);
    },
    close,
  };
}
