import type { CliCommand } from "./cli-command.js";
import { nonEmpty } from "./options.js";
import type { Io } from "./terminal.js";

export function register(program: CliCommand, io: Io): void {
  program
    .command("redact")
    .description("replace or delete one message for good, in every branch too")
    .argument("<id>", "the conversation")
    .argument("<message-id>", "the message; `show --tree` lists the ids")
    .option("--text <text>", "what the message says from now on; without it, it is deleted", nonEmpty)
    .option("--json", "print the message as it is now")
    .examples("turnstore redact weekend m1", 'turnstore redact weekend m1 --text "My card is [removed]."')
    .clientAction(async (client, id, messageId, options) =>
      (await import("./actions/redact.js")).redact(client, id, messageId, options, io),
    );
}
