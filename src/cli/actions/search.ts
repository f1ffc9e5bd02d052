import { create, toJsonString } from "@bufbuild/protobuf";
import {
  ReindexResponseSchema,
  Role,
  type SearchHit,
  SearchHitSchema,
  SearchOrder,
  snippetParts,
  type Turnstore,
  timestampFromDate,
} from "../../client/node.js";
import { pages } from "../../common/pages.js";
import {
  escapeControls,
  type Io,
  oneLine,
  print,
  printJson,
  printNote,
  type Screen,
  screenOf,
} from "../terminal.js";
import { formatRelativeTime, joinDetails, pluralize } from "../view/format.js";
import { Progress } from "../view/progress.js";

interface SearchOptions {
  user?: string;
  conversation?: string;
  tag?: string;
  role?: string;
  label?: Record<string, string>;
  since?: Date;
  before?: Date;
  newest?: boolean;
  onePerConversation?: boolean;
  limit?: number;
  all?: boolean;
  json?: boolean;
}

const defaultLimit = 20;

/** A snippet is too long for a table's cell, so each hit is a heading with the snippet below it. */
function renderHit(hit: SearchHit, { paint }: Screen): string {
  const { conversationId, messageId, title, role, createTime } = hit;
  const what = messageId ? `${Role[role]?.toLowerCase()} ${escapeControls(messageId)}` : "title";
  const details = joinDetails(oneLine(title), what, createTime && formatRelativeTime(createTime));
  const snippet = snippetParts(hit)
    .map(({ text, matched }) =>
      paint(matched ? "yellow" : undefined, escapeControls(text.replace(/\s+/g, " "))),
    )
    .join("");
  return `${paint("cyan", escapeControls(conversationId))}  ${paint("dim", details)}\n  ${snippet.trim()}\n`;
}

export async function search(
  client: Turnstore,
  query: string,
  options: SearchOptions,
  io: Io,
): Promise<void> {
  const limit = options.all ? Number.POSITIVE_INFINITY : (options.limit ?? defaultLimit);
  const request = {
    query,
    userId: options.user,
    conversationId: options.conversation,
    tag: options.tag,
    role: Role[options.role?.toUpperCase() as keyof typeof Role],
    labels: options.label,
    startTime: options.since && timestampFromDate(options.since),
    endTime: options.before && timestampFromDate(options.before),
    order: options.newest ? SearchOrder.NEWEST : undefined,
    onePerConversation: options.onePerConversation,
    // Fetch one extra hit to learn whether there are more.
    pageSize: Math.min(limit + 1, 100),
  };
  let found = 0;
  let behind = false;
  for await (const page of pages((pageToken) => client.searchMessages({ ...request, pageToken }))) {
    behind ||= page.indexBehind;
    for (const hit of page.hits) {
      if (++found > limit) break;
      if (options.json) await printJson(io.stdout, toJsonString(SearchHitSchema, hit));
      else await print(io.stdout, renderHit(hit, screenOf(io)));
    }
    if (found > limit) break;
  }
  if (found > limit && options.limit === undefined)
    printNote(io, `These are the first ${limit}. --all shows the rest.`);
  if (found === 0 && !options.json) printNote(io, "Nothing matches.");
  if (behind) printNote(io, "The search index is behind, so hits may be missing. Try again shortly.");
}

export async function reindex(client: Turnstore, { tenant }: { tenant?: string }, io: Io): Promise<void> {
  const progress = new Progress(io);
  let totals = create(ReindexResponseSchema);
  try {
    for await (totals of client.admin.reindex({ tenant })) progress.update(totals.indexedConversations);
  } finally {
    progress.clear();
  }
  const { indexedConversations: conversations, indexedMessages: messages } = totals;
  printNote(
    io,
    `Indexed ${pluralize(conversations, "conversation")} with ${pluralize(Number(messages), "message")}.`,
  );
}
