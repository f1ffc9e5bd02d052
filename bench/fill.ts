import type { Turnstore } from "turnstore/node";
import { messagesFrom } from "./subject.js";
import { typed } from "./subjects/turnstore.js";

const AT_ONCE = 500;

export async function fill(client: Turnstore, conversationId: string, count: number): Promise<void> {
  for (let first = 0; first < count; first += AT_ONCE) {
    await client.append({
      conversationId,
      messages: messagesFrom(first, Math.min(AT_ONCE, count - first)).map(typed),
    });
  }
}
