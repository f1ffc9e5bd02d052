import { type LanguageModelUsage, readUIMessageStream, type UIMessage, type UIMessageChunk } from "ai";
import { stepsOf, type UiPart } from "./steps.js";

/** What the SDK reports of a step that has ended. */
export interface StepReport {
  usage: LanguageModelUsage;
  finishReason: string;
  response: { modelId: string };
  providerMetadata?: unknown;
}

/** Both are options of `streamText`, so the context can be spread into its call. */
export interface GenerateContext {
  /** Aborts when any process stops the reply. */
  abortSignal: AbortSignal;
  /** Stores each step's usage, model and finish reason, which a UI message stream does not carry. */
  onStepFinish(step: StepReport): void;
}

export type Generate = (
  context: GenerateContext,
) => ReadableStream<UIMessageChunk> | PromiseLike<ReadableStream<UIMessageChunk>>;

/** The SDK's reader emits nothing when a step ends, so a data part of this type is injected to count steps. */
const STEPS_ENDED = "data-turnstore-steps-ended";

/** The UI message that a stream builds, one change at a time. The SDK's own reader does the building. */
export class Answer {
  message: UIMessage | undefined;
  steps: UiPart[][];
  /** How many of the model's steps have ended. */
  stepsEnded = 0;
  /** The stream ended with an `error` or an `abort` chunk. */
  ending: "error" | "abort" | undefined;
  /** The text so far of each call whose input is streaming, by call id. */
  readonly inputs = new Map<string, string>();
  readonly #snapshots: AsyncIterator<UIMessage>;
  #failure: { error: unknown } | undefined;

  /** `forward` gets each chunk at once, without waiting for it to be stored. */
  constructor(
    stream: ReadableStream<UIMessageChunk>,
    continued: UIMessage | undefined,
    signal: AbortSignal,
    forward: (chunk: UIMessageChunk) => void,
  ) {
    this.message = continued;
    this.steps = stepsOf(continued);
    let messageId: string | undefined;
    let stepsEnded = 0;
    const observer = new TransformStream<UIMessageChunk, UIMessageChunk>({
      transform: (chunk, reader) => {
        const pass = (passed: UIMessageChunk) => {
          forward(passed);
          if (passed.type !== "error") reader.enqueue(passed);
        };
        // The browser and the store must know the message by one id, from its first chunk on.
        if (messageId === undefined) {
          messageId = continued?.id ?? ((chunk.type === "start" && chunk.messageId) || crypto.randomUUID());
          if (chunk.type !== "start") pass({ type: "start", messageId });
        }
        pass(chunk.type === "start" ? { ...chunk, messageId } : chunk);
        if (chunk.type === "finish-step") reader.enqueue({ type: STEPS_ENDED, id: "", data: ++stepsEnded });
        else this.#observe(chunk);
      },
    });
    this.#snapshots = readUIMessageStream({
      message: structuredClone(continued),
      stream: stream.pipeThrough(observer, { signal }),
      onError: (error) => {
        this.#failure ??= { error };
      },
    })[Symbol.asyncIterator]();
  }

  #observe(chunk: UIMessageChunk): void {
    if (chunk.type === "error" || chunk.type === "abort") this.ending ??= chunk.type;
    if (chunk.type === "tool-input-start") this.inputs.set(chunk.toolCallId, "");
    if (chunk.type === "tool-input-delta") {
      this.inputs.set(chunk.toolCallId, this.inputs.get(chunk.toolCallId) + chunk.inputTextDelta);
    }
  }

  /** Waits for the next change. Returns false at the end of the stream, and throws if the stream failed. */
  async advance(): Promise<boolean> {
    const { done, value } = await this.#snapshots.next();
    if (done) {
      if (this.#failure) throw this.#failure.error;
      return false;
    }
    const parts = value.parts.filter((part) => {
      if (part.type === STEPS_ENDED) this.stepsEnded = Number(part.data);
      return part.type !== STEPS_ENDED;
    });
    this.message = { ...value, parts };
    this.steps = stepsOf(this.message);
    return true;
  }
}
