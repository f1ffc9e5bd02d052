import { InvalidArgumentError } from "commander";
import { formatsByName } from "../common/formats.js";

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
