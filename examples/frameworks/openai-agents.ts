import { type Agent, run } from "@openai/agents";
import type { Turnstore } from "turnstore";
import { TurnstoreSession } from "turnstore/openai-agents";

/** One turn of a conversation that any process can carry on. */
export async function ask(client: Turnstore, agent: Agent, sessionId: string, question: string) {
  const session = new TurnstoreSession({ client, sessionId }); // was: new MemorySession({ sessionId })
  const result = await run(agent, question, { session });
  return result.finalOutput;
}
