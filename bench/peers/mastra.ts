import { randomUUID } from "node:crypto";
import { PostgresStore } from "@mastra/pg";
import { CONVERSATIONS, WINDOW } from "../measure.js";
import type { Subject } from "../subject.js";

export async function open(connectionString: string, schemaName: string): Promise<Subject> {
  const store = new PostgresStore({ id: "bench", connectionString, schemaName, max: CONVERSATIONS });
  await store.init();
  const memory = await store.getStore("memory");
  if (!memory) throw new Error("Mastra's store has no memory domain");
  const resourceId = "user";
  // It orders by time, so each message gets a millisecond of its own.
  let time = Date.now();
  return {
    create: (id) =>
      memory.saveThread({
        thread: { id, resourceId, title: "", createdAt: new Date(), updatedAt: new Date() },
      }),
    append: (threadId, messages) =>
      memory.saveMessages({
        messages: messages.map(({ role, text }) => ({
          ...{ id: randomUUID(), threadId, resourceId, role, createdAt: new Date(time++) },
          content: { format: 2, parts: [{ type: "text", text }] },
        })),
      }),
    async newest(threadId) {
      const orderBy = { field: "createdAt", direction: "DESC" } as const;
      const { messages } = await memory.listMessages({
        threadId,
        perPage: WINDOW,
        orderBy,
        includeTotal: false,
      });
      return messages
        .flatMap(({ content }) => content.parts.flatMap((part) => (part.type === "text" ? [part.text] : [])))
        .reverse();
    },
    close: () => store.close(),
  };
}
