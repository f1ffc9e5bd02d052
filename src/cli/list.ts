import { type Command, Option } from "commander";
import { addConnectionOptions, withClient } from "./connection.js";
import { examples, nonEmpty, wholeNumber } from "./options.js";
import type { Io } from "./terminal.js";

export function register(program: Command, io: Io): void {
  const command = program
    .command("list")
    .description("list conversations, the most recently active first")
    .option("--user <id>", "only this user's", nonEmpty)
    .option("--session <id>", "only this session's", nonEmpty)
    .option("--tag <tag>", "only those with this tag", nonEmpty)
    .addOption(
      new Option("--status <status>", "only those with this status").choices([
        "active",
        "completed",
        "archived",
      ]),
    )
    .option("-n, --limit <count>", "the most to list (default: 50 on a terminal, else all)", wholeNumber)
    .addOption(new Option("--all", "no limit").conflicts("limit"))
    .option("--json", "print one conversation a line, as JSON");
  addConnectionOptions(command)
    .addHelpText("after", examples("turnstore list", "turnstore list --user user-1 --json | jq -r .id"))
    .action(async (options) => {
      const { list } = await import("./actions/list.js");
      await withClient(options, (client) => list(client, options, io));
    });
}
