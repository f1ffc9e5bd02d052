import { once } from "node:events";
import type { DescMethod, Message } from "@bufbuild/protobuf";
import { Code } from "@connectrpc/connect";
import { ConversationService, ErrorReason } from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { encodeFrame } from "../../wire/frames.js";
import { decode, encode, KEEP_UNKNOWN } from "../../wire/index.js";
import type { Attempt, Channel } from "../channel.js";
import { aborted, fromConnect, TurnstoreError } from "../errors.js";
import { baseOf } from "../options.js";
import { Connection } from "./connection.js";
import { type CallObserver, GrpcCall } from "./grpc-call.js";
import { isCursorRead, ReadBatcher } from "./read-batcher.js";
import { isStreamable, type ResponseObserver, WriteStream } from "./write-stream.js";

const largeBytes = 256 * 1024;

/** gRPC straight on node:http2. */
export class GrpcChannel implements Channel {
  readonly address: string;
  readonly #origin: string;
  readonly #pathPrefix: string;
  readonly #connections = new Set<Connection>();
  readonly #writeStreams = new Set<WriteStream>();
  /** Large requests are encoded once. Encoding them for every retry would starve the calls that were accepted. */
  readonly #largeBodies = new WeakMap<Message, Buffer>();
  /** The stream for the latest credential. Any others are waiting for their last answers. */
  #writeStream: WriteStream | undefined;
  readonly #readBatcher = new ReadBatcher((...call) => this.#unaryCall(...call));

  constructor(url: URL) {
    this.address = baseOf(url);
    this.#origin = url.origin;
    this.#pathPrefix = this.address.slice(url.origin.length);
  }

  unary(method: DescMethod, request: Message, attempt: Attempt): Promise<Message> {
    // A request that shares a call cannot be cancelled, or carry headers of its own.
    if (attempt.signal || attempt.ownHeaders) return this.#unaryCall(method, request, attempt);
    if (isCursorRead(request)) return this.#readBatcher.read(request, attempt);
    if (!isStreamable(method) || this.#largeBodies.has(request))
      return this.#unaryCall(method, request, attempt);
    const { headers } = attempt;
    if (this.#writeStream?.headers !== headers) {
      this.#writeStream?.retire();
      const stream = new WriteStream(headers, {
        address: this.address,
        open: (observer) => this.#call(ConversationService.method.streamAppend, { headers }, observer),
        unaryCall: (...call) => this.#unaryCall(...call),
        retired: () => this.#writeStreams.delete(stream),
      });
      this.#writeStream = stream;
      this.#writeStreams.add(stream);
    }
    return this.#writeStream.send(method, request, attempt);
  }

  #unaryCall(method: DescMethod, request: Message, attempt: Attempt): Promise<Message> {
    return new Promise((resolve, reject) => {
      const body = this.#largeBodies.get(request) ?? framed(method, request);
      if (body.length > largeBytes) this.#largeBodies.set(request, body);
      let response: Message;
      const call = this.#call(method, attempt, {
        message: (message) => {
          response = message;
        },
        end: (error) => (error ? reject(error) : resolve(response)),
      });
      call.stream.end(body);
    });
  }

  async *stream(
    method: DescMethod,
    requests: AsyncIterable<Message>,
    attempt: Attempt,
  ): AsyncGenerator<Message> {
    let arrived: Message[] = [];
    let outcome: { error?: unknown } | undefined;
    let wake: (() => void) | undefined;
    const call = this.#call(method, attempt, {
      message: (message) => {
        arrived.push(message);
        // A reader that is busy holds the server back, instead of filling memory.
        if (wake) wake();
        else call.stream.pause();
      },
      end: (error) => {
        outcome ??= { error };
        wake?.();
      },
    });
    send(call, method, requests, attempt.signal).catch((error: unknown) => {
      if (error instanceof TurnstoreError) call.end(error);
    });
    for (;;) {
      const batch = arrived;
      arrived = [];
      yield* batch;
      if (arrived.length > 0) continue;
      if (outcome?.error) throw outcome.error;
      if (outcome) return;
      await new Promise<void>((resolve) => {
        wake = resolve;
        call.stream.resume();
      });
      wake = undefined;
    }
  }

  async close(): Promise<void> {
    for (const stream of this.#writeStreams) stream.close();
    await this.#readBatcher.idle();
    const connections = [...this.#connections];
    for (const connection of connections) connection.close();
    await Promise.all(connections.map(({ closed }) => closed));
  }

  /** Starts a call that decodes its responses, fails with TurnstoreErrors, and ends when the signal aborts. */
  #call(
    method: DescMethod,
    { headers, signal }: Pick<Attempt, "headers" | "signal">,
    observer: ResponseObserver,
  ): GrpcCall {
    const { address } = this;
    const abort = () => {
      const error = aborted(signal as AbortSignal);
      // A call that was given up as unreachable takes its connection out of use.
      if (error.code === Code.Unavailable) call.connection.close();
      call.end(error);
    };
    const bytesObserver: CallObserver = {
      message(bytes) {
        try {
          observer.message(decode(method.output, bytes, KEEP_UNKNOWN));
        } catch (cause) {
          throw new TurnstoreError(Code.Internal, `${address} sent an unreadable answer`, {}, { cause });
        }
      },
      end(error) {
        signal?.removeEventListener("abort", abort);
        observer.end(error ? fromConnect(error, address) : undefined);
      },
    };
    const call = new GrpcCall(this.#connection(), method, headers, bytesObserver, this.#pathPrefix);
    signal?.addEventListener("abort", abort);
    return call;
  }

  #connection(): Connection {
    for (const connection of this.#connections) if (connection.hasRoom) return connection;
    const connection = new Connection(this.#origin);
    this.#connections.add(connection);
    void connection.closed.then(() => this.#connections.delete(connection));
    return connection;
  }
}

function framed(method: DescMethod, request: Message): Buffer {
  const bytes = encode(method.input, request, KEEP_UNKNOWN);
  if (bytes.length <= limits.encodedRequestBytes) return encodeFrame([bytes]);
  const message = `request: is ${bytes.length} bytes, over the limit of ${limits.requestBytes}. Send less at once`;
  throw new TurnstoreError(Code.ResourceExhausted, message, { reason: ErrorReason.LIMIT_EXCEEDED });
}

async function send(
  call: GrpcCall,
  method: DescMethod,
  requests: AsyncIterable<Message>,
  signal: AbortSignal | undefined,
): Promise<void> {
  const { stream } = call;
  for await (const request of requests) {
    if (call.ended) return;
    if (!stream.write(framed(method, request))) await once(stream, "drain", { signal });
  }
  if (!call.ended) stream.end();
}
