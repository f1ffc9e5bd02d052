import { Format, type GetContextRequest, type Message, type Note, NoteKind, Role } from "../../common/api.js";
import { invalid } from "../../domain/errors.js";
import type { Dialect, Rules } from "../dialect.js";
import { digest } from "../digest.js";
import { note } from "../notes.js";
import { isBoundToPrefix } from "../signatures.js";
import type { SizedBlock } from "./blocks.js";

// Anthropic's signature on a thinking block also covers the tools, the system prompt and the messages before
// it, so the block can be sent again only after the same prefix. GetContext stores nothing, so the caller
// carries a mark between requests: a hash of the prefix, and the first message that was written after it.

const MARK = /^(\d{1,20})\.([\da-f]{24})$/;

/** What a window holds before its newest messages. */
export interface Prefix {
  cut: number;
  /** The positions of the messages that it keeps from before the cut. */
  kept: number[];
  /** How many results were cleared and files crowded out. */
  edits: number;
  /** Whether it is the chain itself, with no cut, summary or edit. */
  whole: boolean;
}

/** Decides which signed thinking one request may send. */
export class Thinking {
  private readonly checked: boolean;
  /** The seq of the first message that was written under the caller's mark, and after the last edit. */
  private readonly since: bigint;
  private readonly marked: string | undefined;
  private readonly preamble: string;
  private readonly alwaysMarks: boolean;

  /** `tools` is their JSON. It and the summary are sent before the messages, and are not on the chain. */
  constructor(dialect: Dialect, request: GetContextRequest, tools: string, summary: string, editedSeq = 0) {
    const [, since = "0", marked] = MARK.exec(request.thinkingMark) ?? [];
    if (request.thinkingMark && !marked) {
      throw invalid("thinking_mark", "is not one that GetContext gave; pass it unchanged, or leave it out");
    }
    this.checked = dialect.signers.includes(Format.ANTHROPIC) && !request.keepThinking;
    this.since = editedSeq > 0 && editedSeq >= BigInt(since) ? BigInt(editedSeq + 1) : BigInt(since);
    this.marked = marked;
    this.alwaysMarks = Boolean(marked) || !dialect.rules.thinkingIsRare;
    const shortening = request.maxToolResultTokens || "";
    this.preamble = this.checked
      ? digest(`${request.format}[${tools},${JSON.stringify(summary)}]${shortening}`)
      : "";
  }

  /** Whether the thinking that was written since the mark is still valid after this prefix. */
  holdsIn(prefix: Prefix): boolean {
    return !this.checked || (this.marked ? this.marked === this.hashOf(prefix) : prefix.whole);
  }

  markOf(prefix: Prefix, blocks: readonly SizedBlock[]): string {
    if (!this.checked || !(this.alwaysMarks || blocks.some(({ boundTokens }) => boundTokens > 0))) return "";
    let { since } = this;
    for (const { members } of this.holdsIn(prefix) ? [] : blocks) {
      for (const { message } of members) if (message.seq >= since) since = message.seq + 1n;
    }
    return `${since}.${this.hashOf(prefix)}`;
  }

  isBeforeMark({ seq }: Message): boolean {
    return this.checked && seq < this.since;
  }

  /** Leaves out thinking that is older than the mark. It is invalid in every window. */
  sinceMark(messages: Message[], notes: Note[]): Message[] {
    return messages.flatMap((message) =>
      this.isBeforeMark(message) ? withoutBoundThinking([message], notes) : message,
    );
  }

  /** The blocks whose thinking is invalid, because what comes before it has changed since it was written. */
  staleIn(rules: Rules, prefix: Prefix, blocks: readonly SizedBlock[]): Set<SizedBlock> {
    if (!this.checked) return new Set();
    if (!this.holdsIn(prefix)) return new Set(blocks);
    // Only a late result or a new system message changes the prefix. Other repairs are the same in every context.
    let staleUntil = promptChange(rules, blocks);
    const stale = new Set<SizedBlock>();
    for (const block of blocks) {
      if (block.position < staleUntil) stale.add(block);
      for (const answer of block.answers.values()) {
        if (!block.followUps.includes(answer)) staleUntil = Math.max(staleUntil, answer.position);
      }
    }
    return stale;
  }

  private hashOf({ cut, kept, edits }: Prefix): string {
    return digest([this.preamble, cut, ...kept].join() + (edits > 0 ? `;${edits}` : ""));
  }
}

/** The position of the last message that joins the system prompt. One that follows a reply always does. */
function promptChange({ joinsSystemPrompt }: Rules, blocks: readonly SizedBlock[]): number {
  let change = 0;
  let afterReply = false;
  for (const { kind, messages, position } of joinsSystemPrompt ? blocks : []) {
    const last = messages.at(-1);
    if (!last) continue;
    if (kind !== "system") afterReply = last.role === Role.ASSISTANT;
    else if (afterReply || joinsSystemPrompt?.(last)) change = position;
  }
  return change;
}

export function withoutBoundThinking(messages: readonly Message[], notes: Note[]): Message[] {
  return messages.flatMap((message) => {
    const parts = message.parts.filter((part) => !isBoundToPrefix(part));
    if (parts.length === message.parts.length) return message;
    const text = "Signed thinking was left out, because what came before it has been cut or changed.";
    notes.push(note(NoteKind.REASONING_LEFT_OUT, text, message.id));
    return parts.length > 0 ? { ...message, parts } : [];
  });
}
