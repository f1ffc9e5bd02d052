import { ErrorReason, type GetContextResponse, type Note, NoteKind } from "../../common/api.js";
import { fieldError, quote } from "../../domain/errors.js";
import { note } from "../notes.js";
import { isResult } from "../parts.js";
import { pairedResults } from "./blocks.js";
import type { Window, WindowOptions } from "./window.js";

/** The response's fields that say where the window begins, and the notes on what lies before it. */
export async function describeCut(
  options: WindowOptions,
  window: Window,
  notes: Note[],
): Promise<Pick<GetContextResponse, "cutId" | "summarizeThroughId" | "unsummarizedMessages">> {
  const {
    blocks,
    prefix: { cut },
    promptEnd,
    opener,
    streaming,
    compactedAt = 0,
  } = window;
  const first = blocks.find(({ position }) => position === cut);
  const cutId = (first ?? opener)?.members[0]?.message.id ?? "";
  const uncovered = Math.max(options.summaryEnd, promptEnd, compactedAt);
  const turnsEnd = opener?.position ?? cut;
  const tell = (kind: NoteKind, text: string, messageId = cutId) => notes.push(note(kind, text, messageId));
  if (turnsEnd > uncovered) {
    tell(NoteKind.MESSAGES_CUT, `Older messages did not fit the budget: ${turnsEnd - uncovered}.`);
  }
  const cutsSteps = cut > (opener ? opener.position + 1 : uncovered);
  if (cutsSteps && !first) {
    tell(NoteKind.NEWEST_STEP_CUT, "The last answer does not fit the budget.");
  } else if (cutsSteps && opener) {
    tell(NoteKind.STEPS_CUT, "The oldest steps of a turn did not fit the budget.");
  }
  if (compactedAt > promptEnd) {
    tell(NoteKind.COMPACTION_USED, "A compaction block stands in for the messages before it.");
  }
  if (streaming) {
    tell(NoteKind.UNFINISHED_REPLY, "A reply that is still streaming was left out.", streaming.id);
  }
  reportLoneResults(options, window, notes);
  const unsummarizedMessages = Math.max(0, cut - uncovered);
  const [lastCut] = unsummarizedMessages > 0 ? await options.source.read(cut - 1, cut) : [];
  return { cutId, summarizeThroughId: lastCut?.id ?? "", unsummarizedMessages };
}

function reportLoneResults(
  { inputStart }: WindowOptions,
  { blocks, prefix, promptEnd }: Window,
  notes: Note[],
): void {
  if (!blocks.some(({ hasLateResults }) => hasLateResults)) return;
  const paired = new Set(blocks.flatMap(pairedResults));
  for (const { message, position } of blocks.flatMap(({ members }) => members)) {
    for (const result of message.parts.filter(isResult).filter((part) => !paired.has(part))) {
      const { callId, name } = result.kind.value;
      // With nothing cut there is no such call, and Append would refuse this input after the model had answered it.
      if (position >= inputStart && prefix.cut <= promptEnd) {
        const problem = `no unanswered call ${quote(callId || name)} is on this chain; append the call first`;
        throw fieldError(ErrorReason.ORPHAN_TOOL_RESULT, "input.json", problem);
      }
      notes.push(
        note(NoteKind.RESULT_WITHOUT_CALL, "A late result was left out with its call.", message.id, callId),
      );
    }
  }
}
