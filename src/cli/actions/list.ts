import { toJsonString } from "@bufbuild/protobuf";
import {
  type Conversation,
  ConversationSchema,
  ConversationStatus,
  type Turnstore,
  textOf,
} from "../../client/node.js";
import { pages } from "../../common/pages.js";
import { type Io, oneLine, print, printJson, printNote, screenOf } from "../terminal.js";
import {
  damageAdvice,
  formatCompact,
  formatDollars,
  formatNumber,
  formatRelativeTime,
} from "../view/format.js";
import { type Column, renderTable } from "../view/table.js";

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
  { heading: "MESSAGES", cell: (row) => formatNumber(row.chainLength), alignRight: true },
  { heading: "ACTIVE", cell: (row) => (row.lastMessageTime ? formatRelativeTime(row.lastMessageTime) : "") },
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
    cell: (row) => (tokens(row) ? formatCompact(tokens(row)) : ""),
    alignRight: true,
    optional: true,
  },
  {
    heading: "COST",
    cell: ({ usage }) => (usage?.costNanoUsd ? formatDollars(usage.costNanoUsd) : ""),
    alignRight: true,
    optional: true,
  },
  {
    heading: "EXPIRES",
    cell: (row) => (row.expireTime ? formatRelativeTime(row.expireTime) : ""),
    optional: true,
  },
];

export async function list(client: Turnstore, options: ListOptions, io: Io): Promise<void> {
  const limit = options.limit ?? (io.stdout.isTTY && !options.all ? terminalLimit : Number.POSITIVE_INFINITY);
  const request = {
    userId: options.user,
    sessionId: options.session,
    tag: options.tag,
    status: ConversationStatus[options.status?.toUpperCase() as keyof typeof ConversationStatus],
    // Fetch one extra row to learn whether there are more.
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

  if (io.stdout.isTTY)
    await Promise.all(rows.slice(0, terminalLimit).map((row) => addFallbackTitle(client, row)));
  if (rows.length > 0) await print(io.stdout, renderTable(columns, rows, screenOf(io)));
  for (const id of damaged) printNote(io, `${id}: ${damageAdvice}`);
  if (found > limit && options.limit === undefined)
    printNote(io, `These are the latest ${limit}. --all lists the rest.`);
  if (found === 0 && damaged.length === 0 && !options.json) {
    const filtered = options.user || options.session || options.tag || options.status;
    printNote(
      io,
      filtered
        ? "No conversation matches."
        : "No conversations yet. Bring some in with `turnstore import FILE`.",
    );
  }
}

/** A row with no title is hard to recognise, so it shows the user's opening words, in quotes. */
async function addFallbackTitle(client: Turnstore, row: Conversation): Promise<void> {
  if (row.title || row.totalExchanges === 0) return;
  // It may be damaged, or deleted since it was listed. Neither should fail the listing.
  const page = await client.listExchanges({ conversationId: row.id, pageSize: 1 }).catch(() => undefined);
  const opening = page?.exchanges[0]?.userMessage;
  const words = opening && oneLine(textOf(opening).slice(0, 200).toWellFormed());
  if (words) row.title = `“${words}”`;
}
