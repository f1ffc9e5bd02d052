import { type GetUsageRequest, UsageGroup, UsageGroupSchema } from "../../common/api.js";
import { checkCount, checkEnum, checkOptionalId } from "../../domain/checks.js";
import { invalid } from "../../domain/errors.js";
import { checkIndexedTime, microsOf } from "../../domain/time.js";
import { type Caller, userFor } from "../call.js";
import { Calendar } from "./calendar.js";
import { DAY_MS, QUARTER_MS } from "./periods.js";

/** A checked GetUsageRequest. */
export class Query {
  readonly userId: string | undefined;
  readonly byUser: boolean;
  readonly startMs: number;
  readonly endMs: number;
  /** Set if the report is by day. */
  readonly #calendar: Calendar | undefined;

  constructor({ userId, startTime, endTime, groupBy, timeZone }: GetUsageRequest, caller: Caller) {
    checkOptionalId("user_id", userId);
    checkIndexedTime("start_time", startTime);
    checkIndexedTime("end_time", endTime);
    checkCount("group_by", groupBy.length, UsageGroupSchema.values.length - 1);
    for (const [index, group] of groupBy.entries())
      checkEnum(`group_by[${index}]`, UsageGroupSchema, group, true);
    const start = startTime ? microsOf(startTime) / 1000 : 0;
    const end = endTime ? microsOf(endTime) / 1000 : Number.POSITIVE_INFINITY;
    if (end < start) throw invalid("end_time", "is before start_time");
    const byDay = groupBy.includes(UsageGroup.DAY);
    const calendar = byDay || timeZone ? new Calendar(timeZone || "UTC") : undefined;

    this.userId = userFor(caller, "user_id", userId) || undefined;
    this.byUser = groupBy.includes(UsageGroup.USER);
    this.startMs = Math.floor(start / QUARTER_MS) * QUARTER_MS;
    this.endMs = Math.ceil(end / QUARTER_MS) * QUARTER_MS;
    this.#calendar = byDay ? calendar : undefined;
  }

  overlaps(startMs: number, lengthMs: number): boolean {
    return startMs < this.endMs && startMs + lengthMs > this.startMs;
  }

  /** Whether all of a period belongs to the same rows, so that its sums need not be split. */
  takesWhole(startMs: number, lengthMs: number): boolean {
    if (lengthMs === QUARTER_MS) return true;
    if (startMs < this.startMs || startMs + lengthMs > this.endMs) return false;
    if (!this.#calendar) return true;
    return lengthMs <= DAY_MS && this.dayAt(startMs) === this.dayAt(startMs + lengthMs - QUARTER_MS);
  }

  /** Empty unless the report is by day. */
  dayAt(timeMs: number): string {
    return this.#calendar?.dayAt(timeMs) ?? "";
  }
}
