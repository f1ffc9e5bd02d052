import { type Command, Option } from "commander";
import { lifetime, parseAs } from "../server/settings.js";
import { addConnectionOptions, withClient } from "./connection.js";
import { examples, nonEmpty } from "./options.js";
import type { Io } from "./terminal.js";

const actions = () => import("./actions/keys.js");

export function register(program: Command, io: Io): void {
  const keys = program
    .command("keys")
    .description("make, list and revoke API keys")
    .addHelpText(
      "after",
      `\nThese take the server's operator token, or an admin key for its own tenant.\n${examples(
        'turnstore keys create --tenant acme --role write --token "$TURNSTORE_OPERATOR_TOKEN"',
        "turnstore keys list",
        "turnstore keys revoke 3f9c2a7be1d04c58",
      )}`,
    );

  const create = keys
    .command("create")
    .description("make a key and print its token, which cannot be shown again")
    .addOption(
      new Option("--role <role>", "what it may do").choices(["read", "write", "admin"]).makeOptionMandatory(),
    )
    .option("--tenant <id>", 'whose data it reaches (default: yours, or "default")', nonEmpty)
    .option("--name <label>", "a label for people")
    .option("--ttl <time>", "how long it works, such as 90d (default: until revoked)", (text) =>
      parseAs(lifetime, "--ttl", text),
    )
    .option("--json", "print the key and its token as JSON");
  addConnectionOptions(create).action((options) =>
    withClient(options, async (client) => (await actions()).createKey(client, options, io)),
  );

  const list = keys
    .command("list")
    .description("list keys, without their tokens")
    .option("--tenant <id>", "only this tenant's", nonEmpty)
    .option("--json", "print one key a line, as JSON");
  addConnectionOptions(list).action((options) =>
    withClient(options, async (client) => (await actions()).listKeys(client, options, io)),
  );

  const revoke = keys
    .command("revoke")
    .description("delete a key and end its streams")
    .argument("<id>", "the key's id, or its whole token");
  addConnectionOptions(revoke).action((id: string, options) =>
    withClient(options, async (client) => (await actions()).revokeKey(client, id, io)),
  );
}
