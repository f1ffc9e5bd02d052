import { AIMessage, HumanMessage } from "@langchain/core/messages";
import { type BaseCheckpointSaver, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { PostgresSaver } from "@langchain/langgraph-checkpoint-postgres";
import { textAt } from "../measure.js";

export async function postgresSaver(connectionString: string, schema: string): Promise<PostgresSaver> {
  const checkpointer = PostgresSaver.fromConnString(connectionString, { schema });
  await checkpointer.setup();
  return checkpointer;
}

/** Runs one turn of a graph whose model answers at once, and returns the texts of the whole thread. */
export function chatOn(checkpointer: BaseCheckpointSaver) {
  const graph = new StateGraph(MessagesAnnotation)
    .addNode("model", ({ messages }) => ({ messages: [new AIMessage(textAt(messages.length))] }))
    .addEdge(START, "model")
    .compile({ checkpointer });
  return async (thread_id: string, text: string): Promise<unknown[]> => {
    const { messages } = await graph.invoke(
      { messages: [new HumanMessage(text)] },
      { configurable: { thread_id } },
    );
    return messages.map(({ content }) => content);
  };
}
