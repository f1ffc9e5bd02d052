import {
  convertToModelMessages,
  createUIMessageStreamResponse,
  type LanguageModel,
  stepCountIs,
  streamText,
  type ToolSet,
} from "ai";
import { IfBusy, type Turnstore } from "turnstore";
import { TurnstoreChats } from "turnstore/ai-sdk";

/** The routes behind `useChat({ id, messages, resume: true })`. Check first that the user owns the chat. */
export function chatRoutes(client: Turnstore, model: LanguageModel, tools: ToolSet) {
  const chats = new TurnstoreChats({ client });

  // The page's initial messages
  const load = (id: string) => chats.load(id);

  // POST /api/chat
  async function send(request: Request) {
    const { id, messages } = await request.json();
    const history = await convertToModelMessages(messages, { ignoreIncompleteToolCalls: true });
    const stream = await chats.reply(
      id,
      messages,
      (context) =>
        streamText({
          ...context,
          model,
          tools,
          messages: history,
          stopWhen: stepCountIs(8),
        }).toUIMessageStream(),
      { ifBusy: IfBusy.CANCEL },
    );
    return createUIMessageStreamResponse({ stream });
  }

  // GET /api/chat/:id/stream
  async function resume(id: string) {
    const stream = await chats.resume(id, { replayWithinMs: 10_000 });
    return stream ? createUIMessageStreamResponse({ stream }) : new Response(null, { status: 204 });
  }

  // POST /api/chat/:id/stop
  const stop = async (id: string) => Response.json({ stopped: await chats.stop(id) });

  return { load, send, resume, stop };
}
