import { Agent, type IncomingMessage, request } from "node:http";
import { text } from "node:stream/consumers";
import { createFolder } from "../../test/support/stores.js";
import { WINDOW } from "../measure.js";
import { startNode } from "../servers.js";
import type { Subject, Written } from "../subject.js";

/** Its file-backed server over plain HTTP. It cannot read from the end, so this remembers each write's offset. */
export async function open(): Promise<Subject> {
  const folder = await createFolder();
  const server = await startNode(["bench/peers/durable-streams-server.mjs", folder.url], 1);
  const agent = new Agent({ keepAlive: true });
  /** For each message, the offset of the write that held it. */
  const offsets = new Map<string, { starts: string[]; end: string }>();

  async function call(
    method: string,
    path: string,
    body?: string,
  ): Promise<{ body: string; offset: string }> {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const options = { method, agent, headers: { "content-type": "application/json" } };
      request(`${server.urls[0]}/${path}`, options, resolve).on("error", reject).end(body);
    });
    const answer = { body: await text(response), offset: String(response.headers["stream-next-offset"]) };
    if ((response.statusCode ?? 500) >= 300) throw new Error(`Durable Streams: ${answer.body}`);
    return answer;
  }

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
    async close() {
      agent.destroy();
      await server.stop();
      await folder.destroy();
    },
  };
}
