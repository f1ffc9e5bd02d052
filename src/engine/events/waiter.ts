import { ErrorReason } from "../../common/api.js";
import { TurnstoreError } from "../../domain/errors.js";

/**
 * What a stream waits on between frames. It queues nothing: waking it only tells the stream to look again, so
 * a stalled reader costs no memory.
 */
export class Waiter {
  /** A commit of deltas alone does not wake it. */
  skipsDeltas = false;
  #woken = false;
  #closed = false;
  #resume: (() => void) | undefined;
  #sentAt = performance.now();

  /** `leave` runs once, on the signal too: a stalled stream that is dropped never reaches its `finally`. */
  constructor(
    private readonly signal: AbortSignal,
    private readonly leave: () => void,
  ) {
    signal.throwIfAborted();
    signal.addEventListener("abort", this.close);
  }

  readonly close = (): void => {
    if (this.#closed) return;
    this.#closed = true;
    this.signal.removeEventListener("abort", this.close);
    this.leave();
    this.wake();
  };

  wake(): void {
    this.#woken = true;
    this.#resume?.();
  }

  /** Returns once there has been a wake since it last returned. */
  async woken(): Promise<void> {
    if (!this.#woken)
      await new Promise<void>((resolve) => {
        this.#resume = resolve;
      });
    this.#resume = undefined;
    this.#woken = false;
    this.throwIfClosed();
  }

  throwIfClosed(): void {
    if (!this.#closed) return;
    this.signal.throwIfAborted();
    throw new TurnstoreError(
      ErrorReason.SHUTTING_DOWN,
      "the server is shutting down; resume from your cursor",
    );
  }

  sent(): void {
    this.#sentAt = performance.now();
  }

  silentFor(ms: number): boolean {
    return performance.now() - this.#sentAt >= ms;
  }
}
