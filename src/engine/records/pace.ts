/** The unit is one write of a stream. A unary call counts for many, because its framing costs far more. */
const WORK_PER_TURN = 128;
const UNARY_CALL = 16;

/** Shares the event loop between requests. */
export class Pace {
  readonly #waiting: { readonly work: number; readonly begin: () => void }[] = [];
  #begun = 0;

  /**
   * Lets a burst of requests begin a few at a time. The first ones are then with the store, or back with their
   * callers, while this process works on the rest. Undefined if there is no need to wait.
   */
  turn(work = UNARY_CALL): Promise<void> | undefined {
    if (this.#begun === 0) this.#endTurnSoon();
    if (this.#begun >= WORK_PER_TURN) return new Promise((begin) => this.#waiting.push({ work, begin }));
    this.#begun += work;
    return undefined;
  }

  /** Two hops, because the store sends its batch on the first. */
  #endTurnSoon(): void {
    setImmediate(setImmediate, () => {
      let count = 0;
      this.#begun = 0;
      for (const { work, begin } of this.#waiting) {
        // At least half of the queue begins, or it would starve whenever other work makes the turns long.
        if (this.#begun >= WORK_PER_TURN && 2 * count >= this.#waiting.length) break;
        this.#begun += work;
        count++;
        begin();
      }
      if (this.#waiting.splice(0, count).length > 0) this.#endTurnSoon();
    });
  }
}
