import {
  type ClientHttp2Session,
  type ClientHttp2Stream,
  connect,
  type OutgoingHttpHeaders,
} from "node:http2";

const MiB = 1024 * 1024;
/** What HTTP/2 tells a client to assume until the server's settings arrive. */
const assumedStreams = 100;
const probeMs = 10_000;

/**
 * Defers closing a stream or a session. Promises can settle inside nghttp2's read callbacks, and closing
 * there frees a stream that nghttp2 is still reading, which corrupts the heap.
 */
export const outsideReads: (close: () => void) => void = setImmediate;

/** One HTTP/2 session. It keeps the process alive only while someone waits on it. */
export class Connection {
  readonly closed: Promise<void>;
  readonly #session: ClientHttp2Session;
  #maxStreams = assumedStreams;
  #streams = 0;
  #waiters = 0;
  /** A call has started waiting since the server last sent anything. */
  #expecting = false;
  #heard = false;
  #probing = false;
  #closing = false;
  failure: Error | undefined;

  constructor(origin: string) {
    const session = connect(origin, {
      // Past this Node refuses streams, and it never stops counting what a refused request left unsent.
      maxSessionMemory: Number.MAX_SAFE_INTEGER,
      settings: { initialWindowSize: MiB, enablePush: false },
    });
    this.#session = session;
    const watchdog = setInterval(() => this.#probe(), probeMs).unref();
    session.on("connect", () => {
      if (!session.destroyed) session.setLocalWindowSize(16 * MiB);
    });
    session.on("remoteSettings", ({ maxConcurrentStreams }) => {
      this.#maxStreams = maxConcurrentStreams ?? assumedStreams;
    });
    session.on("error", (error) => {
      this.failure = error;
    });
    this.closed = new Promise<void>((resolve) => session.once("close", resolve)).then(() =>
      clearInterval(watchdog),
    );
  }

  /** A stream beyond the server's limit would queue, perhaps behind subscriptions that never end. */
  get hasRoom(): boolean {
    const open = !this.#closing && !this.#session.closed && !this.#session.destroyed;
    return open && this.#streams < this.#maxStreams;
  }

  request(headers: OutgoingHttpHeaders): ClientHttp2Stream {
    const stream = this.#session.request(headers);
    this.#streams++;
    return stream;
  }

  streamClosed(): void {
    this.#streams--;
  }

  heard(): void {
    this.#heard = true;
    this.#expecting = false;
  }

  addWaiter(): void {
    this.#expecting = true;
    if (this.#waiters++ === 0) this.#session.ref();
  }

  removeWaiter(): void {
    if (--this.#waiters > 0) return;
    if (this.#closing) outsideReads(() => this.#session.destroy());
    else this.#session.unref();
  }

  /** Takes no more calls, and closes as soon as nobody waits. */
  close(): void {
    this.#closing = true;
    this.addWaiter();
    this.removeWaiter();
  }

  /** Gives up a connection that has gone silent, so that the next attempt makes a new one. */
  #probe(): void {
    const session = this.#session;
    if (session.destroyed) return;
    if (this.#heard || (this.#waiters === 0 && !this.#expecting)) {
      this.#heard = false;
      this.#probing = false;
    } else if (this.#probing) {
      session.destroy(new Error("the connection has gone silent"));
    } else {
      this.#probing = true;
      if (session.connecting) return;
      session.ping((error) => {
        if (!error) this.heard();
      });
    }
  }
}
