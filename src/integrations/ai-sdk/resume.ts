import { asSchema, type UIMessage, type UIMessageChunk, uiMessageChunkSchema } from "ai";
import { Format, RunState, type Turnstore, timestampDate } from "../../client/index.js";
import { unlessMissing } from "../history.js";
import { messagesIn } from "./messages.js";
import { chunksBetween } from "./replay.js";
import { stepsOf } from "./steps.js";

export interface ResumeOptions {
  /**
   * Also replay a reply whose conversation was last written this recently, for a page that loaded its
   * messages just before the reply ended. Default 0.
   */
  replayWithinMs?: number;
}

/** Each change is learned by reading the answer again. These bound how often, and how much a second. */
const leastPauseMs = 25;
const charactersPerMs = 1_000;

const lastChunks = new Map<RunState, UIMessageChunk>([
  [RunState.ENDED, { type: "finish" }],
  [RunState.CANCELLED, { type: "abort" }],
  [RunState.LAPSED, { type: "error", errorText: "The reply was interrupted." }],
]);

/** Version 6 of the SDK has no chunk for the answer to an approval request. */
async function takesApprovalResponses(): Promise<boolean> {
  const chunk = { type: "tool-approval-response", approvalId: "id", approved: true };
  return (await asSchema(uiMessageChunkSchema).validate?.(chunk))?.success === true;
}

/** Tells of a run's changes, all that came since the last look as one, and of its end. */
class RunWatch {
  lastChunk: UIMessageChunk | undefined;
  #changed = Promise.resolve();
  #wake = () => {};

  constructor(
    client: Turnstore,
    from: { conversationId: string; cursor: string },
    runId: string | undefined,
    signal: AbortSignal,
  ) {
    const watch = async () => {
      for await (const { frame } of client.subscribe(from, { signal })) {
        const change = frame.case === "event" && frame.value.runs.findLast((run) => run.runId === runId);
        this.lastChunk = change ? lastChunks.get(change.state) : undefined;
        if (this.lastChunk) return;
        if (frame.case !== "heartbeat") this.#wake();
      }
      // The conversation has gone, or the reader has.
      this.lastChunk = lastChunks.get(RunState.CANCELLED);
    };
    const lose = () => {
      this.lastChunk = lastChunks.get(RunState.LAPSED);
    };
    if (runId === undefined) this.lastChunk = lastChunks.get(RunState.ENDED);
    else
      void watch()
        .catch(lose)
        .then(() => this.#wake());
  }

  async nextChange(): Promise<void> {
    if (!this.lastChunk) await this.#changed;
    this.#changed = new Promise((resolve) => {
      this.#wake = resolve;
    });
  }
}

export async function resume(
  client: Turnstore,
  conversationId: string,
  { replayWithinMs = 0 }: ResumeOptions,
): Promise<ReadableStream<UIMessageChunk> | null> {
  // The cursor is taken first, so that the end of any run that is seen next lies after it.
  const start = await unlessMissing(client.getChain({ conversationId, limit: 1 }));
  const { conversation } = (start && (await unlessMissing(client.getConversation({ conversationId })))) ?? {};
  if (!start || !conversation?.updateTime) return null;
  const ageMs = Math.max(0, Date.now() - timestampDate(conversation.updateTime).getTime());
  if (!conversation.run && ageMs >= replayWithinMs) return null;

  const answersApprovals = await takesApprovalResponses();
  const stopped = new AbortController();
  const watch = new RunWatch(
    client,
    { conversationId, cursor: start.cursor },
    conversation.run?.id,
    stopped.signal,
  );
  let shown: UIMessage | undefined;
  let pause: Promise<unknown> | undefined;

  /** Once the run is over, another message is another run's. One that lost a step is about to repeat it. */
  function follows(message: UIMessage, runIsOver: boolean): boolean {
    if (!shown) return true;
    return shown.id === message.id ? stepsOf(message).length >= stepsOf(shown).length : !runIsOver;
  }

  async function nextChunks(): Promise<{ chunks: UIMessageChunk[]; done: boolean }> {
    await pause;
    await watch.nextChange();
    const { lastChunk } = watch;
    const page = await unlessMissing(client.getChain({ conversationId, limit: 1, format: Format.AI_SDK_UI }));
    const message = page && messagesIn(page).at(-1);
    const isAnswer = message?.role === "assistant" && follows(message, lastChunk !== undefined);
    const chunks = isAnswer ? chunksBetween(shown, message, answersApprovals) : [];
    if (isAnswer) shown = message;
    if (lastChunk) return { chunks: [...chunks, lastChunk], done: true };
    const pauseMs = Math.min(1_000, leastPauseMs + (page?.json.length ?? 0) / charactersPerMs);
    pause = new Promise((resolve) => setTimeout(resolve, pauseMs));
    return chunks.length > 0 ? { chunks, done: false } : nextChunks();
  }

  return new ReadableStream({
    async pull(controller) {
      try {
        const { chunks, done } = await nextChunks();
        if (stopped.signal.aborted) return;
        for (const chunk of chunks) controller.enqueue(chunk);
        if (done) controller.close();
      } catch (error) {
        stopped.abort();
        throw error;
      }
    },
    cancel: () => stopped.abort(),
  });
}
