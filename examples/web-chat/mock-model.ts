import { setTimeout as sleep } from "node:timers/promises";

/** Stands in for ../model.ts: echoes the question, then counts for ten seconds, in Chat Completions events. */
export async function* complete(history: { messages: { content: string }[] }, signal: AbortSignal) {
  const numbers = Array.from({ length: 50 }, (_, index) => ` ${index + 1}`);
  for (const content of [`You said: ${history.messages.at(-1)?.content}\n`, "I will count:", ...numbers]) {
    yield { model: "mock", choices: [{ delta: { content } }] };
    await sleep(200, undefined, { signal });
  }
  yield { choices: [{ delta: {}, finish_reason: "stop" }] };
}
