import { Waiter } from "./waiter.js";

/** Open streams, grouped by what they follow: the key of a head, or a prefix of the change index. */
export class WaiterGroups {
  readonly #byKey = new Map<string, Set<Waiter>>();
  count = 0;

  /** `onEmpty` runs if this waiter is the last to leave its group. */
  join(key: string, signal: AbortSignal, onEmpty?: () => void): Waiter {
    const waiters = this.#byKey.get(key) ?? new Set();
    const waiter = new Waiter(signal, () => {
      this.count--;
      waiters.delete(waiter);
      if (waiters.size > 0) return;
      this.#byKey.delete(key);
      onEmpty?.();
    });
    this.count++;
    this.#byKey.set(key, waiters.add(waiter));
    return waiter;
  }

  wake(key: string, onlyDeltas = false): void {
    for (const waiter of this.#byKey.get(key) ?? []) if (!onlyDeltas || !waiter.skipsDeltas) waiter.wake();
  }

  *all(): Generator<Waiter> {
    for (const waiters of this.#byKey.values()) yield* waiters;
  }
}
