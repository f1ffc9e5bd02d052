import type { UsageTotals } from "../../client/index.js";
import { addDays } from "./days.js";

/** A day, a month or a year. Costs are in nano-dollars. */
export interface SpendBar {
  /** 2030-12-31, 2030-12 or 2030. */
  period: string;
  recorded: number;
  estimated: number;
  priced: number;
  unpriced: number;
}

const mostBars = 100;
const units = [
  ["day", "2030-12-31".length],
  ["month", "2030-12".length],
  ["year", "2030".length],
] as const;

/**
 * One bar for each day from `from` to `to`, those without usage too, or for each month or year if that makes
 * too many. `days` are a report's rows, in order, and an empty limit is the first or last of them.
 */
export function spendBars(days: UsageTotals[], from: string, to: string): { unit: string; bars: SpendBar[] } {
  const calendar: string[] = [];
  const last = to || (days.at(-1)?.day ?? "");
  for (let day = from || days[0]?.day; day && day <= last; day = addDays(day, 1)) calendar.push(day);
  const periodsOf = (length: number) => [...new Set(calendar.map((day) => day.slice(0, length)))];
  const [unit, length] = units.find(([, length]) => periodsOf(length).length <= mostBars) ?? units[2];

  const bars = new Map(
    periodsOf(length).map((period) => [
      period,
      { period, recorded: 0, estimated: 0, priced: 0, unpriced: 0 },
    ]),
  );
  for (const row of days) {
    const bar = bars.get(row.day.slice(0, length));
    if (!bar) continue;
    bar.recorded += Number(row.costNanoUsd);
    bar.estimated += Number(row.estimatedCostNanoUsd);
    bar.priced += row.responses - row.unpricedResponses;
    bar.unpriced += row.unpricedResponses;
  }
  return { unit, bars: [...bars.values()] };
}

const wholeCost = (row: UsageTotals) => row.costNanoUsd + row.estimatedCostNanoUsd;

export const costliestFirst = (rows: UsageTotals[]): UsageTotals[] =>
  rows.toSorted((a, b) => Number(wholeCost(b) - wholeCost(a)) || b.responses - a.responses);
