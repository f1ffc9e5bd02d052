import { ErrorReason, type Message, OpenCalls, type Part, Role } from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { fieldError, overLimit, quote } from "../../domain/errors.js";
import type { Dialect } from "../dialect.js";
import { objectsIn } from "../json.js";
import { isCall, readableText } from "../parts.js";
import type { ChainSource } from "../source.js";
import { writeBody } from "../write.js";
import { type Block, loneBlock, Walk } from "./blocks.js";
import { isBoundToPrefix, type Mended, mendBlock, placeholder } from "./mend.js";
import { countMessages, countParts, MESSAGE_TOKENS } from "./tokens.js";

/** How many system messages from behind the cut are kept, beside those that open the chain. */
const MAX_CARRIED = 8;
/** The share of the budget that a window fills when a caller's cut has to move. */
const REFILL = 0.75;
const MAX_CONTEXT_BYTES = 2 * limits.requestBytes;

export interface Terms {
  dialect: Dialect;
  source: ChainSource;
  maxTokens: number;
  maxMessages: number;
  /** What the tools, the summary and the reply's framing take. */
  fixedTokens: number;
  /** The first position that no summary covers. */
  floor: number;
  /** Where the caller would like to begin: -1 if that is not on this chain. */
  wantedCut: number | undefined;
  openCalls: OpenCalls;
}

export interface Piece extends Block, Mended {
  tokens: number;
  /** The share of `tokens` that goes if anything before it is cut. */
  boundTokens: number;
  entries: number;
}

export interface Window {
  /** In the order in which they are sent. */
  pieces: Piece[];
  /** The position from which on nothing is cut. */
  cut: number;
  /** The position after the system messages that open the chain. */
  promptEnd: number;
  /** The user message of a turn whose oldest steps are cut. */
  opener: Piece | undefined;
  streaming: Message | undefined;
}

/** A place to begin, with the totals of everything from there on. */
interface Start {
  /** How many of the newest pieces it takes. */
  taken: number;
  cut: number;
  tokens: number;
  boundTokens: number;
  entries: number;
  midTurn: boolean;
}

/** Finds the largest window that fits, reading no further back than the budget reaches. */
export class WindowFinder {
  private readonly prompt: Piece[] = [];
  private readonly newest: Piece[] = [];
  private readonly lone = new Map<number, Piece>();
  private room: number;
  private bytes = 0;

  constructor(private readonly terms: Terms) {
    this.room = terms.maxTokens - terms.fixedTokens;
  }

  async find(): Promise<Window> {
    const { source, floor, wantedCut, maxTokens, maxMessages } = this.terms;
    await this.readPrompt();
    const walk = new Walk(source, Math.max(floor, this.prompt.length), maxTokens / MESSAGE_TOKENS);
    const starts = await this.readStarts(walk);
    const attempts: [candidates: Start[], share: number, carried: number][] = [];
    if (wantedCut !== undefined) {
      const wanted = starts.filter(({ cut }) => cut === wantedCut);
      // Where there is no such place to begin, the caller's cut says nothing about the budget.
      const outgrown = wanted.length > 0 || (wantedCut >= floor && wantedCut < (starts[0]?.cut ?? 0));
      attempts.push([wanted, 1, MAX_CARRIED]);
      if (outgrown) attempts.push([starts.filter(({ midTurn }) => !midTurn), REFILL, MAX_CARRIED]);
    }
    // Only the newest turn is cut inside. Carried system messages give way before its last step does.
    const newestTurn = this.newest.find(({ kind }) => kind === "opener")?.position ?? -1;
    const allowed = starts.filter(({ midTurn, cut }) => !midTurn || cut > newestTurn);
    const keepingNewest = allowed.filter(({ midTurn, taken }) => !midTurn || taken > 0);
    for (const carried of [MAX_CARRIED, 1, 0]) attempts.push([keepingNewest, 1, carried]);
    attempts.push([allowed.slice(-1), 1, 1], [allowed.slice(-1), 1, 0]);
    for (const [candidates, share, carried] of attempts) {
      for (const start of candidates) {
        const window = await this.tryStart(start, share, carried);
        if (window) return { ...window, streaming: walk.streaming };
      }
    }
    const [field, budget] = Number.isFinite(maxTokens)
      ? ["max_tokens", maxTokens]
      : ["max_messages", maxMessages];
    const problem = `${budget} is too few for the system prompt, tools, summary and newest user message; raise it`;
    throw fieldError(ErrorReason.CONTEXT_DOES_NOT_FIT, field, problem);
  }

  private async readPrompt(): Promise<void> {
    const { source } = this.terms;
    while (this.prompt.length < source.length && this.room >= 0) {
      const position = this.prompt.length;
      const [message] = await source.read(position, position + 1);
      if (message?.role !== Role.SYSTEM) return;
      const piece = await this.weigh(loneBlock("system", { position, message }), this.room);
      this.prompt.push(piece);
      this.room -= piece.tokens;
    }
  }

  /** Every place to begin that might fit, oldest first. */
  private async readStarts(walk: Walk): Promise<Start[]> {
    const { source, maxMessages, openCalls } = this.terms;
    let start: Start = { taken: 0, cut: source.length, tokens: 0, boundTokens: 0, entries: 0, midTurn: true };
    const starts = [start];
    let atEnd = true;
    for (let block = await walk.next(); block; block = await walk.next()) {
      if (atEnd && openCalls === OpenCalls.REFUSE) refuseOpenCalls(block);
      const left = this.room - (start.tokens - start.boundTokens);
      const piece = await this.weigh(block, left, atEnd && openCalls === OpenCalls.KEEP);
      if (piece.tokens - piece.boundTokens > left || start.entries + piece.entries > maxMessages)
        return starts.reverse();
      atEnd &&= block.kind === "system";
      const before = start;
      start = {
        taken: this.newest.push(piece),
        cut: Math.min(before.cut, block.position),
        tokens: before.tokens + piece.tokens,
        boundTokens: before.boundTokens + piece.boundTokens,
        entries: before.entries + piece.entries,
        midTurn: block.kind === "step",
      };
      // A system message may stand among a step's results, which is no place to begin.
      if (block.kind !== "system") starts.push(start);
    }
    // The walk reached the summary or the root, and either may come before anything.
    if (!walk.overlong) starts.push({ ...start, midTurn: false });
    return starts.reverse();
  }

  private async tryStart(
    start: Start,
    share: number,
    maxCarried: number,
  ): Promise<Omit<Window, "streaming"> | undefined> {
    const { dialect, floor, maxMessages } = this.terms;
    const { cut, taken } = start;
    const promptEnd = this.prompt.length;
    const fits = (tokens: number, entries: number) =>
      this.room >= 0 && tokens <= this.room * share && entries <= maxMessages * share;
    let tokens = start.tokens - (floor > 0 || cut > promptEnd ? start.boundTokens : 0);
    if (!fits(tokens, start.entries)) return undefined;

    const opener = start.midTurn ? await this.openerBefore(cut) : undefined;
    // With no user message to keep, cutting every step would leave nothing to send.
    if (start.midTurn && !opener && start.entries === 0 && floor === 0) return undefined;
    const earlier = [...(await this.carriedBefore(cut, maxCarried)), ...(opener ? [opener] : [])];
    const pieces = [
      ...earlier.sort((a, b) => a.position - b.position),
      ...this.newest.slice(0, taken).reverse(),
    ];
    for (const piece of earlier) tokens += piece.tokens;
    let entries = start.entries + (opener?.entries ?? 0);
    const first = pieces.find(({ kind, messages }) => kind !== "system" && messages.length > 0);
    if (dialect.rules.userFirstAndLast && floor === 0 && first?.kind === "step") {
      tokens += await countMessages([placeholder("")]);
      entries++;
    }
    return fits(tokens, entries)
      ? { pieces: [...this.prompt, ...pieces], cut, promptEnd, opener }
      : undefined;
  }

  private async openerBefore(cut: number): Promise<Piece | undefined> {
    const { source, floor } = this.terms;
    const position = cut > 0 ? await source.turnStart(cut - 1) : undefined;
    if (position === undefined || position < floor) return undefined;
    const [message] = this.lone.has(position) ? [] : await source.read(position, position + 1);
    return message ? this.weighLone("opener", position, message) : this.lone.get(position);
  }

  /** Instructions given along the way still hold after their turn is cut. Repeats count once. */
  private async carriedBefore(cut: number, most: number): Promise<Piece[]> {
    const carried: Piece[] = [];
    const texts = new Set<string>();
    let seen = 0;
    if (most === 0 || cut <= this.prompt.length) return carried;
    for await (const { position, message } of this.terms.source.systemMessagesBefore(cut)) {
      if (position < this.prompt.length) break;
      const text = readableText(message.parts);
      if (!text || !texts.has(text)) carried.push(await this.weighLone("system", position, message));
      texts.add(text);
      if (++seen === most) break;
    }
    return carried;
  }

  private async weighLone(kind: Block["kind"], position: number, message: Message): Promise<Piece> {
    const piece =
      this.lone.get(position) ?? (await this.weigh(loneBlock(kind, { position, message }), this.room));
    this.lone.set(position, piece);
    return piece;
  }

  private async weigh(block: Block, limit: number, keepOpen = false): Promise<Piece> {
    const { dialect, maxMessages } = this.terms;
    const mended = mendBlock(dialect, block, keepOpen);
    const parts = mended.messages.flatMap((message) => message.parts);
    const boundTokens = await countParts(parts.filter(isBoundToPrefix));
    const tokens = await countMessages(mended.messages, limit + boundTokens);
    let entries = block.kind === "system" ? 0 : mended.messages.length;
    if (tokens - boundTokens <= limit) {
      this.bytes += sizeOf(parts);
      if (this.bytes > MAX_CONTEXT_BYTES)
        throw overLimit("max_tokens", "the context would be over 64 MiB; set a lower budget");
      if (entries > 0 && Number.isFinite(maxMessages)) {
        entries = objectsIn(
          writeBody(dialect, mended.messages, new Map(), true, []).get(dialect.listKey),
        ).length;
      }
    }
    return { ...block, ...mended, tokens, boundTokens, entries };
  }
}

function refuseOpenCalls({ members, answers }: Block): void {
  const open = members
    .flatMap(({ message }) => message.parts.filter(isCall))
    .filter((call) => !answers.has(call));
  if (open.length === 0) return;
  const ids = open.slice(0, 5).map(({ kind }) => quote(kind.value.id));
  const problem = `the chain ends on calls with no result (${ids.join(", ")}); append their results`;
  throw fieldError(ErrorReason.OPEN_TOOL_CALLS, "open_calls", problem);
}

function sizeOf(parts: readonly Part[]): number {
  let size = 0;
  for (const { kind, signature, providerFields } of parts) {
    size += signature.length + (providerFields?.json.length ?? 0);
    if (kind.case === "text" || kind.case === "json") size += kind.value.length;
    else if (kind.case === "toolResult") size += sizeOf(kind.value.parts);
    else if (kind.case === "toolCall") size += kind.value.arguments.length;
    else if (kind.case === "reasoning") size += kind.value.text.length;
    else if (kind.case === "opaque") size += kind.value.json.length;
    else if (kind.case === "media") size += kind.value.source.value?.length ?? 0;
  }
  return size;
}
