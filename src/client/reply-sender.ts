import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { Code } from "@connectrpc/connect";
import {
  type AppendDeltaResponse,
  type AppendRequest,
  type AppendResponse,
  type Delta,
  ErrorReason,
  type Finish,
  FinishSchema,
  Format,
  type Message,
  MessageStatus,
} from "../common/api.js";
import { sleep } from "./backoff.js";
import type { Calls } from "./calls.js";
import { DeltaLog } from "./delta-log.js";
import type { Dispatcher } from "./dispatcher.js";
import { aborted, hasReason, invalid, TurnstoreError, unless } from "./errors.js";
import { EventLog } from "./event-log.js";
import { readChain } from "./history.js";
import { Lease } from "./lease.js";
import type { SendWindow } from "./send-window.js";

export type FinishInit = MessageInitShape<typeof FinishSchema>;

/** What one request adds to the reply. */
type Batch = { deltas?: Delta[]; providerEvents?: { format: Format; events: string[] } };

export interface ReplyOptions {
  /** Aborting it ends the reply as cancelled, and keeps what has been written. */
  signal?: AbortSignal;
  /** The least time between two batches. Default 15. */
  batchMs?: number;
}

/** Delivers a live reply's deltas or events to the server in batches, holds its lease, and ends it. */
export class ReplySender {
  readonly conversationId: string;
  readonly messageId: string;
  readonly runId: string;
  readonly #calls: Calls;
  readonly #uid: string;
  readonly log: DeltaLog;
  readonly #lease: Lease;
  readonly #batchMs: number;
  readonly #window: SendWindow;
  readonly #stopped = new AbortController();
  readonly #finishing = new AbortController();
  readonly #detach: () => void;
  /** Set once a provider's stream is piped. The reply then takes no deltas. */
  #events: EventLog | undefined;
  #messages: Message[] | undefined;
  #acknowledged = 0;
  /** Set when nothing more can be stored. Cancelling through `options.signal` still stores what is buffered. */
  #broken = false;
  #sentAt = Number.NEGATIVE_INFINITY;
  #pump: Promise<void> | undefined;
  #finished: Promise<AppendDeltaResponse> | undefined;
  /** The answer to this writer's finish. After `options.signal` or a refusal, that comes before the usage is known. */
  #ended: AppendDeltaResponse | undefined;
  #lateUsage: Promise<unknown> | undefined;

  /** `lease` is the enclosing run's lease or, for a reply outside a run, the length of its own in ms. */
  constructor(
    dispatcher: Dispatcher,
    calls: Calls,
    { request, response }: { request: AppendRequest; response: AppendResponse },
    lease: Lease | number,
    { signal, batchMs = 15 }: ReplyOptions,
  ) {
    const conversationId = request.conversationId || response.conversationId;
    this.conversationId = conversationId;
    this.messageId = response.messageIds.at(-1) ?? "";
    this.runId = response.runId;
    this.#calls = calls;
    this.#uid = response.uid;
    this.log = new DeltaLog(request.reply?.parts ?? []);
    this.#batchMs = batchMs;
    this.#window = dispatcher.deltaWindow;
    const renew = () => this.#send(0);
    this.#lease =
      typeof lease === "number"
        ? new Lease(dispatcher, calls, {
            conversationId,
            runId: this.runId,
            leaseMs: lease,
            renew,
            check: renew,
          })
        : lease;
    const lose = () => this.#stop(this.#lease.signal.reason);
    const cancel = () => {
      if (!signal || this.#finished) return;
      this.finish(create(FinishSchema, { status: MessageStatus.CANCELLED })).catch(() => {});
      this.#stopped.abort(aborted(signal));
    };
    this.#lease.signal.addEventListener("abort", lose);
    signal?.addEventListener("abort", cancel);
    this.#detach = () => {
      this.#lease.signal.removeEventListener("abort", lose);
      signal?.removeEventListener("abort", cancel);
      if (typeof lease === "number") this.#lease.release();
    };
    if (this.#lease.signal.aborted) lose();
    else if (signal?.aborted) cancel();
  }

  get signal(): AbortSignal {
    return this.#stopped.signal;
  }

  /** The messages that a provider's stream was stored as, once the reply is finished. */
  get messages(): readonly Message[] | undefined {
    return this.#messages;
  }

  /** How many deltas or events have been written. */
  get #length(): number {
    return (this.#events ?? this.log).length;
  }

  /** Makes this the reply of a provider's stream, and returns the function that takes each event's JSON. */
  eventWriter(format: Format): (json: string) => void {
    if (this.log.length > 0) throw mixedContent();
    this.#events ??= new EventLog(format);
    const events = this.#events;
    if (events.format !== format) throw invalid("format", `this reply is in ${Format[events.format]}`);
    return (json: string) => {
      if (!this.takesWrites()) return;
      events.add(json);
      this.#keepPumping();
    };
  }

  async flush(): Promise<void> {
    const written = this.#length;
    while (this.#pump && this.#acknowledged < written) await this.#pump;
    await this.#finished;
    this.signal.throwIfAborted();
  }

  async finish(finish: Finish): Promise<AppendDeltaResponse> {
    this.#finished ??= this.#finish(finish);
    try {
      const response = await this.#finished;
      this.signal.throwIfAborted();
      return response;
    } catch (error) {
      if (finish.usage) this.#lateUsage ??= this.#sendLateUsage(finish, error);
      // A provider's last events may hold the usage. If they do not, a later finish may still give it.
      else if (!this.#lateUsage && this.#acknowledged < (this.#events?.length ?? 0))
        await this.#sendLateUsage(finish, error);
      await this.#lateUsage;
      throw error;
    }
  }

  /** Reports the usage of a reply that was stopped, since the provider bills for it all the same. */
  async #sendLateUsage(finish: Finish, stop: unknown): Promise<void> {
    const { RUN_CANCELLED, RUN_LAPSED, CONVERSATION_NOT_FOUND, CONFLICT } = ErrorReason;
    const ignoreStop = unless(RUN_CANCELLED, RUN_LAPSED, CONVERSATION_NOT_FOUND, CONFLICT);
    if (hasReason(stop, RUN_CANCELLED, RUN_LAPSED)) {
      const log = this.#events;
      const providerEvents = log && { format: log.format, events: log.ends(this.#acknowledged) };
      // If some are left out, a reply that is live after all sees the gap, and stores none.
      const index = providerEvents ? this.#length - providerEvents.events.length : this.#acknowledged;
      await this.#send(index, { providerEvents }, finish).catch(ignoreStop);
    } else if (this.#ended && finish.usage) {
      const { nextIndex, status } = this.#ended;
      await this.#send(nextIndex, {}, { status, usage: finish.usage, model: finish.model }).catch(ignoreStop);
    }
  }

  async #finish(finish: Finish): Promise<AppendDeltaResponse> {
    this.#finishing.abort();
    this.log.releaseHalves();
    try {
      while (this.#pump) await this.#pump;
      if (this.#broken) throw this.signal.reason;
      // Finishing may end the run, so stop watching it. The response reports a lost run.
      this.#detach();
      for (;;) {
        const response = await this.#sendBatch(finish);
        if (!response || response.status === MessageStatus.STREAMING) continue;
        if (response.nextIndex !== this.#length) {
          const problem = "The reply holds text from another writer. Start another, with a new request id";
          throw new TurnstoreError(Code.Aborted, problem, { reason: ErrorReason.CONFLICT });
        }
        if (this.#events && !this.signal.aborted)
          this.#messages = await this.#readStored(response.messageIds);
        return response;
      }
    } catch (error) {
      if (!this.#broken) await this.#giveUp(error);
      throw error;
    }
  }

  async #readStored(ids: string[]): Promise<Message[]> {
    const chain = { conversationId: this.conversationId, leafId: ids.at(-1) ?? this.messageId };
    return (await readChain(this.#calls, chain, ids.length || 1)).messages;
  }

  #stop(reason: unknown): void {
    this.#broken = true;
    this.#detach();
    this.#stopped.abort(reason);
  }

  takesWrites(): boolean {
    if (this.signal.aborted) return false;
    if (this.#finished) throw invalid("reply", "is finished, and takes no more. Start another");
    return true;
  }

  addDelta(part: number, change: Delta["change"]): void {
    if (!this.takesWrites()) return;
    if (this.#events) throw mixedContent();
    this.log.add(part, change);
    this.#keepPumping();
  }

  /** One batch is in flight at a time. What is written meanwhile makes up the next. */
  #keepPumping(): void {
    if (this.#pump || this.#finished || this.#broken || this.#acknowledged >= this.#length) return;
    const send = async () => {
      if (!this.#finished && !this.#broken) await this.#sendBatch();
    };
    const pump = async () => {
      const wait = this.#sentAt + this.#batchMs - performance.now();
      await (wait > 0 ? sleep(wait, this.#finishing.signal) : undefined);
      await this.#window.run(send, this.#finishing.signal);
    };
    this.#pump = pump()
      .catch((error: unknown) => this.#giveUp(error))
      .then(() => {
        this.#pump = undefined;
        this.#keepPumping();
      });
  }

  /** A refused batch leaves the message open. End it, or it blocks the conversation until the lease expires. */
  async #giveUp(error: unknown): Promise<void> {
    this.#stop(error);
    if (!refusesContent(error)) return;
    const batch = this.#batchAt(this.#acknowledged);
    const entries = batch.providerEvents?.events ?? batch.deltas ?? [];
    // Keep what came before the refused entry. The server may then find another fault, earlier in the batch.
    entries.splice(refusedEntry(error) ?? entries.length);
    const finish = { status: MessageStatus.INTERRUPTED };
    for (;;) {
      const kept = entries.length > 0 ? batch : {};
      const outcome = await this.#send(this.#acknowledged, kept, finish).catch((again: unknown) => again);
      if (!refusesContent(outcome) || entries.length === 0) return;
      entries.splice(Math.min(refusedEntry(outcome) ?? 0, entries.length - 1));
    }
  }

  #batchAt(index: number): Batch {
    const events = this.#events;
    return events
      ? { providerEvents: { format: events.format, events: events.take(index) } }
      : { deltas: this.log.take(index) };
  }

  /** Returns nothing if the store had lost acknowledged deltas, which the next batch sends again. */
  async #sendBatch(finish?: Finish): Promise<AppendDeltaResponse | undefined> {
    const index = this.#acknowledged;
    const batch = this.#batchAt(index);
    const end = index + (batch.providerEvents?.events ?? batch.deltas ?? []).length;
    this.#sentAt = performance.now();
    try {
      const last = end === this.#length ? finish : undefined;
      const response = await this.#lease.write(() => this.#send(index, batch, last));
      this.#acknowledged = end;
      return response;
    } catch (error) {
      if (!hasReason(error, ErrorReason.DELTA_GAP) || error.detail.nextIndex >= index) throw error;
      this.#acknowledged = error.detail.nextIndex;
      return undefined;
    }
  }

  async #send(index: number, batch: Batch = {}, finish?: FinishInit): Promise<AppendDeltaResponse> {
    const { conversationId, messageId, runId } = this;
    const request = { conversationId, messageId, runId, index, ...batch, finish, expectedUid: this.#uid };
    const response = await this.#calls.appendDelta(request, { retryMs: this.#lease.retryMs });
    // The server accepts a request without new deltas as a retry, even if another writer ended the message.
    const expected = finish ? finish.status || MessageStatus.COMPLETE : MessageStatus.STREAMING;
    // The server knows whether a provider's stream reached its end.
    const cutShort =
      this.#events && expected === MessageStatus.COMPLETE && response.status === MessageStatus.INTERRUPTED;
    if (response.status !== expected && !cutShort) {
      const problem = "Another writer ended the reply. Stop writing";
      throw new TurnstoreError(Code.FailedPrecondition, problem, { reason: ErrorReason.MESSAGE_FINISHED });
    }
    if (finish) this.#ended = response;
    return response;
  }
}

/** The index of the delta or event that an error names, if it names one. */
function refusedEntry({ detail }: TurnstoreError): number | undefined {
  const index = /^(?:deltas|provider_events\.events)\[(\d+)/.exec(detail.field)?.[1];
  return index === undefined ? undefined : Number(index);
}

function refusesContent(error: unknown): error is TurnstoreError {
  const { INVALID_ARGUMENT, LIMIT_EXCEEDED, ATTACHMENT_NOT_FOUND, ORPHAN_TOOL_RESULT } = ErrorReason;
  return hasReason(error, INVALID_ARGUMENT, LIMIT_EXCEEDED, ATTACHMENT_NOT_FOUND, ORPHAN_TOOL_RESULT);
}

function mixedContent(): TurnstoreError {
  return invalid("reply", "takes either a provider's stream or your own parts. Give it one or the other");
}
