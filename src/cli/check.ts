import type { Command } from "commander";
import { addConnectionOptions, withClient } from "./connection.js";
import { examples, nonEmpty } from "./options.js";
import type { Io } from "./terminal.js";

export function register(program: Command, io: Io): void {
  const command = program
    .command("check")
    .description("read the whole store and name what is damaged")
    .option("--tenant <id>", "only this tenant (default: all that the credential reaches)", nonEmpty)
    .option("--json", "print one damaged conversation or session a line, as JSON");
  addConnectionOptions(command)
    .addHelpText("after", examples("turnstore check", "turnstore check --json | jq -r .conversationId"))
    .action(async (options) => {
      const { check } = await import("./actions/check.js");
      await withClient(options, (client) => check(client, options, io));
    });
}
