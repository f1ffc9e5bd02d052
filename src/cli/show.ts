import { type Command, Option } from "commander";
import { addConnectionOptions, withClient } from "./connection.js";
import { examples, wholeNumber } from "./options.js";
import type { Io } from "./terminal.js";

export function register(program: Command, io: Io): void {
  const command = program
    .command("show")
    .description("print a conversation's transcript, or draw its tree")
    .argument("<id>", "the conversation")
    .addOption(new Option("--tree", "every message on one line, forks included").conflicts(["leaf", "limit"]))
    .option("--leaf <message-id>", "the chain that ends here, instead of the active one")
    .option("-n, --limit <count>", "only the last so many messages", wholeNumber)
    .option("--full", "do not clip long reasoning and tool output on a terminal")
    .option("--json", "print the conversation and its messages as one JSON object");
  addConnectionOptions(command)
    .addHelpText(
      "after",
      examples(
        "turnstore show weekend",
        "turnstore show slow-checkout --tree",
        "turnstore show weekend --json | jq '.messages[-1]'",
      ),
    )
    .action(async (id: string, options) => {
      const { show } = await import("./actions/show.js");
      await withClient(options, (client) => show(client, id, options, io));
    });
}
