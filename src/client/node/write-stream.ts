import type { DescMethod, Message } from "@bufbuild/protobuf";
import { Code } from "@connectrpc/connect";
import {
  ConversationService,
  type StreamAnswer,
  type StreamAppendRequest,
  StreamAppendRequestSchema,
  type StreamAppendResponse,
  type StreamWrite,
} from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { encodeFrame } from "../../wire/frames.js";
import { encode, KEEP_UNKNOWN } from "../../wire/index.js";
import { Backoff } from "../backoff.js";
import type { Attempt, HeaderMap } from "../channel.js";
import { clientClosed, isTransient, TurnstoreError, unreachable } from "../errors.js";
import type { GrpcCall } from "./grpc-call.js";

export interface ResponseObserver {
  message(response: Message): void;
  /** Called once, last. */
  end(error?: TurnstoreError): void;
}

interface Host {
  address: string;
  open(observer: ResponseObserver): GrpcCall;
  /** Sends a write as a call of its own. */
  unaryCall(method: DescMethod, request: Message, attempt: Attempt): Promise<Message>;
  retired(): void;
}

interface Write {
  method: DescMethod;
  request: Message;
  attempt: Attempt;
  /** A request with this write alone. Protobuf reads concatenated requests as one. */
  bytes: Uint8Array;
  resolve(response: Message | Promise<Message>): void;
  reject(error: TurnstoreError): void;
}

const { append, appendDelta } = ConversationService.method;
const frameBytes = 256 * 1024;
const writesPerFrame = 256;
/** Half of nginx's default limit on a request's body, which counts all that is ever sent on a stream. */
const shortStreamBytes = 512 * 1024;
/** A server takes only so many write streams, so an unused one is closed. */
const idleMs = 5_000;

export function isStreamable(method: DescMethod): boolean {
  return method === append || method === appendDelta;
}

/** Carries appends and deltas over one StreamAppend stream, in the order of the calls, even across reconnections. */
export class WriteStream {
  #call: GrpcCall | undefined;
  #unsent: Write[] = [];
  #unanswered: Write[] = [];
  #sentBytes = 0;
  /** Set when a proxy seems to have cut a stream for its size. Streams then end early, and a large write gets its own. */
  #short = false;
  #flushDue = false;
  #pause: NodeJS.Timeout | undefined;
  #idle: NodeJS.Timeout | undefined;
  #retiring = false;
  #closed = false;

  constructor(
    readonly headers: HeaderMap,
    private readonly host: Host,
  ) {}

  send(method: DescMethod, request: Message, attempt: Attempt): Promise<Message> {
    const bytes = encode(StreamAppendRequestSchema, frameOf(method, request), KEEP_UNKNOWN);
    if (bytes.length > limits.requestBytes) return this.host.unaryCall(method, request, attempt);
    if (!this.#flushDue) {
      this.#flushDue = true;
      setImmediate(this.#flush);
    }
    return new Promise((resolve, reject) => {
      this.#unsent.push({ method, request, attempt, bytes, resolve, reject });
    });
  }

  /** Ends the stream once every write has its answer. */
  retire(): void {
    this.#retiring = true;
    this.#releaseIfIdle();
  }

  /** As `retire`, but nothing is sent a second time. */
  close(): void {
    this.#closed = true;
    if (this.#pause) {
      clearTimeout(this.#pause);
      for (const write of this.#unsent.splice(0)) write.reject(clientClosed());
    }
    this.#flush();
    this.retire();
  }

  readonly #flush = (): void => {
    this.#flushDue = false;
    if (this.#pause || this.#unsent.length === 0) return;
    if (!this.#fits(this.#unsent[0] as Write)) {
      // The next stream waits for this one's answers, to keep the order.
      if (this.#unanswered.length > 0) return;
      this.#endCall();
    }
    try {
      this.#call ??= this.#open();
    } catch (error) {
      this.#onEnd(error);
      return;
    }
    const call = this.#call;
    call.setAwaited(true);
    let pieces: Uint8Array[] = [];
    let size = 0;
    let taken = 0;
    for (const write of this.#unsent) {
      if (!this.#fits(write)) break;
      taken++;
      this.#sentBytes += write.bytes.length;
      if (size > 0 && (size + write.bytes.length > frameBytes || pieces.length === writesPerFrame)) {
        call.stream.write(encodeFrame(pieces));
        pieces = [];
        size = 0;
      }
      pieces.push(write.bytes);
      size += write.bytes.length;
      this.#unanswered.push(write);
    }
    this.#unsent.splice(0, taken);
    call.stream.write(encodeFrame(pieces));
  };

  #fits({ bytes }: Write): boolean {
    return !this.#short || this.#sentBytes === 0 || this.#sentBytes + bytes.length <= shortStreamBytes;
  }

  #open(): GrpcCall {
    const call = this.host.open({
      message: (response) => this.#onAnswers(response as StreamAppendResponse),
      end: (error) => {
        if (call === this.#call) this.#onEnd(error);
      },
    });
    return call;
  }

  #onAnswers({ answers }: StreamAppendResponse): void {
    this.#unanswered.splice(0, answers.length).forEach((write, index) => {
      const { result } = answers[index] as StreamAnswer;
      if (result.case === "error") {
        write.reject(new TurnstoreError(result.value.code, result.value.message, result.value.detail));
      } else if (result.value) write.resolve(result.value);
      else write.reject(unreachable(this.host.address, "the answer is empty"));
    });
    if (this.#short) this.#flush();
    this.#releaseIfIdle();
  }

  #onEnd(error: unknown = unreachable(this.host.address, "the stream ended early")): void {
    const mayBeTooLong =
      this.#sentBytes > shortStreamBytes && this.#call?.connection.hasRoom && !this.#closed;
    this.#call = undefined;
    this.#sentBytes = 0;
    if (mayBeTooLong) setImmediate(this.#flush);
    if (mayBeTooLong && !this.#short) {
      this.#short = true;
      this.#unsent.unshift(...this.#unanswered.splice(0));
      return;
    }
    // If a large write is refused on a stream of its own, those that wait behind it just go on.
    const waiting = mayBeTooLong && !isTransient(error) ? [] : this.#unsent.splice(0);
    for (const write of this.#unanswered.splice(0).concat(waiting)) {
      const { attempt } = write;
      if (!(error instanceof TurnstoreError) || error.code !== Code.Unavailable) {
        // One write may have caused the stream's failure, so each is resent as a call of its own.
        if (this.#closed) write.reject(clientClosed());
        else write.resolve(this.host.unaryCall(write.method, write.request, attempt));
        continue;
      }
      attempt.backoff ??= new Backoff();
      const pause = this.#closed ? undefined : attempt.backoff.next(attempt.retryMs);
      if (pause === undefined) {
        write.reject(error);
        continue;
      }
      this.#unsent.push(write);
      this.#pause ??= setTimeout(() => {
        this.#pause = undefined;
        this.#flush();
      }, pause);
    }

    this.#releaseIfIdle();
  }

  get #busy(): boolean {
    return this.#unanswered.length > 0 || this.#unsent.length > 0;
  }

  #releaseIfIdle(): void {
    if (this.#busy) return;
    const call = this.#call;
    if (this.#retiring) {
      clearTimeout(this.#idle);
      this.#endCall();
      this.host.retired();
    } else {
      this.#idle = this.#idle?.refresh() ?? setTimeout(() => this.#busy || this.#rest(), idleMs).unref();
    }
    call?.setAwaited(false);
  }

  #rest(): void {
    this.#endCall();
    this.#short = false;
  }

  #endCall(): void {
    this.#call?.stream.end();
    this.#sentBytes = 0;
    this.#call = undefined;
  }
}

function frameOf(method: DescMethod, value: Message): StreamAppendRequest {
  const request = { case: method === append ? "append" : "delta", value } as StreamWrite["request"];
  return {
    $typeName: "turnstore.v1.StreamAppendRequest",
    requests: [{ $typeName: "turnstore.v1.StreamWrite", request, follows: false }],
  };
}
