import { InvalidArgumentError, Option } from "commander";
import type { CliCommand } from "./cli-command.js";
import { nonEmpty, wholeNumber } from "./options.js";
import type { Io } from "./terminal.js";

function addLabel(text: string, labels: Record<string, string> = {}): Record<string, string> {
  const [, key, value = ""] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (!key) throw new InvalidArgumentError("Give it as key=value.");
  return { ...labels, [key]: value };
}

function time(text: string): Date {
  const date = new Date(text);
  if (/^\d{4}-\d\d-\d\d/.test(text) && !Number.isNaN(date.getTime())) return date;
  throw new InvalidArgumentError("Give a time such as 2030-01-31 or 2030-01-31T09:00Z.");
}

export function register(program: CliCommand, io: Io): void {
  program
    .command("search")
    .description("find messages and titles by their words")
    .argument("[words...]", "in any order; put a phrase in double quotes")
    .option("--user <id>", "only in this user's conversations", nonEmpty)
    .option("--conversation <id>", "only in this conversation", nonEmpty)
    .option("--tag <tag>", "only in conversations with this tag", nonEmpty)
    .choice("--role <role>", "only messages of this role", ["system", "user", "assistant", "tool"])
    .option("--label <key=value>", "only messages with this label (repeat it for more)", addLabel)
    .option("--since <time>", "only what was made at or after this time; a date alone is in UTC", time)
    .option("--before <time>", "only what was made before this time", time)
    .option("--newest", "the newest first (default: the best first)")
    .option("--one-per-conversation", "only the first hit of each conversation")
    .option("-n, --limit <count>", "the most to show (default: 20)", wholeNumber)
    .addOption(new Option("--all", "no limit").conflicts("limit"))
    .option("--json", "print one hit a line, as JSON")
    .examples(
      "turnstore search refund denver",
      `turnstore search '"travel insurance"' --user user-1 --one-per-conversation`,
      "turnstore search --label rating=down --since 2030-01-01 --all --json",
    )
    .clientAction(async (client, words, options) =>
      (await import("./actions/search.js")).search(client, words.join(" "), options, io),
    );

  program
    .command("reindex")
    .description("build the search index anew")
    .option("--tenant <id>", "only this tenant's part (default: all that the credential reaches)", nonEmpty)
    .examples("turnstore reindex", "turnstore reindex --tenant acme")
    .clientAction(async (client, options) =>
      (await import("./actions/search.js")).reindex(client, options, io),
    );
}
