import type { IncomingHttpHeaders } from "node:http";
import type { ConnectError } from "@connectrpc/connect";
import type { Call } from "../../engine/types.js";
import { anyone, type Credential } from "../auth/access.js";
import { callerLeft, toConnectError } from "../transport/errors.js";
import type { RequestBudget } from "./budgets.js";
import type { Route } from "./route.js";

/** Smaller requests arrive too quickly to be worth a reservation. */
const RESERVED_FROM_BYTES = 256 * 1024;

export interface CallTracer {
  begin(call: ServerCall): void;
  /** Runs a part of the call's work, so that its commits are traced under the call. */
  within<Result>(call: ServerCall, work: () => Result): Result;
  end(call: ServerCall, failure: ConnectError | undefined): void;
}

/** The part of the gateway that a call uses. */
export interface CallHost {
  readonly tracer: CallTracer | undefined;
  readonly requestBudget: RequestBudget;
  admit(call: ServerCall): Promise<void> | undefined;
  /** Called once for each call, admitted or not. */
  finish(call: ServerCall, failure: ConnectError | undefined): void;
  report(error: unknown, route: Route): void;
}

/** One RPC or HTTP request, from its headers to its status, on any transport. It fails with ConnectError only. */
export class ServerCall implements Call {
  caller: Credential = anyone;
  readonly startedAt = performance.now();
  /** Since when the server has been waiting for the rest of a request message. */
  receivingSince: number | undefined;
  /** A handler may set this before its first response. The main port sends it. */
  responseMetadata: { readonly headers: Headers; readonly trailers: Headers } | undefined;
  #controller: AbortController | undefined;
  #stopped: Error | undefined;
  #interruptRead: ((reason: Error) => void) | undefined;
  #responses: AsyncIterator<unknown> | undefined;
  #ended = false;
  #heldBytes = 0;
  /** The part of the held bytes that has yet to arrive. */
  #reservedBytes = 0;
  #messageBytes = 0;

  constructor(
    private readonly host: CallHost,
    readonly route: Route,
    /** The request's headers, by lower-case name. */
    readonly headers: IncomingHttpHeaders,
    /** The host that the caller asked for. Undefined when the server is embedded in another. */
    readonly authority: string | undefined,
  ) {
    host.tracer?.begin(this);
  }

  /** Aborts when the caller goes away, its deadline passes or its credential ends. Created on first use. */
  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      if (this.#stopped) this.#controller.abort(this.#stopped);
    }
    return this.#controller.signal;
  }

  /** Admits the call, does its work and ends it. */
  async run<Result>(work: () => Promise<Result>): Promise<Result> {
    try {
      const admission = this.host.admit(this);
      if (admission) await admission;
      const result = await this.#traced(work);
      this.#end();
      return result;
    } catch (error) {
      throw this.#fail(error);
    }
  }

  /** As `run`, for work that streams its responses. It produces them no faster than they are taken. */
  async *stream<Response>(work: () => Promise<AsyncIterable<Response>>): AsyncGenerator<Response, void> {
    try {
      await this.host.admit(this);
      const responses = (await this.#traced(work))[Symbol.asyncIterator]();
      this.#responses = responses;
      for (;;) {
        const next = await this.#traced(() => responses.next());
        // A stopped stream of writes still answers the writes that it has accepted.
        if (this.#stopped && (this.#ended || !this.route.streamsIn)) throw this.#stopped;
        if (next.done) return;
        yield next.value;
      }
    } catch (error) {
      throw this.#fail(error);
    } finally {
      this.#end();
    }
  }

  /** Waits for a part of the request, unless the call is stopped first. */
  async read<Part>(next: () => Promise<Part>): Promise<Part> {
    this.throwIfStopped();
    // A stream of requests may be idle between messages, so its timeout starts in `receive`.
    if (!this.route.streamsIn) this.receivingSince = this.startedAt;
    try {
      return await new Promise((resolve, reject) => {
        this.#interruptRead = reject;
        next().then(resolve, reject);
      });
    } finally {
      this.#interruptRead = undefined;
      this.receivingSince = undefined;
    }
  }

  /** Aborts the signal and reads no more. A write that has begun still gets its answer. */
  stop(reason: Error): void {
    if (this.#stopped || this.#ended) return;
    this.#stopped = reason;
    this.#controller?.abort(reason);
    this.#interruptRead?.(reason);
  }

  throwIfStopped(): void {
    if (this.#stopped) throw this.#stopped;
  }

  /** The caller has gone. A stream ends here and now, because nothing may ever resume its generator. */
  cancel(reason?: ConnectError): void {
    if (this.#ended) return;
    const error = reason ?? callerLeft();
    this.stop(error);
    if (this.route.streamsOut) this.#end(error);
  }

  /**
   * Reserves budget for the rest of a large message, or throws. If such messages were counted only as they
   * arrived, each could get a part of the budget and none would ever complete.
   */
  reserve(missingBytes: number): void {
    const bytes = missingBytes - this.#reservedBytes;
    if (this.#ended || bytes < RESERVED_FROM_BYTES) return;
    this.host.requestBudget.reserve(bytes);
    this.#heldBytes += bytes;
    this.#reservedBytes += bytes;
  }

  /** Counts request bytes as they arrive or are decompressed. Throws when the server holds too many. */
  receive(bytes: number): void {
    if (this.#ended) return;
    const reserved = Math.min(bytes, this.#reservedBytes);
    this.host.requestBudget.take(bytes - reserved);
    this.#heldBytes += bytes - reserved;
    this.#reservedBytes -= reserved;
    this.#messageBytes += bytes;
    if (this.#interruptRead) this.receivingSince ??= performance.now();
  }

  /** Returns the size of the last message. It stays counted until it is passed to `release`. */
  retainMessage(): number {
    const bytes = this.#messageBytes;
    this.#messageBytes = 0;
    return bytes;
  }

  release(bytes: number): void {
    if (this.#ended) return;
    this.#heldBytes -= bytes;
    this.host.requestBudget.bytes -= bytes;
  }

  #traced<Result>(work: () => Result): Result {
    return this.host.tracer ? this.host.tracer.within(this, work) : work();
  }

  #fail(error: unknown): ConnectError {
    this.host.report(error, this.route);
    const failure = toConnectError(error);
    this.#end(failure);
    return failure;
  }

  #end(failure?: ConnectError): void {
    if (this.#ended) return;
    if (failure || this.route.streamsOut || this.#interruptRead) this.stop(failure ?? callerLeft());
    this.release(this.#heldBytes);
    this.#ended = true;
    this.#responses?.return?.().catch((error: unknown) => this.host.report(error, this.route));
    this.host.tracer?.end(this, failure);
    this.host.finish(this, failure);
  }
}
