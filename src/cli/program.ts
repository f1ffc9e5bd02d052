import { createRequire } from "node:module";
import { CommanderError } from "commander";
import { CliCommand } from "./cli-command.js";
import { addClientCommands } from "./commands.js";
import { addServeCommand } from "./serve.js";
import { type Io, isClosedPipe, oneLine } from "./terminal.js";

const { version } = createRequire(import.meta.url)("turnstore/package.json") as { version: string };

/** Runs one command line, and returns its exit code. A command fails by throwing. */
export async function run(args: string[], io: Io): Promise<number> {
  const program = new CliCommand("turnstore")
    .description("Keeps the state of LLM conversations.")
    .version(version)
    .exitOverride()
    .configureOutput({
      writeOut: (text) => io.stdout.write(text),
      writeErr: (text) => io.stderr.write(text),
      outputError: (text, write) => write(`turnstore: ${oneLine(text.replace(/^error: /, ""))}\n`),
    });
  addServeCommand(program, io);
  addClientCommands(program, io);
  try {
    await program.parseAsync(args, { from: "user" });
    return 0;
  } catch (error) {
    if (error instanceof CommanderError) return error.exitCode;
    if (isClosedPipe(error)) return 0;
    io.stderr.write(`turnstore: ${oneLine(error instanceof Error ? error.message : String(error))}\n`);
    return 1;
  }
}
