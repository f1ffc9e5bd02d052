import { AIMessage, type BaseMessage } from "@langchain/core/messages";
import { fakeModel } from "@langchain/core/testing";
import { tool } from "@langchain/core/tools";
import { END, interrupt, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ToolNode } from "@langchain/langgraph/prebuilt";
import { z } from "zod";

for (const name of ["LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"]) process.env[name] = "false";

export const thread = (thread_id: string, more = {}) => ({ configurable: { thread_id, ...more } });
export const say = (content: string) => ({ messages: [{ role: "user", content }] });
export const texts = ({ messages }: { messages: BaseMessage[] }) => messages.map(({ text }) => text);

export const USAGE = { input_tokens: 10, output_tokens: 2, total_tokens: 12 };

function answer(messages: BaseMessage[]) {
  const { text, type } = messages.at(-1);
  const name = type === "human" && ["weather", "pay"].find((each) => text.startsWith(each));
  return new AIMessage({
    content: name ? "" : `re: ${text}`,
    tool_calls: name
      ? [{ id: `call-${messages.length}`, name, args: { what: text }, type: "tool_call" }]
      : [],
    usage_metadata: USAGE,
    response_metadata: { model_name: "offline" },
  });
}

const model = async ({ messages }) => ({ messages: [await fakeModel().respond(answer).invoke(messages)] });

const schema = z.object({ what: z.string() });
const tools = [
  tool(() => "3 °C", { name: "weather", schema }),
  tool(({ what }) => `paid: ${interrupt(what)}`, { name: "pay", schema }),
];

/** Calls a tool for "weather…" and "pay…", and hands "research…" to a subgraph. Paying and research interrupt. */
export function agent(checkpointer) {
  const research = new StateGraph(MessagesAnnotation)
    .addNode("look", model)
    .addNode("confirm", () => ({ messages: [new AIMessage(`confirmed: ${interrupt("go on?")}`)] }))
    .addEdge(START, "look")
    .addEdge("look", "confirm")
    .compile();
  return new StateGraph(MessagesAnnotation)
    .addNode("model", model)
    .addNode("tools", new ToolNode(tools))
    .addNode("research", research)
    .addConditionalEdges(START, (state) =>
      texts(state).at(-1).startsWith("research") ? "research" : "model",
    )
    .addConditionalEdges("model", ({ messages }) => (messages.at(-1).tool_calls?.length ? "tools" : END))
    .addEdge("tools", "model")
    .compile({ checkpointer });
}

/** A graph of one node. */
export const graphOf = (checkpointer, node = model, state = MessagesAnnotation) =>
  new StateGraph(state).addNode("model", node).addEdge(START, "model").compile({ checkpointer });

export async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}
