import type { Command } from "commander";
import { addConnectionOptions, withClient } from "./connection.js";
import { examples, wholeNumber } from "./options.js";
import type { Io } from "./terminal.js";

export function register(program: Command, io: Io): void {
  const command = program
    .command("tail")
    .description("follow a conversation, token by token")
    .argument("<id>", "the conversation, which is waited for if it does not exist yet")
    .option("-n, --limit <count>", "how many earlier messages to begin with", wholeNumber, 10)
    .option("--full", "do not clip long reasoning and tool output on a terminal")
    .option("--json", "print each earlier message, then each frame of the subscription, as a line of JSON");
  addConnectionOptions(command)
    .addHelpText("after", examples("turnstore tail weekend", "turnstore tail weekend -n 0 --json"))
    .action(async (id: string, options) => {
      const { tail } = await import("./actions/tail.js");
      await withClient(options, (client) => tail(client, id, options, io));
    });
}
