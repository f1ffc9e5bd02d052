/** Enough to keep a server busy, and to let one commit take many. */
const maxInFlight = 128;

/**
 * Limits the batches of deltas that one client has in flight. When the server is the bottleneck, replies wait here,
 * where their batches still grow, and not in its queue, where they would only age.
 */
export class SendWindow {
  #inFlight = 0;
  /** Oldest first. */
  readonly #waiting = new Set<() => void>();

  /** Calls `send` in its turn, unless `signal` aborts first. */
  async run(send: () => Promise<void>, signal: AbortSignal): Promise<void> {
    if (this.#inFlight < maxInFlight) this.#inFlight++;
    else if (!(await this.#turn(signal))) return;
    try {
      await send();
    } finally {
      const [next] = this.#waiting;
      if (next) next();
      else this.#inFlight--;
    }
  }

  #turn(signal: AbortSignal): Promise<boolean> {
    return new Promise((resolve) => {
      const wake = () => {
        this.#waiting.delete(wake);
        signal.removeEventListener("abort", wake);
        resolve(!signal.aborted);
      };
      this.#waiting.add(wake);
      signal.addEventListener("abort", wake);
      if (signal.aborted) wake();
    });
  }
}
