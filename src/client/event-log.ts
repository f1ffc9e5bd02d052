import type { Format } from "../common/api.js";

const batchEvents = 1_000;
const batchCharacters = 512 * 1024;

/** A provider's events for a live reply, by index. */
export class EventLog {
  readonly #events: string[] = [];

  constructor(readonly format: Format) {}

  get length(): number {
    return this.#events.length;
  }

  add(json: string): void {
    this.#events.push(json);
  }

  /** As many events from `index` on as suit one request. */
  take(index: number): string[] {
    return fitting(this.#events.slice(index, index + batchEvents));
  }

  /** The event at `index`, and as many of the last as suit one request. A stream has its usage at its ends. */
  ends(index: number): string[] {
    const last = this.#events.slice(Math.max(index + 1, this.length - batchEvents));
    return [...this.#events.slice(index, index + 1), ...fitting(last.reverse()).reverse()];
  }
}

function fitting(events: readonly string[]): string[] {
  const batch: string[] = [];
  let size = 0;
  for (const event of events) {
    if (size > 0 && size + event.length > batchCharacters) break;
    batch.push(event);
    size += event.length;
  }
  return batch;
}
