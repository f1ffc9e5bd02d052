import { type Message, MessageStatus, type Note, type Part, Role } from "../../common/api.js";
import { opaqueCallId } from "../../common/tool-pairs.js";
import { holdsToolResults } from "../../common/turns.js";
import { yieldIfBusy } from "../pace.js";
import { holdsCalls, isCall, isResult, type ResultPart } from "../parts.js";
import type { ChainSource } from "./chain-source.js";

const FIRST_READ = 8;
const LARGEST_READ = 128;

export interface PositionedMessage {
  position: number;
  message: Message;
}

export interface Answer extends PositionedMessage {
  result: ResultPart;
  /** Sorts results by where they stand: along the chain, and within a message. Always negative. */
  order: number;
  /** The results that came before this one while the call was running, oldest first. */
  interim: Answer[];
}

/**
 * The unit that a context keeps or cuts: a system message, the user message that opens a turn ("opener"),
 * or a step. A step is a run of assistant messages and the tool results that follow them.
 */
export interface Block {
  kind: "system" | "opener" | "step";
  /** In chain order. A step's assistant messages come first, then the results and media that follow them. */
  members: PositionedMessage[];
  position: number;
  /** The position of its last member. */
  end: number;
  /** The latest result of each of its calls, wherever it stands. */
  answers: Map<Part, Answer>;
}

/** A block as a provider will take it. */
export interface Repaired {
  messages: Message[];
  notes: Note[];
  /** Later results of its running calls. Each is one of the last `messages`, and is sent where it came. */
  followUps: Answer[];
  /** How many results became placeholders. */
  cleared: number;
}

export interface Size {
  tokens: number;
  /** The part of `tokens` that is thinking signed over the prefix, which is dropped if the prefix changes. */
  boundTokens: number;
  /** What counts towards `max_messages`. */
  entries: number;
  /** How many results were cleared and files crowded out. Later requests may raise this, and so change the prefix. */
  edits: number;
}

export interface SizedBlock extends Block, Repaired, Size {
  bytes: number;
  /** The part of a request's bytes that leaving out its media would save. */
  mediaBytes: number;
  /** Whether it holds a result that answers none of its own calls. */
  hasLateResults: boolean;
}

/** The results that answer a block's calls, wherever they stand. */
export function pairedResults({ answers }: Block): ResultPart[] {
  return [...answers.values()].flatMap((answer) => [answer, ...answer.interim]).map(({ result }) => result);
}

export function singleBlock(kind: Block["kind"], placed: PositionedMessage): Block {
  return { kind, members: [placed], position: placed.position, end: placed.position, answers: new Map() };
}

export interface WalkOptions {
  /** The walk ends here, or at the start of the step that holds this position. */
  from: number;
  /** It begins before this position. Default: at the chain's end. */
  to?: number;
  /** It gives up on a step of more messages than this. */
  maxStep?: number;
  /** It ends at such a part, which stands in for all that is before it. */
  isCompaction?: ((part: Part) => boolean) | undefined;
}

/** Reads a chain from its end, a block at a time, and no further than it is asked to. */
export class ReverseWalk {
  /** The reply that is still being written, which belongs to no block. */
  streaming: Message | undefined;
  /** Whether it gave up on a step of more than `maxStep` messages. */
  overlong = false;
  /** The chain's last message other than a system message, if it belongs to a step with tool calls. */
  inToolLoop: PositionedMessage | undefined;
  /** The position of the compaction block at which it ended. */
  compactedAt: number | undefined;
  private last: PositionedMessage | undefined;
  private position: number;
  private unread: Message[] = [];
  private order = 0;
  private readSize = FIRST_READ;
  /** Results whose call has not been read yet, by call id, the oldest last. */
  private readonly results = new Map<string, Answer[]>();
  /** Blocks that have been read and not yet returned, newest last. A system message inside a step follows it. */
  private readonly ready: Block[] = [];

  constructor(
    private readonly source: ChainSource,
    private readonly options: WalkOptions,
  ) {
    this.position = (options.to ?? source.length) - 1;
  }

  /** The next older block. */
  async next(): Promise<Block | undefined> {
    const ended = this.position < this.options.from || this.overlong || this.compactedAt !== undefined;
    if (this.ready.length === 0 && !ended) await this.gather();
    return this.ready.pop();
  }

  private async gather(): Promise<void> {
    const members: PositionedMessage[] = [];
    const answers = new Map<Part, Answer>();
    const systems: Block[] = [];
    let inReplies = false;
    while (this.position >= 0 && this.compactedAt === undefined) {
      const message = this.unread.at(-1) ?? (await this.readMore());
      const placed = { position: this.position, message };
      const isReply = message.role === Role.ASSISTANT;
      if (inReplies && !isReply) break;
      const opensTurn = message.role === Role.USER && (await this.opensTurn(placed));
      const single = message.role === Role.SYSTEM ? "system" : opensTurn ? "opener" : undefined;
      if (single === "opener" && members.length > 0) break;
      this.unread.pop();
      this.position--;
      if (message.status === MessageStatus.STREAMING) {
        this.streaming = message;
        continue;
      }
      const compaction =
        this.options.isCompaction && single !== "system"
          ? message.parts.findLastIndex(this.options.isCompaction)
          : -1;
      if (compaction >= 0) {
        this.compactedAt = placed.position;
        placed.message = { ...message, parts: message.parts.slice(compaction) };
      }
      if (single !== "system") this.last ??= placed;
      if (single) {
        systems.push(singleBlock(single, placed));
        if (members.length === 0) break;
        continue;
      }
      this.overlong = members.push(placed) > (this.options.maxStep ?? Number.POSITIVE_INFINITY);
      if (members[0] === this.last && (!isReply || holdsCalls(message))) this.inToolLoop = this.last;
      if (this.overlong) return;
      inReplies = isReply;
      this.pair(placed, answers);
    }
    const [last, first] = [members[0], members.at(-1)];
    if (first && last) {
      this.ready.push({
        kind: "step",
        members: members.reverse(),
        position: first.position,
        end: last.position,
        answers,
      });
    }
    for (const block of systems.reverse()) this.ready.push(block);
  }

  /** Holds a message's results until their calls are read, and gives its calls the results that wait for them. */
  private pair({ position, message }: PositionedMessage, answers: Map<Part, Answer>): void {
    const { parts } = message;
    for (const result of parts.toReversed()) {
      if (!isResult(result)) continue;
      const waiting = this.results.get(result.kind.value.callId) ?? [];
      waiting.push({ position, message, result, order: --this.order, interim: [] });
      this.results.set(result.kind.value.callId, waiting);
    }
    for (const part of parts) {
      const id = isCall(part) ? part.kind.value.id : this.results.size > 0 ? opaqueCallId(part) : undefined;
      const waiting = id === undefined ? undefined : this.results.get(id);
      if (id === undefined || !waiting) continue;
      const final = waiting.findLastIndex(({ result }) => !result.kind.value.running);
      const all = final > 0 ? waiting.splice(final) : waiting;
      if (all === waiting) this.results.delete(id);
      const latest = all.reverse().pop() as Answer;
      latest.interim = all;
      answers.set(part, latest);
    }
  }

  private async opensTurn({ message, position }: PositionedMessage): Promise<boolean> {
    if (holdsToolResults(message)) return false;
    // Whether media opens a turn depends on what came before it.
    if (!message.parts.some(({ kind }) => kind.case === "media")) return true;
    return (await this.source.turnStart(position)) === position;
  }

  /** Returns the newest of the messages that it read. */
  private async readMore(): Promise<Message> {
    await yieldIfBusy();
    const { position } = this;
    const { from } = this.options;
    const size = position < from ? FIRST_READ : Math.min(this.readSize, position + 1 - from);
    this.unread = [...(await this.source.read(Math.max(0, position + 1 - size), position + 1))];
    this.readSize = Math.min(this.readSize * 2, LARGEST_READ);
    return this.unread.at(-1) as Message;
  }
}
