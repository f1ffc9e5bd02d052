import type { DescMethod, Message } from "@bufbuild/protobuf";
import { ErrorReason } from "../common/api.js";
import { Backoff, sleep } from "./backoff.js";
import type { Attempt, Channel, HeaderMap } from "./channel.js";
import { aborted, clientClosed, hasReason, invalid, isTransient } from "./errors.js";
import type { CallOptions, TurnstoreOptions } from "./options.js";
import { SendWindow } from "./send-window.js";

/** Aborts when the caller's signal does, when the timeout passes, or when the client closes. */
export interface AbortScope {
  readonly signal: AbortSignal;
  abort(reason?: unknown): void;
}

const longestTimerMs = 2 ** 31 - 1;

/** Sends calls over a channel, adding credentials, deadlines and retries. */
export class Dispatcher {
  readonly address: string;
  readonly retryMs: number;
  readonly deltaWindow = new SendWindow();
  readonly #channel: Channel;
  readonly #token: TurnstoreOptions["token"];
  readonly #scopes = new Set<AbortScope>();
  #headers: HeaderMap;
  #lastToken: string | undefined;
  #closing: Promise<void> | undefined;

  constructor(channel: Channel, { token, headers, retryMs = 10_000 }: TurnstoreOptions) {
    this.address = channel.address;
    this.retryMs = retryMs;
    this.#channel = channel;
    this.#token = token;
    this.#headers = withHeaders({}, headers);
    if (typeof token !== "function") this.#useToken(token);
  }

  get closed(): boolean {
    return this.#closing !== undefined;
  }

  close(): Promise<void> {
    this.#closing ??= this.#channel.close();
    for (const scope of this.#scopes) scope.abort(clientClosed());
    return this.#closing;
  }

  /** Abort the returned scope when the work is over, to release its timer and listeners. */
  scope({ signal, timeoutMs }: CallOptions = {}, endsOnClose = true): AbortScope {
    const controller = new AbortController();
    const follow = () => scope.abort(signal?.reason);
    const timeOut = () => scope.abort(new DOMException("The call timed out", "TimeoutError"));
    const timer =
      timeoutMs === undefined ? undefined : setTimeout(timeOut, Math.min(timeoutMs, longestTimerMs));
    const scope: AbortScope = {
      signal: controller.signal,
      abort: (reason) => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", follow);
        this.#scopes.delete(scope);
        controller.abort(reason);
      },
    };
    if (endsOnClose) this.#scopes.add(scope);
    signal?.addEventListener("abort", follow);
    if (signal?.aborted) follow();
    else if (this.closed) scope.abort(clientClosed());
    return scope;
  }

  /** Sends a request, and retries transient failures. Retries send `again`. */
  async unary(
    method: DescMethod,
    request: Message,
    options?: CallOptions,
    again = request,
  ): Promise<Message> {
    const scope = options?.timeoutMs === undefined ? undefined : this.scope(options, false);
    const signal = scope?.signal ?? options?.signal;
    const retryMs = options?.retryMs ?? this.retryMs;
    let backoff: Backoff | undefined;
    try {
      for (;;) {
        if (typeof this.#token === "function") this.#useToken(await this.#token());
        const attempt = this.#attempt(signal, options?.headers, retryMs);
        attempt.backoff = backoff;
        try {
          return await this.#channel.unary(method, backoff ? again : request, attempt);
        } catch (error) {
          backoff = attempt.backoff ?? new Backoff();
          await this.pauseOrThrow(error, backoff, retryMs, signal);
        }
      }
    } finally {
      scope?.abort();
    }
  }

  /** One attempt at a streaming call. */
  async *stream(
    method: DescMethod,
    requests: Iterable<Message> | AsyncIterable<Message>,
    options?: CallOptions,
  ): AsyncGenerator<Message, void> {
    const scope = this.scope(options);
    let inputFailure: { error: unknown } | undefined;
    async function* input(): AsyncGenerator<Message> {
      let reading = true;
      try {
        for await (const request of requests) {
          reading = false;
          yield request;
          reading = true;
        }
      } catch (error) {
        // Connect reports its own failures by throwing into this generator at the yield.
        if (!reading) throw error;
        // Abort, or the server would take the requests so far for the complete stream.
        inputFailure = { error };
        scope.abort();
        throw error;
      }
    }
    try {
      if (typeof this.#token === "function") this.#useToken(await this.#token());
      yield* this.#channel.stream(method, input(), this.#attempt(scope.signal, options?.headers, 0));
    } catch (error) {
      if (inputFailure) throw inputFailure.error;
      throw scope.signal.aborted ? aborted(scope.signal) : error;
    } finally {
      scope.abort();
    }
  }

  /** Waits before the next attempt, or throws if there should be none. */
  async pauseOrThrow(error: unknown, backoff: Backoff, retryMs: number, signal?: AbortSignal): Promise<void> {
    if (signal?.aborted) throw aborted(signal);
    // A token can expire mid-call, so ask for a new one once. A second refusal is final.
    const renews =
      typeof this.#token === "function" &&
      hasReason(error, ErrorReason.UNAUTHENTICATED) &&
      !backoff.renewedToken;
    backoff.renewedToken ||= renews;
    const pause = (renews || isTransient(error)) && !this.closed ? backoff.next(retryMs) : undefined;
    if (pause === undefined) throw error;
    const scope = this.scope({ signal });
    await sleep(pause, scope.signal);
    scope.abort();
  }

  #attempt(signal: AbortSignal | undefined, headers: HeaderMap | undefined, retryMs: number): Attempt {
    if (this.closed) throw clientClosed();
    if (signal?.aborted) throw aborted(signal);
    const ownHeaders = headers !== undefined;
    return { signal, retryMs, headers: withHeaders(this.#headers, headers), ownHeaders, backoff: undefined };
  }

  /** Keeps the same headers object while the token is unchanged, so that writes can share a stream. */
  #useToken(token: string | undefined): void {
    if (token === this.#lastToken) return;
    if (token && !(typeof token === "string" && /^[!-~]+$/.test(token.trim()))) {
      throw invalid("token", "expected an API key or a JWT: printable ASCII with no spaces");
    }
    const { authorization: _, ...others } = this.#headers;
    if (token) this.#headers = { ...others, authorization: `Bearer ${token.trim()}` };
    else if (this.#lastToken) this.#headers = others;
    this.#lastToken = token;
  }
}

function withHeaders(base: HeaderMap, added: HeaderMap | undefined): HeaderMap {
  if (!added) return base;
  try {
    return { ...base, ...Object.fromEntries(new Headers(added)) };
  } catch {
    throw invalid("headers", "holds a name or a value that HTTP does not allow");
  }
}
