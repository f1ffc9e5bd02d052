import { type Options, query } from "@anthropic-ai/claude-agent-sdk";
import type { Turnstore } from "turnstore";
import { TurnstoreSessionStore } from "turnstore/claude-agent-sdk";

/** One turn. With an earlier result's `session_id` as `options.resume`, any machine can carry on. */
export async function ask(client: Turnstore, options: Options, userId: string, prompt: string) {
  const sessionStore = new TurnstoreSessionStore({ client, userId }); // was: new InMemorySessionStore()
  const messages = [];
  for await (const message of query({ prompt, options: { ...options, sessionStore } }))
    messages.push(message);
  return messages.findLast((message) => message.type === "result");
}
