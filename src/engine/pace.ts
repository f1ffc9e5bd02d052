const PER_TURN = 8;

/**
 * Lets a burst of requests begin a few at a time, with a turn of the event loop in between. The first ones
 * are then with the store, or back with their callers, while this process works on the rest. Taken all at
 * once, they move as a convoy, and caller, server and store each wait for the other two.
 */
export class Pace {
  readonly #waiting: (() => void)[] = [];
  #begun = 0;

  /** Undefined if there is no need to wait. */
  turn(): Promise<void> | undefined {
    if (this.#begun === 0) this.#endTurnSoon();
    if (this.#begun++ < PER_TURN) return undefined;
    return new Promise((resolve) => this.#waiting.push(resolve));
  }

  /** The second hop lets the store's batch, which is sent on the first, go ahead. */
  #endTurnSoon(): void {
    setImmediate(setImmediate, () => {
      // A long queue goes by halves, or it would starve whenever other work makes the turns long.
      const next = this.#waiting.splice(0, Math.max(PER_TURN, this.#waiting.length / 2));
      this.#begun = next.length;
      if (next.length > 0) this.#endTurnSoon();
      for (const begin of next) begin();
    });
  }
}
