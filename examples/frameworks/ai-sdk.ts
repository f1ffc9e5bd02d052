import {
  convertToModelMessages,
  createUIMessageStreamResponse,
  type LanguageModel,
  stepCountIs,
  streamText,
  type ToolSet,
} from "ai";
import { ErrorReason, hasReason, IfBusy, type Turnstore } from "turnstore";
import { TurnstoreChats } from "turnstore/ai-sdk";

/** The routes behind `useChat({ id, messages, resume: true })`. Check first that the user owns the chat. */
export function chatRoutes(client: Turnstore, model: LanguageModel, tools: ToolSet, userId: string) {
  const chats = new TurnstoreChats({ client });

  // The page's initial messages. It fetches their files from Turnstore when it shows them.
  const load = (id: string) => chats.load(id, { signedUrls: true });

  // POST /api/chat
  async function send(request: Request) {
    const { id, messages, trigger, lastId } = await request.json();
    try {
      const stream = await chats.send(
        id,
        { message: messages.at(-1), parent: messages.at(-2), trigger, lastId },
        async (context, history) =>
          streamText({
            ...context,
            model,
            tools,
            messages: await convertToModelMessages(history, { ignoreIncompleteToolCalls: true }),
            stopWhen: stepCountIs(8),
          }).toUIMessageStream(),
        { create: { userId }, ifBusy: IfBusy.CANCEL },
      );
      return createUIMessageStreamResponse({ stream });
    } catch (error) {
      if (hasReason(error, ErrorReason.CONFLICT, ErrorReason.ATTACHMENT_NOT_FOUND))
        return new Response(error.message, { status: 409 });
      throw error;
    }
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
