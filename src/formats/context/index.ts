import { create } from "@bufbuild/protobuf";
import {
  ErrorReason,
  type GetContextRequest,
  type GetContextResponse,
  GetContextResponseSchema,
  type Message,
  type Note,
  NoteKind,
  type ProviderFields,
  Role,
} from "../../common/api.js";
import { fieldError, quote } from "../../domain/errors.js";
import type { Dialect } from "../dialect.js";
import { contextDialect } from "../dialects/index.js";
import { type JsonObject, parseJson } from "../json.js";
import { capNotes, note } from "../notes.js";
import { paced, yieldIfBusy } from "../pace.js";
import { newMessage, textPart } from "../parts.js";
import { writeBody } from "../write.js";
import { assemble } from "./assemble.js";
import { repairCalls } from "./call-ids.js";
import type { ChainSource } from "./chain-source.js";
import { findWindow } from "./compaction.js";
import { describeCut } from "./cut.js";
import { stringifyBody } from "./pieces.js";
import { Thinking } from "./thinking.js";
import { countMessages, REPLY_TOKENS } from "./tokens.js";
import { toolsFor } from "./tools.js";
import type { Window, WindowOptions } from "./window.js";
import { withInput } from "./with-input.js";

const SUMMARY_HEADING = "Summary of the conversation so far:\n\n";

export interface ContextConversation {
  summary: string;
  summaryThroughId: string;
  providerFields: readonly ProviderFields[];
  /** The messages up to this seq may follow one that was updated or redacted after they were written. */
  editedSeq?: number;
}

/** A request's `input`, once it has been read. */
export interface ContextInput {
  messages: readonly Message[];
  fields?: ProviderFields | undefined;
  notes: readonly Note[];
}

/** What goes before the window's messages, and does not depend on where it is cut. */
interface Preamble {
  tools: { json: string; tokens: number };
  summary: Message[];
  notes: readonly Note[];
}

const orUnlimited = (limit: number): number => limit || Number.POSITIVE_INFINITY;

/** What to send to the model next: the newest part of a chain that fits, repaired to obey the provider's rules. */
export async function buildContext(
  stored: ChainSource,
  request: GetContextRequest,
  conversation: ContextConversation,
  input?: ContextInput,
  inPieces?: (body: JsonObject) => Promise<Pick<GetContextResponse, "pieces" | "contextId">>,
): Promise<GetContextResponse> {
  const dialect = contextDialect(request.format, request.target);
  const source = input ? await withInput(stored, input.messages) : stored;
  const notes = [...(input?.notes ?? [])];
  const maxTokens = orUnlimited(request.maxTokens);
  // As Append would, the input's fields replace those stored in its format.
  const fields = conversation.providerFields.filter(({ format }) => format !== input?.fields?.format);
  const tools = await toolsFor(dialect, request, fields.concat(input?.fields ?? []), notes);
  const { summary, summaryEnd } = await findSummary(source, conversation, notes);

  const options: WindowOptions = {
    dialect,
    source,
    thinking: new Thinking(
      dialect,
      request,
      tools.json,
      summaryEnd > 0 ? conversation.summary : "",
      conversation.editedSeq,
    ),
    maxTokens,
    maxMessages: orUnlimited(request.maxMessages),
    maxResultTokens: orUnlimited(request.maxToolResultTokens),
    keepResults: request.keepToolResults,
    fixedTokens: REPLY_TOKENS + tools.tokens + (await countMessages(summary, dialect.rules.media, maxTokens)),
    summary: conversation.summary,
    summaryEnd,
    inputStart: stored.length,
    pinned: await pinnedPositions(source, request.pinnedMessageIds),
    wantedCut: request.cutId ? ((await source.positionOf(request.cutId)) ?? -1) : undefined,
    openCalls: request.openCalls,
    isCompaction: dialect.rules.isCompaction,
  };
  // The limit on a request's size covers its text too, which is known only once the window is.
  const { requestBytes } = dialect.rules.media.limits;
  for (;;) {
    const window = await findWindow(options);
    const { body, response } = await writeContext(options, window, request, { tools, summary, notes });
    const mediaBytes = window.blocks.reduce((sum, block) => sum + block.mediaBytes, 0);
    const isLimited = requestBytes !== undefined && mediaBytes > 0;
    const json = isLimited || !inPieces ? await paced(stringifyBody(body)) : "";
    const excess = isLimited ? Buffer.byteLength(json) - requestBytes : 0;
    if (excess <= 0) return { ...response, ...(inPieces ? await inPieces(body) : { json }) };
    options.maxMediaBytes = Math.max(0, mediaBytes - excess);
  }
}

async function writeContext(
  options: WindowOptions,
  window: Window,
  request: GetContextRequest,
  preamble: Preamble,
): Promise<{ body: JsonObject; response: GetContextResponse }> {
  const { dialect, thinking } = options;
  const compacted = window.compactedAt !== undefined;
  const notes = preamble.notes.filter(({ kind }) => !compacted || kind !== NoteKind.SUMMARY_USED);
  await yieldIfBusy();
  const cut = await describeCut(options, window, notes);
  if (request.cutId && request.cutId !== cut.cutId) {
    notes.push(note(NoteKind.CUT_MOVED, "The window no longer begins at the given cut_id.", cut.cutId));
  }
  await yieldIfBusy();
  const messages = assemble(options, window, compacted ? [] : preamble.summary, notes);
  const tokenCount = REPLY_TOKENS + preamble.tools.tokens + (await countWindow(dialect, window, messages));
  const body = await paced(
    writeBody(dialect, await paced(repairCalls(dialect, messages, notes)), {
      strict: true,
      notes,
      // A copy of its own, because the writer may change the tools' cache marks.
      fields: parseJson(preamble.tools.json, "tools") as JsonObject,
      gap: !window.prefix.whole,
      stepsAfterGaps: stepsAfterGaps(window),
      cacheBreakpoints: request.cacheBreakpoints,
    }),
  );
  const thinkingMark = thinking.markOf(window.prefix, window.blocks);
  const fields = { tokenCount, thinkingMark, notes: capNotes(notes), ...cut };
  return { body, response: create(GetContextResponseSchema, fields) };
}

/** Counts only the blocks that assembling changed, and the messages that it added. */
async function countWindow(dialect: Dialect, { blocks }: Window, messages: Message[]): Promise<number> {
  const uncounted = new Set(messages);
  let tokens = 0;
  for (const block of blocks) {
    if (!block.messages.every((message) => uncounted.has(message))) continue;
    for (const message of block.messages) uncounted.delete(message);
    tokens += block.tokens;
  }
  return tokens + (await countMessages([...uncounted], dialect.rules.media));
}

function stepsAfterGaps({ blocks }: Window): Set<string> {
  const ids = new Set<string>();
  let next = 0;
  for (const { kind, position, end, messages } of blocks) {
    if (kind === "system" && position > next) continue;
    if (kind === "step" && position > next && messages[0]) ids.add(messages[0].id);
    next = Math.max(next, end + 1);
  }
  return ids;
}

async function pinnedPositions(source: ChainSource, ids: readonly string[]): Promise<number[]> {
  const positions: number[] = [];
  for (const [index, id] of ids.entries()) {
    const position = await source.positionOf(id);
    if (position === undefined) {
      throw fieldError(
        ErrorReason.MESSAGE_NOT_FOUND,
        `pinned_message_ids[${index}]`,
        `${quote(id)} is not on this chain; check the id`,
      );
    }
    positions.push(position);
  }
  return positions;
}

/** A summary is a user message: it retells what users and tools wrote, which must not gain a system prompt's authority. */
async function findSummary(
  source: ChainSource,
  { summary, summaryThroughId }: ContextConversation,
  notes: Note[],
): Promise<{ summary: Message[]; summaryEnd: number }> {
  const through = summary && summaryThroughId ? await source.positionOf(summaryThroughId) : undefined;
  if (through === undefined) {
    const text = "The summary was not used, because summary_through_id is not on this chain.";
    if (summary) notes.push(note(NoteKind.SUMMARY_IGNORED, text, summaryThroughId));
    return { summary: [], summaryEnd: 0 };
  }
  notes.push(
    note(NoteKind.SUMMARY_USED, "The summary stands in for the messages that it covers.", summaryThroughId),
  );
  const message = { ...newMessage(Role.USER, [textPart(SUMMARY_HEADING + summary)]), groupId: "summary" };
  return { summary: [message], summaryEnd: through + 1 };
}
