import {
  type Duration,
  durationMs,
  type Timestamp,
  timestampDate,
  timestampMs,
} from "@bufbuild/protobuf/wkt";
import { type Message, type Part, Role, type Usage, type UsageTotals } from "../../client/index.js";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const cents = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const fraction = new Intl.NumberFormat("en", {
  style: "currency",
  currency: "USD",
  maximumSignificantDigits: 3,
});
const dateAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const timeOnly = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

export const count = (value: number | bigint): string => whole.format(value);

export const compact = (value: number | bigint): string => short.format(value);

export const plural = (value: number, noun: string): string =>
  `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export function dollars(nanoUsd: number | bigint): string {
  const amount = Number(nanoUsd) / 1e9;
  return (amount >= 0.1 ? cents : fraction).format(amount);
}

/** What stands for a figure that was not recorded. */
export const unknown = "unknown";

/** A recorded cost with its estimated part, which `~` marks. Empty if there is neither. */
export function cost({ costNanoUsd, estimatedCostNanoUsd = 0n }: Usage | UsageTotals): string {
  const whole = costNanoUsd + estimatedCostNanoUsd;
  return whole ? `${estimatedCostNanoUsd ? "~" : ""}${dollars(whole)}` : "";
}

/** The responses of a model that is priced at zero cost nothing. Those without a price are unknown. */
export const totalCost = (totals: UsageTotals): string =>
  cost(totals) || (totals.unpricedResponses > 0 ? unknown : dollars(0));

/** Zero tokens in and out means that none were reported, as for a streamed reply with timings alone. */
export const tokenCount = (totals: UsageTotals, kind: keyof UsageTotals & `${string}Tokens`): string =>
  totals.inputTokens || totals.outputTokens ? count(totals[kind]) : unknown;

export function bytes(size: number): string {
  if (size < 1000) return plural(size, "byte");
  const [unit, scale] = size < 999_950 ? ["kB", 1e3] : ["MB", 1e6];
  return `${short.format(size / scale)} ${unit}`;
}

/** A measured time. */
export function millis(ms: number): string {
  if (Math.round(ms) < 1000) return `${Math.round(ms)} ms`;
  const tenths = Math.round(ms / 100);
  if (tenths < 600) return `${tenths / 10} s`;
  const seconds = Math.round(ms / 1000);
  return seconds < 3600 ? inTwoUnits(seconds, "min", "s") : inTwoUnits(Math.round(seconds / 60), "h", "min");
}

const inTwoUnits = (value: number, large: string, small: string): string =>
  `${count(Math.floor(value / 60))} ${large}${value % 60 ? ` ${value % 60} ${small}` : ""}`;

/** A distance from now, in one unit. */
function roughly(ms: number): string {
  const minutes = Math.round(ms / 60_000);
  if (minutes < 60) return `${minutes} min`;
  return minutes < 48 * 60 ? `${Math.round(minutes / 60)} h` : `${count(minutes / (24 * 60))} days`;
}

export const duration = (value?: Duration): string => (value ? millis(durationMs(value)) : "");

export const fullTime = (time?: Timestamp): string => (time ? dateAndTime.format(timestampDate(time)) : "");

/** Without the date, if that is today's. */
export function clockTime(time?: Timestamp): string {
  const today = time && timestampDate(time).toDateString() === new Date().toDateString();
  return today ? timeOnly.format(timestampDate(time)) : fullTime(time);
}

/** Names 2030-12-31, 2030-12 or 2030. A short day has no year. */
export function periodName(period: string, length: "short" | "long" = "long"): string {
  const [, month, day] = period.split("-");
  return new Date(period).toLocaleDateString(undefined, {
    timeZone: "UTC",
    year: day && length === "short" ? undefined : "numeric",
    month: month ? "short" : undefined,
    day: day ? "numeric" : undefined,
  });
}

export function ago(time: Timestamp, now: number): string {
  const ms = now - timestampMs(time);
  return ms < 60_000 ? "just now" : `${roughly(ms)} ago`;
}

export function fromNow(time: Timestamp, now: number): string {
  const ms = timestampMs(time) - now;
  return ms < 60_000 ? "in < 1 min" : `in ${roughly(ms)}`;
}

/** An enum value's name in lower case, or its number if this page does not know it. */
export const enumLabel = (names: Record<number, string>, value: number): string =>
  names[value]?.toLowerCase().replaceAll("_", " ") ?? String(value);

export const roleOf = (message: Message): string => enumLabel(Role, message.role);

/** A one-line preview of a message. */
export const preview = (message: Message): string =>
  previewParts(message.parts) || (message.redacted ? "[redacted]" : "");

function previewParts(parts: Part[]): string {
  const said = parts.filter(({ kind }) => kind.case !== "reasoning");
  return oneLine((said.length > 0 ? said : parts).slice(0, 8).map(previewPart).join(" "));
}

export const oneLine = (text: string): string => text.slice(0, 300).replace(/\s+/g, " ").trim();

export function previewPart({ kind }: Part): string {
  switch (kind.case) {
    case "text":
    case "json":
      return oneLine(kind.value);
    case "reasoning":
      return oneLine(kind.value.text) || "[reasoning]";
    case "toolCall":
    case "partialToolCall":
      return `${kind.value.name}(${oneLine(kind.value.arguments)})`;
    case "toolResult":
      return previewParts(kind.value.parts);
    case "media":
      return `[${kind.value.filename || kind.value.mediaType || "file"}]`;
    default:
      return "[provider block]";
  }
}
