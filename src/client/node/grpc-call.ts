import {
  type ClientHttp2Stream,
  constants,
  type IncomingHttpHeaders,
  type OutgoingHttpHeaders,
} from "node:http2";
import { addAbortSignal } from "node:stream";
import { Code, ConnectError } from "@connectrpc/connect";
import { codeFromHttpStatus, findTrailerError } from "@connectrpc/connect/protocol-grpc";
import { limits } from "../../common/limits.js";
import { aborted, fromConnect, TurnstoreError, unreachable } from "../errors.js";
import { type Connection, outsideReads } from "./connection.js";

export interface CallListener {
  message(bytes: Uint8Array): void;
  /** Called once, last. */
  end(error?: TurnstoreError): void;
}

const prefixBytes = 5;
/** A page holds one message at least, and a provider's JSON can be several times its size. */
const receiveBytes = 8 * limits.messageBytes;

/** One gRPC message out of its pieces. */
export function envelope(pieces: readonly Uint8Array[]): Buffer {
  let length = 0;
  for (const piece of pieces) length += piece.length;
  const frame = Buffer.allocUnsafe(prefixBytes + length);
  frame[0] = 0;
  let offset = frame.writeUInt32BE(length, 1);
  for (const piece of pieces) {
    frame.set(piece, offset);
    offset += piece.length;
  }
  return frame;
}

/** One gRPC call, as bytes on an HTTP/2 stream. */
export class GrpcCall {
  readonly stream: ClientHttp2Stream;
  readonly #connection: Connection;
  readonly #address: string;
  readonly #listener: CallListener;
  #chunks: Buffer[] = [];
  #buffered = 0;
  #needed = prefixBytes;
  #status: IncomingHttpHeaders | undefined;
  #awaited = false;
  #ended = false;

  constructor(connection: Connection, address: string, headers: OutgoingHttpHeaders, listener: CallListener) {
    this.#connection = connection;
    this.#address = address;
    this.#listener = listener;
    this.stream = connection.request(headers);
    this.setAwaited(true);
    this.stream
      .on("response", (response) => this.#onResponse(response))
      .on("trailers", (trailers) => {
        this.#status = trailers;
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
    return this.#ended;
  }

  /** Whether this call keeps the process alive. */
  setAwaited(awaited: boolean): void {
    if (awaited === this.#awaited || (awaited && this.#ended)) return;
    this.#awaited = awaited;
    if (awaited) this.#connection.addWaiter();
    else this.#connection.removeWaiter();
  }

  /** Ends the call for its signal. One that was given up as unreachable takes its connection out of use. */
  abort(signal: AbortSignal): void {
    const error = aborted(signal);
    if (!this.#ended && error.code === Code.Unavailable) this.#connection.close();
    this.end(error);
  }

  /** Ends the call from this side. */
  end(error?: TurnstoreError): void {
    if (this.#ended) return;
    this.#ended = true;
    const { stream } = this;
    if (!stream.closed && (error || !stream.writableEnded)) {
      // Not close(), which first ends the request, so that a server takes it for a whole one.
      outsideReads(() => addAbortSignal(AbortSignal.abort(), stream));
    }
    this.#listener.end(error);
    this.setAwaited(false);
  }

  #onResponse(response: IncomingHttpHeaders): void {
    this.#connection.heard();
    if (response["grpc-status"] !== undefined) {
      this.#status = response;
      return;
    }
    const status = Number(response[constants.HTTP2_HEADER_STATUS]);
    if (status === 200 && response["content-type"]?.startsWith("application/grpc")) return;
    const code = status === 200 ? Code.Unimplemented : codeFromHttpStatus(status);
    this.end(fromConnect(new ConnectError(`HTTP ${status}, not gRPC`, code), this.#address));
  }

  #onData(chunk: Buffer): void {
    this.#connection.heard();
    if (this.#ended) return;
    this.#chunks.push(chunk);
    this.#buffered += chunk.length;
    if (this.#buffered < this.#needed) return;
    const data = this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks, this.#buffered);
    let offset = 0;
    while (!this.#ended) {
      const left = data.length - offset;
      this.#needed = prefixBytes + (left < prefixBytes ? 0 : data.readUInt32BE(offset + 1));
      if (left < this.#needed) break;
      const start = data.byteOffset + offset + prefixBytes;
      offset += this.#needed;
      try {
        this.#listener.message(new Uint8Array(data.buffer, start, this.#needed - prefixBytes));
      } catch (cause) {
        this.end(
          new TurnstoreError(Code.Internal, `${this.#address} sent an unreadable answer`, {}, { cause }),
        );
      }
    }
    this.#buffered = data.length - offset;
    this.#chunks = this.#buffered > 0 ? [data.subarray(offset)] : [];
    if (this.#needed > receiveBytes) {
      this.end(new TurnstoreError(Code.ResourceExhausted, `An answer is over ${receiveBytes} bytes`));
    }
  }

  #conclude(cause?: Error): void {
    if (this.#ended) return;
    const status = this.#status;
    if (status && status["grpc-status"] !== "0") {
      const fields = Object.entries(status).filter(([name]) => name.startsWith("grpc-"));
      const error = findTrailerError(new Headers(fields.map(([name, value]) => [name, String(value)])));
      this.end(fromConnect(error ?? "the answer has no status", this.#address));
    } else if (status && this.#buffered === 0 && this.stream.readableLength === 0) {
      this.end();
    } else {
      this.end(unreachable(this.#address, cause ?? this.#connection.failure ?? "the connection was lost"));
    }
  }
}
