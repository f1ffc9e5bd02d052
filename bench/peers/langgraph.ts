import type { BaseMessage } from "@langchain/core/messages";
import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { WINDOW } from "../measure.js";
import type { Subject } from "../subject.js";
import { postgresSaver } from "./langgraph-chat.js";

/** An append is `updateState`, which writes one checkpoint. Running the graph would write three. */
export async function open(connectionString: string, schema: string): Promise<Subject> {
  const checkpointer = await postgresSaver(connectionString, schema);
  const graph = new StateGraph(MessagesAnnotation)
    .addNode("model", () => ({}))
    .addEdge(START, "model")
    .compile({ checkpointer });
  const thread = (id: string) => ({ configurable: { thread_id: id } });
  return {
    append: (id, messages) =>
      graph.updateState(
        thread(id),
        { messages: messages.map(({ role, text }) => ({ role, content: text })) },
        "model",
      ),
    async newest(id) {
      const { messages }: { messages: BaseMessage[] } = (await graph.getState(thread(id))).values;
      return messages.slice(-WINDOW).map(({ text }) => text);
    },
    close: () => checkpointer.end(),
  };
}
