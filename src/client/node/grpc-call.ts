import {
  type ClientHttp2Stream,
  constants,
  type IncomingHttpHeaders,
  type OutgoingHttpHeaders,
} from "node:http2";
import { addAbortSignal } from "node:stream";
import type { DescMethod } from "@bufbuild/protobuf";
import { Code, ConnectError } from "@connectrpc/connect";
import { codeFromHttpStatus, findTrailerError } from "@connectrpc/connect/protocol-grpc";
import { limits } from "../../common/limits.js";
import { FrameParser } from "../../wire/frames.js";
import { type Connection, outsideReads } from "./connection.js";

export interface CallObserver {
  /** If it throws, the call ends with that error. */
  message(bytes: Uint8Array): void;
  /** Called once, last. The error is a ConnectError, or whatever was passed to `end`. */
  end(error?: unknown): void;
}

/** A page holds one message at least, and a provider's JSON can be several times its size. */
const receiveBytes = 8 * limits.messageBytes;
const grpcContentType = /^application\/grpc(?:\+(\w+))?(?:;|$)/;

/** One gRPC call, as bytes on an HTTP/2 stream. test/conformance holds it to the official suite. */
export class GrpcCall {
  readonly stream: ClientHttp2Stream;
  readonly #parser = new FrameParser();
  #headerStatus: IncomingHttpHeaders | undefined;
  #trailers: IncomingHttpHeaders | undefined;
  #responses = 0;
  #awaited = false;
  /** Dropped at the end. Only a full collection frees a closed stream, and with it all that its listeners reach. */
  #observer: CallObserver | undefined;

  constructor(
    readonly connection: Connection,
    private readonly method: DescMethod,
    headers: OutgoingHttpHeaders,
    observer: CallObserver,
    pathPrefix = "",
  ) {
    this.#observer = observer;
    this.stream = connection.request({
      ":method": "POST",
      ":path": `${pathPrefix}/${method.parent.typeName}/${method.name}`,
      "content-type": "application/grpc+proto",
      te: "trailers",
      ...headers,
    });
    this.setAwaited(true);
    this.stream
      .on("response", (response) => this.#onResponse(response))
      .on("trailers", (trailers) => {
        this.#trailers = trailers;
      })
      .on("data", (chunk: Buffer) => this.#onData(chunk))
      .on("end", () => this.#conclude())
      .on("error", (error) => this.#conclude(error))
      .on("close", () => {
        connection.streamClosed();
        this.#conclude();
      });
  }

  get ended(): boolean {
    return !this.#observer;
  }

  /** Whether this call keeps the process alive. */
  setAwaited(awaited: boolean): void {
    if (awaited === this.#awaited || (awaited && this.ended)) return;
    this.#awaited = awaited;
    if (awaited) this.connection.addWaiter();
    else this.connection.removeWaiter();
  }

  /** Ends the call from this side. */
  end(error?: unknown): void {
    const observer = this.#observer;
    if (!observer) return;
    this.#observer = undefined;
    const { stream } = this;
    if (!stream.closed && (error || !stream.writableEnded)) {
      // close() would end the request before resetting it, and the server could take it as complete.
      outsideReads(() => addAbortSignal(AbortSignal.abort(), stream));
    }
    observer.end(error);
    this.setAwaited(false);
  }

  #onResponse(response: IncomingHttpHeaders): void {
    this.connection.heard();
    const status = Number(response[constants.HTTP2_HEADER_STATUS]);
    const [isGrpc, codec = "proto"] = grpcContentType.exec(response["content-type"] ?? "") ?? [];
    if (response["grpc-status"] !== undefined) this.#headerStatus = response;
    else if (status !== 200)
      this.end(new ConnectError(`HTTP ${status}, not gRPC`, codeFromHttpStatus(status)));
    else if (!isGrpc) this.end(new ConnectError("HTTP 200, not gRPC", Code.Unimplemented));
    else if (codec !== "proto") this.end(protocolError(`the answer is ${codec}, not proto`));
  }

  #onData(chunk: Buffer): void {
    this.connection.heard();
    if (this.ended) return;
    const parser = this.#parser;
    parser.push(chunk);
    // A status in the headers counts only for a response with no body.
    this.#headerStatus = undefined;
    try {
      for (let frame = parser.take(); frame && !this.ended; frame = parser.take()) {
        if (frame.flags !== 0) throw protocolError("the answer is compressed, which was not asked for");
        this.#responses++;
        this.#observer?.message(frame.data);
      }
      if ((parser.peek()?.length ?? 0) > receiveBytes) {
        throw new ConnectError(`the answer is over ${receiveBytes} bytes`, Code.ResourceExhausted);
      }
    } catch (error) {
      this.end(error);
    }
  }

  #conclude(cause?: Error): void {
    if (this.ended) return;
    const status = this.#trailers ?? this.#headerStatus;
    const { methodKind } = this.method;
    if (status && status["grpc-status"] !== "0") {
      const fields = Object.entries(status).filter(([name]) => name.startsWith("grpc-"));
      const error = findTrailerError(new Headers(fields.map(([name, value]) => [name, String(value)])));
      this.end(error ?? protocolError("the answer has no status"));
    } else if (!status || this.#parser.buffered > 0 || this.stream.readableLength > 0) {
      this.end(
        ConnectError.from(cause ?? this.connection.failure ?? "the connection was lost", Code.Unavailable),
      );
    } else if (this.#responses !== 1 && (methodKind === "unary" || methodKind === "client_streaming")) {
      this.end(protocolError(`the answer has ${this.#responses} messages`, Code.Unimplemented));
    } else this.end();
  }
}

const protocolError = (what: string, code = Code.Internal) =>
  new ConnectError(`protocol error: ${what}`, code);
