import { create } from "@bufbuild/protobuf";
import {
  type StreamAnswer,
  StreamAnswerSchema,
  type StreamAppendRequest,
  StreamAppendResponseSchema,
  type StreamWrite,
} from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { Encoded } from "../../engine/records/encoded.js";
import type { WriteStream } from "../../engine/types.js";
import { encode, FIELD_BYTES } from "../../wire/index.js";
import type { ServerCall } from "../admission/call.js";
import type { Gateway } from "../admission/gateway.js";
import { toWireError } from "./errors.js";

/** With this many bytes unanswered, a stream is read no further. */
const PENDING_BYTES = 8 * 1024 * 1024;

interface Pending {
  answer?: Uint8Array;
  /** The size of the request frame, on the last write that came in it. */
  readonly frameBytes: number;
}

/** One StreamAppend call: submits writes without waiting, and answers them in order. */
export class WritePipeline {
  readonly #pending: Pending[] = [];
  #pendingBytes = 0;
  #inputEnd: { error?: unknown } | undefined;
  #wakeReader: (() => void) | undefined;
  #wakeWriter: (() => void) | undefined;

  constructor(
    private readonly submit: WriteStream,
    private readonly call: ServerCall,
    private readonly gateway: Gateway,
    private readonly maxPending: number,
  ) {}

  async *run(
    frames: AsyncIterable<StreamAppendRequest>,
  ): AsyncGenerator<Encoded<typeof StreamAppendResponseSchema>, void> {
    const endInput = (end: { error?: unknown }) => {
      this.#inputEnd = end;
      this.#wakeWriter?.();
    };
    this.call.signal.addEventListener("abort", () => this.#wakeReader?.());
    this.#readAll(frames).then(
      () => endInput({}),
      (error: unknown) => endInput({ error }),
    );
    while (!this.#inputEnd || this.#pending.length > 0) {
      if (this.#pending[0]?.answer) {
        // The other answers of the same commit settle within this turn of the event loop.
        if (!this.#pending.at(-1)?.answer) await new Promise(setImmediate);
        yield this.#takeAnswers();
      } else {
        await new Promise<void>((resolve) => {
          this.#wakeWriter = resolve;
        });
      }
    }
    if ("error" in this.#inputEnd) throw this.#inputEnd.error;
  }

  async #readAll(frames: AsyncIterable<StreamAppendRequest>): Promise<void> {
    for await (const { requests } of frames) {
      for (const [index, write] of requests.entries()) {
        while (this.#pending.length >= this.maxPending) await this.#progress();
        this.#start(write, index === requests.length - 1 ? this.call.retainMessage() : 0);
      }
      while (this.#pendingBytes >= PENDING_BYTES) await this.#progress();
    }
  }

  async #progress(): Promise<void> {
    this.call.throwIfStopped();
    await new Promise<void>((resolve) => {
      this.#wakeReader = resolve;
    });
    this.call.throwIfStopped();
  }

  #start(write: StreamWrite, frameBytes: number): void {
    const refusal = this.gateway.rateLimit.take(this.call.caller.tenant);
    const pending: Pending = { frameBytes };
    this.#pending.push(pending);
    this.#pendingBytes += frameBytes;
    const settle = (answer: StreamAnswer) => {
      pending.answer = encode(StreamAnswerSchema, answer);
      if (pending === this.#pending[0]) this.#wakeWriter?.();
    };
    this.submit(write, refusal)
      .then(settle)
      .catch((error: unknown) => {
        this.gateway.report(error, this.call.route);
        settle(create(StreamAnswerSchema, { result: { case: "error", value: toWireError(error) } }));
      });
  }

  /** Takes the answers that are ready, oldest first, up to the size of one response. */
  #takeAnswers(): Encoded<typeof StreamAppendResponseSchema> {
    const answers: Uint8Array[] = [];
    let size = 0;
    for (const { answer, frameBytes } of this.#pending) {
      size += FIELD_BYTES + (answer?.length ?? 0);
      if (!answer || (answers.length > 0 && size >= limits.pageBytes)) break;
      answers.push(answer);
      this.#pendingBytes -= frameBytes;
      this.call.release(frameBytes);
    }
    this.#pending.splice(0, answers.length);
    this.gateway.metrics.streamedWrites.inc(answers.length);
    this.#wakeReader?.();
    const schema = StreamAppendResponseSchema;
    return Encoded.ofField(schema, schema.field.answers, answers);
  }
}
