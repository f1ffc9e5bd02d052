import { create } from "@bufbuild/protobuf";
import {
  type GetContextRequest,
  type GetContextResponse,
  GetContextResponseSchema,
  type Message,
  type Note,
  NoteKind,
  type ProviderFields,
  Role,
} from "../../common/api.js";
import type { Dialect } from "../dialect.js";
import { dialectOf } from "../dialects/index.js";
import { stringifyJson } from "../json.js";
import { capNotes, note } from "../notes.js";
import { isResult, newMessage, readable, readableText, textPart } from "../parts.js";
import type { ChainSource } from "../source.js";
import { fieldsIn, writeBody } from "../write.js";
import { mendCalls, placeholder, withoutBoundThinking } from "./mend.js";
import { breathe } from "./pace.js";
import type { Piece } from "./scales.js";
import { countMessages, countOnce, REPLY_TOKENS } from "./tokens.js";
import { type Window, WindowFinder } from "./window.js";

const SUMMARY_HEADING = "Summary of the conversation so far:\n\n";

export interface ContextConversation {
  summary: string;
  summaryThroughId: string;
  providerFields: readonly ProviderFields[];
}

/** What to send to the model next: the newest part of a chain that fits, mended to obey the provider's rules. */
export async function buildContext(
  source: ChainSource,
  request: GetContextRequest,
  conversation: ContextConversation,
): Promise<GetContextResponse> {
  const dialect = dialectOf(request.format);
  const notes: Note[] = [];
  const maxTokens = request.maxTokens || Number.POSITIVE_INFINITY;

  const stored = conversation.providerFields.find(({ format }) => format === request.format);
  const fields = fieldsIn(request.format, conversation.providerFields);
  const tools = new Map([...fields].filter(([key]) => dialect.rules.toolFields.includes(key)));
  const toolTokens =
    stored && tools.size > 0 ? await countOnce(stored, () => stringifyJson(tools), maxTokens) : 0;
  const { summary, floor } = await findSummary(source, conversation, notes);

  const window = await new WindowFinder({
    dialect,
    source,
    maxTokens,
    maxMessages: request.maxMessages || Number.POSITIVE_INFINITY,
    fixedTokens: REPLY_TOKENS + toolTokens + (await countMessages(summary, maxTokens)),
    floor,
    wantedCut: request.cutId ? ((await source.positionOf(request.cutId)) ?? -1) : undefined,
    openCalls: request.openCalls,
  }).find();

  const cut = await describeCut(source, window, floor, notes);
  if (request.cutId && request.cutId !== cut.cutId) {
    notes.push(note(NoteKind.CUT_MOVED, "The window no longer begins at the given cut_id.", cut.cutId));
  }
  const messages = assemble(dialect, window, summary, notes);
  const tokenCount = REPLY_TOKENS + toolTokens + (await countMessages(messages));
  await breathe();
  const body = writeBody(dialect, mendCalls(dialect, messages, notes), tools, true, notes);
  await breathe();
  const json = stringifyJson(body);
  return create(GetContextResponseSchema, { json, tokenCount, notes: capNotes(notes), ...cut });
}

/** A summary is a user message: it retells what users and tools wrote, which must not gain a system prompt's authority. */
async function findSummary(
  source: ChainSource,
  { summary, summaryThroughId }: ContextConversation,
  notes: Note[],
): Promise<{ summary: Message[]; floor: number }> {
  const through = summary && summaryThroughId ? await source.positionOf(summaryThroughId) : undefined;
  if (through === undefined) {
    const text = "The summary was not used, because summary_through_id is not on this chain.";
    if (summary) notes.push(note(NoteKind.SUMMARY_IGNORED, text, summaryThroughId));
    return { summary: [], floor: 0 };
  }
  notes.push(
    note(NoteKind.SUMMARY_USED, "The summary stands in for the messages that it covers.", summaryThroughId),
  );
  const message = { ...newMessage(Role.USER, [textPart(SUMMARY_HEADING + summary)]), groupId: "summary" };
  return { summary: [message], floor: through + 1 };
}

async function describeCut(
  source: ChainSource,
  { pieces, cut, promptEnd, opener, streaming }: Window,
  floor: number,
  notes: Note[],
): Promise<Pick<GetContextResponse, "cutId" | "summarizeThroughId" | "unsummarizedMessages">> {
  const first = pieces.find(({ position }) => position === cut);
  const cutId = (first ?? opener)?.members[0]?.message.id ?? "";
  const uncovered = Math.max(floor, promptEnd);
  const turnsEnd = opener?.position ?? cut;
  if (turnsEnd > uncovered) {
    notes.push(
      note(NoteKind.MESSAGES_CUT, `Older messages did not fit the budget: ${turnsEnd - uncovered}.`, cutId),
    );
  }
  const cutsSteps = cut > (opener ? opener.position + 1 : uncovered);
  if (cutsSteps && !first) {
    notes.push(note(NoteKind.NEWEST_STEP_CUT, "The last answer does not fit the budget.", cutId));
  } else if (cutsSteps && opener) {
    notes.push(note(NoteKind.STEPS_CUT, "The oldest steps of a turn did not fit the budget.", cutId));
  }
  if (streaming) {
    notes.push(
      note(NoteKind.UNFINISHED_REPLY, "A reply that is still streaming was left out.", streaming.id),
    );
  }
  const sent = new Set(pieces.flatMap(({ answers }) => [...answers.values()].map(({ result }) => result)));
  for (const { message } of pieces.flatMap(({ members }) => members)) {
    for (const { kind } of message.parts.filter(isResult).filter((result) => !sent.has(result))) {
      const text = "A late result was left out with its call.";
      notes.push(note(NoteKind.RESULT_WITHOUT_CALL, text, message.id, kind.value.callId));
    }
  }
  const unsummarizedMessages = Math.max(0, cut - uncovered);
  const [lastCut] = unsummarizedMessages > 0 ? await source.read(cut - 1, cut) : [];
  return { cutId, summarizeThroughId: lastCut?.id ?? "", unsummarizedMessages };
}

function assemble(dialect: Dialect, window: Window, summary: Message[], notes: Note[]): Message[] {
  const { rules } = dialect;
  const isStale = staleTest(dialect, window, summary.length > 0);
  const messages: Message[] = [];
  let prompt: string | undefined;
  for (const piece of window.pieces) {
    for (const pieceNote of piece.notes) notes.push(pieceNote);
    for (const message of isStale(piece) ? withoutBoundThinking(piece.messages, notes) : piece.messages) {
      // A caller that appends whole request bodies stores its system prompt with every turn.
      const lifted = message.role === Role.SYSTEM && rules.liftsSystem?.(message);
      const text =
        lifted && message.parts.every((part) => readable(part)) ? readableText(message.parts) : undefined;
      if (text !== undefined && text === prompt) {
        notes.push(note(NoteKind.EMPTY_LEFT_OUT, "A repeat of the system prompt was left out.", message.id));
      } else messages.push(message);
      if (lifted) prompt = text;
    }
  }
  const found = messages.findIndex(({ role }) => role !== Role.SYSTEM);
  const first = found < 0 ? messages.length : found;
  messages.splice(first, 0, ...summary);
  if (rules.userFirstAndLast && messages[first]?.role === Role.ASSISTANT) {
    notes.push(
      note(NoteKind.PLACEHOLDER_ADDED, "A placeholder user message comes first.", messages[first].id),
    );
    messages.splice(first, 0, placeholder(""));
  }
  const last = messages.findLast(({ role }) => role !== Role.SYSTEM);
  if (!last || (rules.userFirstAndLast && last.role === Role.ASSISTANT)) {
    notes.push(
      note(NoteKind.NOTHING_TO_ANSWER, "The context does not end on a user message or a result.", last?.id),
    );
  }
  return messages;
}

/**
 * Whether a piece now has another prefix than the model saw when it wrote it. The other repairs come out
 * the same in every context, so the model saw them too.
 */
function staleTest(
  { rules }: Dialect,
  { pieces, cut, promptEnd }: Window,
  summarized: boolean,
): (piece: Piece) => boolean {
  if (summarized || cut > promptEnd) return () => true;
  const lifted = pieces.findLast(
    ({ kind, messages }) => kind === "system" && messages.some((message) => rules.liftsSystem?.(message)),
  );
  let staleUntil = lifted?.position ?? 0;
  const stale = new Set<Piece>();
  for (const piece of pieces) {
    if (piece.position < staleUntil) stale.add(piece);
    for (const { position } of piece.answers.values()) staleUntil = Math.max(staleUntil, position);
  }
  return (piece) => stale.has(piece);
}
