import { toJsonString } from "@bufbuild/protobuf";
import {
  type Conversation,
  ConversationSchema,
  ConversationStatus,
  type Turnstore,
  textOf,
} from "../../client/node.js";
import { type Io, oneLine, print, printJson, screenOf, tell } from "../terminal.js";
import { type Column, renderTable } from "../view/table.js";
import { damageAdvice, dollars, figure, relative, roughly } from "../view/wording.js";
import { pages } from "./pages.js";

interface ListOptions {
  user?: string;
  session?: string;
  tag?: string;
  status?: string;
  limit?: number;
  all?: boolean;
  json?: boolean;
}

const terminalLimit = 50;

const tokens = ({ usage }: Conversation) => (usage ? usage.inputTokens + usage.outputTokens : 0n);

const columns: Column<Conversation>[] = [
  { heading: "ID", cell: (row) => row.id, style: "cyan" },
  { heading: "TITLE", cell: (row) => row.title, shrinksTo: 20 },
  { heading: "MESSAGES", cell: (row) => figure(row.chainLength), alignRight: true },
  { heading: "ACTIVE", cell: (row) => (row.lastMessageTime ? relative(row.lastMessageTime) : "") },
  { heading: "USER", cell: (row) => row.userId, optional: true },
  {
    heading: "STATUS",
    cell: ({ run, status }) =>
      run
        ? "running"
        : status === ConversationStatus.ACTIVE
          ? ""
          : (ConversationStatus[status]?.toLowerCase() ?? ""),
    style: "yellow",
    optional: true,
  },
  {
    heading: "TOKENS",
    cell: (row) => (tokens(row) ? roughly(tokens(row)) : ""),
    alignRight: true,
    optional: true,
  },
  {
    heading: "COST",
    cell: ({ usage }) => (usage?.costNanoUsd ? dollars(usage.costNanoUsd) : ""),
    alignRight: true,
    optional: true,
  },
  { heading: "EXPIRES", cell: (row) => (row.expireTime ? relative(row.expireTime) : ""), optional: true },
];

export async function list(client: Turnstore, options: ListOptions, io: Io): Promise<void> {
  const limit = options.limit ?? (io.stdout.isTTY && !options.all ? terminalLimit : Number.POSITIVE_INFINITY);
  const request = {
    userId: options.user,
    sessionId: options.session,
    tag: options.tag,
    status: ConversationStatus[options.status?.toUpperCase() as keyof typeof ConversationStatus],
    // One more than is shown tells whether there are more.
    pageSize: Math.min(limit + 1, 1000),
  };
  const rows: Conversation[] = [];
  const damaged: string[] = [];
  let found = 0;
  for await (const page of pages((pageToken) => client.listConversations({ ...request, pageToken }))) {
    damaged.push(...page.damagedIds);
    for (const conversation of page.conversations) {
      if (++found > limit) break;
      if (options.json) await printJson(io.stdout, toJsonString(ConversationSchema, conversation));
      else rows.push({ ...conversation, providerFields: [], summary: "", metadataJson: "" });
    }
    if (found > limit) break;
  }

  if (io.stdout.isTTY) await Promise.all(rows.slice(0, terminalLimit).map((row) => borrowTitle(client, row)));
  if (rows.length > 0) await print(io.stdout, renderTable(columns, rows, screenOf(io)));
  for (const id of damaged) tell(io, `${id}: ${damageAdvice}`);
  if (found > limit && options.limit === undefined)
    tell(io, `These are the latest ${limit}. --all lists the rest.`);
  if (found === 0 && damaged.length === 0 && !options.json) {
    const filtered = options.user || options.session || options.tag || options.status;
    tell(
      io,
      filtered
        ? "No conversation matches."
        : "No conversations yet. Bring some in with `turnstore import FILE`.",
    );
  }
}

/** A row with no title is hard to recognise, so it shows the user's opening words, in quotes. */
async function borrowTitle(client: Turnstore, row: Conversation): Promise<void> {
  if (row.title || row.totalExchanges === 0) return;
  // It may have gone since it was listed, or be damaged. Neither fails a listing.
  const page = await client.listExchanges({ conversationId: row.id, pageSize: 1 }).catch(() => undefined);
  const opening = page?.exchanges[0]?.userMessage;
  const words = opening && oneLine(textOf(opening).slice(0, 200).toWellFormed());
  if (words) row.title = `“${words}”`;
}
