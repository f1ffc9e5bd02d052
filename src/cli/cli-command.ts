import { Command, Option, type OptionValues } from "commander";
import type { Turnstore } from "../client/node.js";

const firstAnswerMs = 10_000;

/** The command's arguments, then its options. */
type ActionArguments = Parameters<Parameters<Command["action"]>[0]>;

/** commander's Command, with shorthands for what most of our commands declare. */
export class CliCommand extends Command {
  override createCommand(name?: string): CliCommand {
    return new CliCommand(name);
  }

  /** An option that takes one of these values. */
  choice(flags: string, description: string, choices: readonly string[]): this {
    return this.addOption(new Option(flags, description).choices(choices));
  }

  /** The end of its `--help`. */
  examples(...lines: string[]): this {
    return this.addHelpText("after", `\nExamples:\n${lines.map((line) => `  ${line}`).join("\n")}`);
  }

  /** As `action`, but adds `--url` and `--token`, and passes a client of that server first. */
  clientAction(action: (client: Turnstore, ...args: ActionArguments) => Promise<void>): this {
    const url = new Option("--url <url>", "the server").env("TURNSTORE_URL").default("http://127.0.0.1:7420");
    return this.addOption(url)
      .addOption(new Option("--token <token>", "an API key or a JWT").env("TURNSTORE_TOKEN"))
      .action((...args) => withClient(this.opts(), (client) => action(client, ...args)));
  }
}

/** Runs `work` with a client, and closes it afterwards. */
async function withClient(
  { url, token }: OptionValues,
  work: (client: Turnstore) => Promise<void>,
): Promise<void> {
  const { createTurnstore, ErrorReason, hasReason } = await import("../client/node.js");
  const client = createTurnstore({ url: url.includes("://") ? url : `http://${url}`, token });
  try {
    // Later calls retry while a server restarts. This one does not, so a wrong URL fails at once.
    await client
      .listConversations({ pageSize: 1 }, { retryMs: 0, timeoutMs: firstAnswerMs })
      .catch((error) => {
        if (!hasReason(error, ErrorReason.UNSPECIFIED)) return;
        throw new Error(`${error.message}. Start a server with \`turnstore serve\`, or name one with --url`);
      });
    await work(client);
  } catch (error) {
    if (!hasReason(error, ErrorReason.UNAUTHENTICATED)) throw error;
    throw new Error(`${error.message} (give it with --token or TURNSTORE_TOKEN)`);
  } finally {
    await client.close();
  }
}
