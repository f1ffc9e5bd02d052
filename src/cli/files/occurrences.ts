/**
 * Counts how often each digest has been seen. A Map would take ten times the memory for a file of millions
 * of lines, so first sightings stand in a typed hash table of 64-bit prefixes.
 */
export class Occurrences {
  #slots = new BigUint64Array(1024);
  #size = 0;
  readonly #repeats = new Map<bigint, number>();

  /** Counts one more, and returns how many there have been. */
  add(digest: Buffer): number {
    // Zero marks a free slot.
    const key = digest.readBigUInt64BE() || 1n;
    if (this.#insert(key)) {
      if (++this.#size > this.#slots.length * 0.75) this.#grow();
      return 1;
    }
    const count = (this.#repeats.get(key) ?? 1) + 1;
    this.#repeats.set(key, count);
    return count;
  }

  #insert(key: bigint): boolean {
    const slots = this.#slots;
    for (let at = Number(key % BigInt(slots.length)); slots[at] !== key; at = (at + 1) % slots.length) {
      if (slots[at] === 0n) {
        slots[at] = key;
        return true;
      }
    }
    return false;
  }

  #grow(): void {
    const old = this.#slots;
    this.#slots = new BigUint64Array(old.length * 2);
    for (const key of old) if (key !== 0n) this.#insert(key);
  }
}
