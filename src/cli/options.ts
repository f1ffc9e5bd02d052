import { InvalidArgumentError } from "commander";
import { formatsByName } from "../common/formats.js";
import { parseLabel } from "../common/labels.js";

export const fileFormats = ["turnstore", ...formatsByName.keys()];

export function wholeNumber(text: string): number {
  if (!/^\d{1,15}$/.test(text)) throw new InvalidArgumentError("Give a whole number.");
  return Number(text);
}

/** An empty filter means "all" to the server, which an unset shell variable must not. */
export function nonEmpty(text: string): string {
  if (text === "") throw new InvalidArgumentError("It may not be empty.");
  return text;
}

export function addLabel(text: string, labels: Record<string, string> = {}): Record<string, string> {
  const [key, value] = parseLabel(text);
  if (!key || value === undefined) throw new InvalidArgumentError("Give it as key=value.");
  return { ...labels, [key]: value };
}

/** `Date` alone would take 31 February for a day in March. */
const isDate = (text: string) => new Date(text).toJSON()?.slice(0, 10) === text;

export function time(text: string): Date {
  const date = new Date(text);
  if (isDate(text.slice(0, 10)) && !Number.isNaN(date.getTime())) return date;
  throw new InvalidArgumentError("Give a time such as 2030-01-31 or 2030-01-31T09:00Z.");
}

export function groups(text: string): string[] {
  const names = text.split(",").map((name) => name.trim());
  if (!names.every((name) => ["day", "model", "user"].includes(name)))
    throw new InvalidArgumentError("Give any of day, model and user, with commas between.");
  return [...new Set(names)];
}

export function date(text: string): string {
  if (!isDate(text)) throw new InvalidArgumentError("Give a date such as 2025-12-31.");
  return text;
}
