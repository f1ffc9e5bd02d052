import type { Command } from "commander";
import { addConnectionOptions, withClient } from "./connection.js";
import { examples, nonEmpty } from "./options.js";
import type { Io } from "./terminal.js";

export function register(program: Command, io: Io): void {
  const command = program
    .command("backup")
    .description("copy a running server's folder store, consistent and compacted")
    .argument("<folder>", "a new or empty folder on this machine", nonEmpty);
  addConnectionOptions(command)
    .addHelpText(
      "after",
      examples("turnstore backup backups/monday", "turnstore serve --store backups/monday"),
    )
    .action(async (folder: string, options) => {
      const { backup } = await import("./actions/backup.js");
      await withClient(options, (client) => backup(client, folder, io));
    });
}
