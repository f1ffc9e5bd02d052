import { asSchema, type UIMessage, type UIMessageChunk, uiMessageChunkSchema } from "ai";
import { RunState, type Turnstore, timestampDate } from "../../client/index.js";
import { unlessMissing } from "../history.js";
import { loadingFiles, relinkParts } from "./files.js";
import { AS_UI, messagesIn } from "./messages.js";
import { chunksBetween, extending } from "./replay.js";
import { stepsOf, type UiPart } from "./steps.js";

export interface ResumeOptions {
  /**
   * Also replay a reply whose conversation was last written this recently, for a page that loaded its
   * messages just before the reply ended. Default 0.
   */
  replayWithinMs?: number;
}

/** The answer is read again after each change. These limit the reads and the characters read per second. */
const leastPauseMs = 25;
const charactersPerMs = 1_000;

const lastChunks = new Map<RunState, UIMessageChunk>([
  [RunState.ENDED, { type: "finish" }],
  [RunState.CANCELLED, { type: "abort" }],
  [RunState.LAPSED, { type: "error", errorText: "The reply was interrupted." }],
]);

/** Version 6 of the SDK has no chunk for the answer to an approval request, and none that resets a step. */
async function takesChunk(chunk: UiPart): Promise<boolean> {
  return (await asSchema(uiMessageChunkSchema).validate?.(chunk))?.success === true;
}

/** Signals a run's changes and its end. Changes that arrive between two waits count as one. */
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
      for await (const { frame } of client.subscribe({ ...from, mediaByReference: true }, { signal })) {
        const change = frame.case === "event" && frame.value.runs.findLast((run) => run.runId === runId);
        this.lastChunk = change ? lastChunks.get(change.state) : undefined;
        if (this.lastChunk) return;
        if (frame.case !== "heartbeat") this.#wake();
      }
      // The conversation was deleted, or the consumer cancelled the stream.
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
  // Take the cursor before looking up the run, so that the subscription cannot miss the run's end.
  const start = await unlessMissing(client.getChain({ conversationId, limit: 1, mediaByReference: true }));
  const { conversation } = (start && (await unlessMissing(client.getConversation({ conversationId })))) ?? {};
  if (!start || !conversation?.updateTime) return null;
  const ageMs = Math.max(0, Date.now() - timestampDate(conversation.updateTime).getTime());
  if (!conversation.run && ageMs >= replayWithinMs) return null;

  const answersApprovals = await takesChunk({
    type: "tool-approval-response",
    approvalId: "id",
    approved: true,
  });
  const resetsSteps = await takesChunk({ type: "reset-step" });
  const stopped = new AbortController();
  const watch = new RunWatch(
    client,
    { conversationId, cursor: start.cursor },
    conversation.run?.id,
    stopped.signal,
  );
  let shown: UIMessage | undefined;
  let pause: Promise<unknown> | undefined;

  /**
   * Whether to show `message`. After the run, a message with another id belongs to a later run. One with
   * fewer steps than were shown is about to retry a step.
   */
  function follows(message: UIMessage, runIsOver: boolean): boolean {
    if (!shown) return true;
    return shown.id === message.id ? stepsOf(message).length >= stepsOf(shown).length : !runIsOver;
  }

  /** A call that its provider gave no id has none until the reply ends, and cannot be shown before. */
  function toShow(stored: UIMessage): UIMessage {
    const message = { ...stored, parts: stored.parts.filter((part) => (part as UiPart).toolCallId !== "") };
    return resetsSteps || shown?.id !== message.id ? message : extending(shown, message);
  }

  async function nextChunks(): Promise<{ chunks: UIMessageChunk[]; done: boolean }> {
    await pause;
    await watch.nextChange();
    const { lastChunk } = watch;
    const page = await unlessMissing(client.getChain({ conversationId, limit: 1, ...AS_UI }));
    const last = page && messagesIn(page).at(-1);
    const message = last?.role === "assistant" && follows(last, lastChunk !== undefined) && toShow(last);
    const changes = message ? chunksBetween(shown, message, answersApprovals) : [];
    const chunks = await relinkParts(changes, loadingFiles(client));
    if (message) shown = message;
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
