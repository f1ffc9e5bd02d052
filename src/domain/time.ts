import type { Duration, Timestamp } from "@bufbuild/protobuf/wkt";
import { invalid } from "./errors.js";

const MILLION = 1_000_000;
const YEAR_1 = -62_135_596_800n;
const YEAR_9999 = 253_402_300_799n;
const YEAR_2200 = 7_258_118_400n;
const CENTURY_SECONDS = 100n * 365n * 86_400n;

function split(micros: number): { seconds: bigint; nanos: number } {
  return { seconds: BigInt(Math.floor(micros / MILLION)), nanos: (micros % MILLION) * 1000 };
}

export function timestampOfMicros(micros: number): Timestamp {
  return { $typeName: "google.protobuf.Timestamp", ...split(micros) };
}

export function durationOfMicros(micros: number): Duration {
  return { $typeName: "google.protobuf.Duration", ...split(Math.round(micros)) };
}

export const timestampOfMs = (ms: number): Timestamp => timestampOfMicros(ms * 1000);
export const durationOfMs = (ms: number): Duration => durationOfMicros(ms * 1000);

export function microsOf(time: Timestamp | Duration): number {
  return Number(time.seconds) * MILLION + Math.floor(time.nanos / 1000);
}

/** Rounded up, so that a short duration does not become none. */
export function msOf(duration: Duration): number {
  return Number(duration.seconds) * 1000 + Math.ceil(duration.nanos / MILLION);
}

function within(time: Timestamp | Duration | undefined, least: bigint, most: bigint): boolean {
  return !time || (time.seconds >= least && time.seconds <= most && time.nanos >= 0 && time.nanos < 1e9);
}

export function checkTimestamp(field: string, time: Timestamp | undefined): void {
  if (!within(time, YEAR_1, YEAR_9999)) throw invalid(field, "give a time in the years 1 to 9999");
}

/** A time that goes into an index, as a whole number of microseconds. */
export function checkIndexedTime(field: string, time: Timestamp | undefined): void {
  if (!within(time, 0n, YEAR_2200)) throw invalid(field, "give a time in the years 1970 to 2199");
}

export function checkDuration(field: string, duration: Duration | undefined): void {
  if (!within(duration, 0n, CENTURY_SECONDS)) throw invalid(field, "give a duration from zero to 100 years");
}
