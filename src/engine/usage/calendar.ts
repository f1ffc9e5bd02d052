import { invalid, quote } from "../../domain/errors.js";
import { DAY_MS } from "./periods.js";

/** Tells the day of a time in one time zone. Intl is slow, so it is asked about once for each day. */
export class Calendar {
  readonly #format: Intl.DateTimeFormat;
  readonly #offsets = new Map<number, number>();
  readonly #dates = new Map<number, string>();

  constructor(timeZone: string) {
    try {
      // Swedish dates and times are ISO's.
      this.#format = new Intl.DateTimeFormat("sv", { timeZone, dateStyle: "short", timeStyle: "medium" });
    } catch {
      throw invalid("time_zone", `${quote(timeZone)} is unknown; give an IANA name such as Asia/Kolkata`);
    }
  }

  /** Such as 2030-01-31. */
  dayAt(timeMs: number): string {
    const midnight = timeMs - (timeMs % DAY_MS);
    const offset = this.#offsetAt(midnight);
    const clocksChange = offset !== this.#offsetAt(midnight + DAY_MS);
    const local = timeMs + (clocksChange ? this.#offsetAt(timeMs - (timeMs % 1000)) : offset);
    const day = Math.floor(local / DAY_MS);
    const date = this.#dates.get(day) ?? new Date(local).toISOString().slice(0, 10);
    this.#dates.set(day, date);
    return date;
  }

  /** How far the zone is ahead of UTC at a whole second. */
  #offsetAt(timeMs: number): number {
    const offset =
      this.#offsets.get(timeMs) ?? Date.parse(`${this.#format.format(timeMs).replace(" ", "T")}Z`) - timeMs;
    this.#offsets.set(timeMs, offset);
    return offset;
  }
}
