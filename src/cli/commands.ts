import { Option } from "commander";
import { lifetime, parseAs } from "../server/settings.js";
import type { CliCommand } from "./cli-command.js";
import { addLabel, date, fileFormats, groups, nonEmpty, time, wholeNumber } from "./options.js";
import { sources } from "./sources/index.js";
import type { Io } from "./terminal.js";

/** Declares the commands that call a server. Each loads its action only when it runs, to keep start-up fast. */
export function addClientCommands(program: CliCommand, io: Io): void {
  program
    .command("import")
    .summary("read conversations from exports, logs and data sets")
    .description(
      "Reads conversations from JSON, JSON Lines or zip files, and prints their ids in file order. " +
        "A bad conversation is named while the rest go in. Running it again adds nothing.",
    )
    .argument("[file...]", "the files; - or none for standard input")
    .choice("--format <format>", "what the files hold (default: detected)", [
      ...fileFormats,
      ...Object.keys(sources),
    ])
    .option("--user <id>", "make this user the owner of all that is imported", nonEmpty)
    .option("--repair", "drop tool results that answer no call, with a note")
    .examples(
      "turnstore import samples/chat.jsonl",
      "turnstore import chatgpt-export.zip --user user-1",
      "turnstore import ~/.claude/projects/*/*.jsonl",
      "turnstore export --url http://old:7420 | turnstore import --url http://new:7420",
    )
    .hook("preAction", ({ args: files }) => {
      if (files.length === 0 && io.stdin.isTTY)
        throw new Error("name a file to import, or - for standard input");
    })
    .clientAction(async (client, files, options) =>
      (await import("./actions/import.js")).importFiles(
        client,
        files.length > 0 ? files : ["-"],
        options,
        io,
      ),
    );

  program
    .command("export")
    .summary("print conversations as JSON Lines")
    .description(
      "Prints one conversation a line. The turnstore format is complete: trees, state, documents, sessions and times. " +
        "A provider's format holds the active chain.",
    )
    .argument("[id...]", "the conversations (default: all, oldest first)")
    .addOption(new Option("--format <format>", "what to write").choices(fileFormats).default("turnstore"))
    .option("--user <id>", "only this user's", nonEmpty)
    .option("--session <id>", "only this session's", nonEmpty)
    .examples("turnstore export > everything.jsonl", "turnstore export weekend --format anthropic")
    .hook("preAction", (command) => {
      const { user, session } = command.opts();
      if (command.args.length > 0 && (user || session))
        throw new Error("give conversation ids, or --user and --session, but not both");
    })
    .clientAction(async (client, ids, options) =>
      (await import("./actions/export.js")).exportLines(client, ids, options, io),
    );

  program
    .command("list")
    .description("list conversations, the most recently active first")
    .option("--user <id>", "only this user's", nonEmpty)
    .option("--session <id>", "only this session's", nonEmpty)
    .option("--tag <tag>", "only those with this tag", nonEmpty)
    .choice("--status <status>", "only those with this status", ["active", "completed", "archived"])
    .option("-n, --limit <count>", "the most to list (default: 50 on a terminal, else all)", wholeNumber)
    .addOption(new Option("--all", "no limit").conflicts("limit"))
    .option("--json", "print one conversation a line, as JSON")
    .examples("turnstore list", "turnstore list --user user-1 --json | jq -r .id")
    .clientAction(async (client, options) => (await import("./actions/list.js")).list(client, options, io));

  program
    .command("search")
    .description("find messages and titles by their words")
    .argument("[words...]", "in any order; put a phrase in double quotes")
    .option("--user <id>", "only in this user's conversations", nonEmpty)
    .option("--conversation <id>", "only in this conversation", nonEmpty)
    .option("--tag <tag>", "only in conversations with this tag", nonEmpty)
    .choice("--role <role>", "only messages of this role", ["system", "user", "assistant", "tool"])
    .option("--label <key=value>", "only messages with this label (repeat it for more)", addLabel)
    .option("--since <time>", "only what was made at or after this time; a date alone is in UTC", time)
    .option("--before <time>", "only what was made before this time", time)
    .option("--newest", "the newest first (default: the best first)")
    .option("--one-per-conversation", "only the first hit of each conversation")
    .option("-n, --limit <count>", "the most to show (default: 20)", wholeNumber)
    .addOption(new Option("--all", "no limit").conflicts("limit"))
    .option("--json", "print one hit a line, as JSON")
    .examples(
      "turnstore search refund denver",
      `turnstore search '"travel insurance"' --user user-1 --one-per-conversation`,
      "turnstore search --label rating=down --since 2030-01-01 --all --json",
    )
    .clientAction(async (client, words, options) =>
      (await import("./actions/search.js")).search(client, words.join(" "), options, io),
    );

  program
    .command("reindex")
    .description("build the search index anew")
    .option("--tenant <id>", "only this tenant's part (default: all that the credential reaches)", nonEmpty)
    .examples("turnstore reindex", "turnstore reindex --tenant acme")
    .clientAction(async (client, options) =>
      (await import("./actions/search.js")).reindex(client, options, io),
    );

  program
    .command("show")
    .description("print a conversation's transcript, or draw its tree")
    .argument("<id>", "the conversation")
    .addOption(new Option("--tree", "every message on one line, forks included").conflicts(["leaf", "limit"]))
    .option("--leaf <message-id>", "the chain that ends here, instead of the active one")
    .option("-n, --limit <count>", "only the last so many messages", wholeNumber)
    .option("--full", "do not clip long reasoning and tool output on a terminal")
    .option("--json", "print the conversation and its messages as one JSON object")
    .examples(
      "turnstore show weekend",
      "turnstore show slow-checkout --tree",
      "turnstore show weekend --json | jq '.messages[-1]'",
    )
    .clientAction(async (client, id, options) =>
      (await import("./actions/show.js")).show(client, id, options, io),
    );

  program
    .command("tail")
    .description("follow a conversation, token by token")
    .argument("<id>", "the conversation, which is waited for if it does not exist yet")
    .option("-n, --limit <count>", "how many earlier messages to begin with", wholeNumber, 10)
    .option("--full", "do not clip long reasoning and tool output on a terminal")
    .option("--json", "print each earlier message, then each frame of the subscription, as a line of JSON")
    .examples("turnstore tail weekend", "turnstore tail weekend -n 0 --json")
    .clientAction(async (client, id, options) =>
      (await import("./actions/tail.js")).tail(client, id, options, io),
    );

  program
    .command("usage")
    .description("report tokens and cost, deleted conversations included")
    .option("--by <groups>", "any of day, model and user", groups, ["model"])
    .option("--user <id>", "only this user's", nonEmpty)
    .option("--from <date>", "from this day on", date)
    .option("--to <date>", "up to and including this day", date)
    .option("--time-zone <name>", "where days begin (default: this machine's)", nonEmpty)
    .option("--json", "print one row a line, as JSON")
    .examples(
      "turnstore usage --by day,model",
      "turnstore usage --by user --from 2025-12-01 --to 2025-12-31 --json",
    )
    .clientAction(async (client, options) => (await import("./actions/usage.js")).usage(client, options, io));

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

  program
    .command("delete")
    .description("delete conversations, a session, or all of a user's data")
    .argument("[id...]", "the conversations")
    .option("--session <id>", "this session and its conversations", nonEmpty)
    .option("--user <id>", "all conversations, sessions, documents and attachments of this user", nonEmpty)
    .option("--json", "print each outcome as a line of JSON")
    .examples("turnstore delete weekend order-1042", "turnstore delete --user user-1")
    .hook("preAction", (command) => {
      const { user, session } = command.opts();
      if ([command.args.length > 0, session, user].filter(Boolean).length !== 1)
        throw new Error("say what to delete, in one way: conversation ids, --session or --user");
    })
    .clientAction(async (client, ids, options) =>
      (await import("./actions/delete.js")).remove(client, ids, options, io),
    );

  const keyActions = () => import("./actions/keys.js");
  const keys = program
    .command("keys")
    .description("make, list and revoke API keys")
    .addHelpText("after", "\nThese take the server's operator token, or an admin key for its own tenant.")
    .examples(
      'turnstore keys create --tenant acme --role write --token "$TURNSTORE_OPERATOR_TOKEN"',
      "turnstore keys list",
      "turnstore keys revoke 3f9c2a7be1d04c58",
    );
  keys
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
    .option("--json", "print the key and its token as JSON")
    .clientAction(async (client, options) => (await keyActions()).createKey(client, options, io));
  keys
    .command("list")
    .description("list keys, without their tokens")
    .option("--tenant <id>", "only this tenant's", nonEmpty)
    .option("--json", "print one key a line, as JSON")
    .clientAction(async (client, options) => (await keyActions()).listKeys(client, options, io));
  keys
    .command("revoke")
    .description("delete a key and end its streams")
    .argument("<id>", "the key's id, or its whole token")
    .clientAction(async (client, id) => (await keyActions()).revokeKey(client, id, io));

  program
    .command("check")
    .description("read the whole store and name what is damaged")
    .option("--tenant <id>", "only this tenant (default: all that the credential reaches)", nonEmpty)
    .option("--json", "print each damaged item as a line of JSON")
    .examples("turnstore check", "turnstore check --json | jq -r .conversationId")
    .clientAction(async (client, options) => (await import("./actions/check.js")).check(client, options, io));

  program
    .command("backup")
    .description("copy a running server's folder store, consistent and compacted")
    .argument("<folder>", "a new or empty folder on this machine", nonEmpty)
    .examples("turnstore backup backups/monday", "turnstore serve --store backups/monday")
    .clientAction(async (client, folder) => (await import("./actions/backup.js")).backup(client, folder, io));
}
