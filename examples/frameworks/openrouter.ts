import type { OpenRouter, Tool } from "@openrouter/agent";
import type { Turnstore } from "turnstore";
import { TurnstoreStateAccessor } from "turnstore/openrouter";

interface Assistant {
  openrouter: OpenRouter;
  model: string;
  tools: Tool[];
}

/** One turn of a conversation that any process can carry on. */
export function ask(client: Turnstore, assistant: Assistant, conversationId: string, input: string) {
  const { openrouter, model, tools } = assistant;
  const state = new TurnstoreStateAccessor({ client, conversationId });
  return openrouter.callModel({ model, tools, input, state }).getText();
}
