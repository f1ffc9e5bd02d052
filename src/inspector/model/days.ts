// Calendar days in the browser's time zone, written as 2030-12-31.
import { type Timestamp, timestampFromMs } from "@bufbuild/protobuf/wkt";

export const timeZone = new Intl.DateTimeFormat().resolvedOptions().timeZone;

/** The days that the server takes. */
export const dayLimits = { min: "1970-01-02", max: "2199-12-30" };

/** Swedish dates are ISO dates. */
export const today = (): string => new Date().toLocaleDateString("sv");

export const addDays = (day: string, days: number): string =>
  new Date(Date.parse(day) + days * 86_400_000).toISOString().slice(0, 10);

/** The day itself, or "" if it is none or out of range, as while its year is being typed. */
export const validDay = (text = ""): string =>
  new Date(text).toJSON()?.slice(0, 10) === text && text >= dayLimits.min && text <= dayLimits.max
    ? text
    : "";

/** A request's times for the days `from` to `to`, both included. An empty one sets no limit. */
export function timesOf(from: string, to: string): { startTime?: Timestamp; endTime?: Timestamp } {
  const startOf = (day: string) => timestampFromMs(Date.parse(`${day}T00:00`));
  return { startTime: from ? startOf(from) : undefined, endTime: to ? startOf(addDays(to, 1)) : undefined };
}
