import { type Command, Option } from "commander";
import type { createTurnstore } from "../client/node.js";

export type Client = ReturnType<typeof createTurnstore>;

export interface ConnectionOptions {
  url: string;
  token?: string;
}

/** Adds `--url` and `--token` to a command that is a client of a server. */
export function addConnectionOptions(command: Command): Command {
  return command
    .addOption(new Option("--url <url>", "the server").env("TURNSTORE_URL").default("http://127.0.0.1:7420"))
    .addOption(new Option("--token <token>", "an API key or a JWT").env("TURNSTORE_TOKEN"));
}

/** Runs `work` with a client, closes it afterwards, and turns a failed call into a sentence. */
export async function withClient<T>(
  options: ConnectionOptions,
  work: (client: Client) => Promise<T>,
): Promise<T> {
  const { createTurnstore } = await import("../client/node.js");
  const client = createTurnstore({ url: options.url, token: options.token });
  try {
    return await work(client);
  } finally {
    await client.close();
  }
}
