import { InvalidArgumentError } from "commander";
import type { CliCommand } from "./cli-command.js";
import { nonEmpty } from "./options.js";
import type { Io } from "./terminal.js";

function groups(text: string): string[] {
  const names = text.split(",").map((name) => name.trim());
  if (!names.every((name) => ["day", "model", "user"].includes(name)))
    throw new InvalidArgumentError("Give any of day, model and user, with commas between.");
  return [...new Set(names)];
}

function date(text: string): string {
  if (new Date(text).toJSON()?.slice(0, 10) !== text)
    throw new InvalidArgumentError("Give a date such as 2025-12-31.");
  return text;
}

export function register(program: CliCommand, io: Io): void {
  program
    .command("usage")
    .description("report tokens and cost, deleted conversations included")
    .option("--by <groups>", "any of day, model and user", groups, ["model"])
    .option("--user <id>", "only this user's", nonEmpty)
    .option("--from <date>", "from this day on", date)
    .option("--to <date>", "up to and including this day", date)
    .option("--time-zone <name>", "where days begin (default: this machine's)", nonEmpty)
    .option("--json", "print one row a line, as JSON")
    .examples(
      "turnstore usage --by day,model",
      "turnstore usage --by user --from 2025-12-01 --to 2025-12-31 --json",
    )
    .clientAction(async (client, options) => (await import("./actions/usage.js")).usage(client, options, io));
}
