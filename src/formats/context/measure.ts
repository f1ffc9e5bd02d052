import type { Message, Part } from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { overLimit } from "../../domain/errors.js";
import type { Dialect } from "../dialect.js";
import { objectsIn } from "../json.js";
import { runSync } from "../pace.js";
import { isResult } from "../parts.js";
import { isBoundToPrefix } from "../signatures.js";
import { writeBody } from "../write.js";
import { type Block, pairedResults, type SizedBlock } from "./blocks.js";
import { MediaAllowance, mayHoldMedia, mediaBytesIn } from "./media-allowance.js";
import { repairBlock } from "./repair.js";
import type { ResultOptions } from "./results.js";
import { withShortResults } from "./shorten.js";
import type { Thinking } from "./thinking.js";
import { countMessages, countParts } from "./tokens.js";

const MAX_CONTEXT_BYTES = 2 * limits.requestBytes;
/** About what the JSON around a part takes. */
const FRAMING_BYTES = 48;

export interface MeterOptions {
  dialect: Dialect;
  thinking: Thinking;
  maxMessages: number;
  maxResultTokens: number;
  /** Default: the provider's limit on a request. */
  maxMediaBytes?: number | undefined;
}

type How = ResultOptions & { pinned?: boolean };

/** The last measurement of each block, under its first message. From one step to the next nearly all still hold. */
const measured = new WeakMap<Message, { dialect: Dialect; settings: string; sized: SizedBlock }>();

/** Repairs, trims and measures the blocks of one context. */
export class BlockMeter {
  private readonly media: MediaAllowance;
  private bytes = 0;

  constructor(private readonly options: MeterOptions) {
    this.media = new MediaAllowance(options.dialect, options.maxMediaBytes);
  }

  /** Counting stops once it passes `limit` tokens, so a size over that is only a lower bound. */
  async measure(block: Block, limit: number, how: How = {}): Promise<SizedBlock> {
    const { dialect } = this.options;
    const first = block.members[0]?.message as Message;
    const settings = this.settingsFor(block, how);
    const last = measured.get(first);
    const holds = last && last.dialect === dialect && last.settings === settings && isSame(last.sized, block);
    const sized = holds ? last.sized : await this.measureAfresh(block, limit, how);
    if (sized.tokens - sized.boundTokens > limit) return sized;
    if (!holds && settings) measured.set(first, { dialect, settings, sized });
    this.bytes += sized.bytes;
    if (this.bytes <= MAX_CONTEXT_BYTES) return sized;
    throw overLimit("max_tokens", "the context would be over 64 MiB; set a lower budget");
  }

  /** All that a measurement depends on, beside the block's own messages. Undefined if other blocks affect it too. */
  private settingsFor(block: Block, { keepOpen, pinned, clearBefore = 0 }: How): string | undefined {
    const { thinking, maxMessages, maxResultTokens } = this.options;
    const { members, answers, position, end } = block;
    const cleared = position < clearBefore;
    if (keepOpen || pinned || (cleared && end >= clearBefore)) return undefined;
    for (const answer of answers.values()) if (answer.position > end) return undefined;
    let beforeMark = 0;
    for (const { message } of members) {
      // Media competes with that of the other blocks.
      if (mayHoldMedia(message.parts)) return undefined;
      if (thinking.isBeforeMark(message)) beforeMark++;
    }
    return `${cleared} ${beforeMark} ${maxResultTokens} ${Number.isFinite(maxMessages)}`;
  }

  private async measureAfresh(block: Block, limit: number, how: How): Promise<SizedBlock> {
    const { dialect, thinking, maxMessages, maxResultTokens } = this.options;
    const rates = dialect.rules.media;
    const { notes, followUps, cleared, messages: repaired } = repairBlock(dialect, block, how);
    const crowdedOutBefore = this.media.crowdedOut;
    const shortens = Number.isFinite(maxResultTokens) && !how.pinned;
    const messages: Message[] = [];
    for (const message of thinking.sinceMark(repaired, notes)) {
      const admitted = this.media.admit(message, notes);
      messages.push(shortens ? await withShortResults(admitted, maxResultTokens, rates, notes) : admitted);
    }
    const edits = cleared + this.media.crowdedOut - crowdedOutBefore;

    const parts = messages.flatMap((message) => message.parts);
    const boundTokens = await countParts(parts.filter(isBoundToPrefix), rates);
    const tokens = await countMessages(messages, rates, limit + boundTokens);
    let entries = 0;
    if (Number.isFinite(maxMessages) && block.kind !== "system" && tokens - boundTokens <= limit) {
      const body = runSync(writeBody(dialect, messages, { strict: true }));
      entries = objectsIn(body.get(dialect.listKey)).length + followUps.length;
    }
    const [bytes, mediaBytes] = [sizeOf(parts), mediaBytesIn(dialect, parts)];
    const paired = new Set<Part>(pairedResults(block));
    const isLate = (part: Part) => isResult(part) && !paired.has(part);
    const hasLateResults = block.members.some(({ message }) => message.parts.some(isLate));
    const size = { tokens, boundTokens, edits, entries, bytes, mediaBytes, hasLateResults };
    return Object.assign(size, block, { messages, notes, followUps, cleared });
  }
}

function isSame(a: Block, b: Block): boolean {
  const sameMembers =
    a.members.length === b.members.length &&
    a.members.every(({ message, position }, index) => {
      const other = b.members[index];
      return message === other?.message && position === other.position;
    });
  return sameMembers && a.kind === b.kind;
}

function sizeOf(parts: readonly Part[]): number {
  let size = 0;
  for (const { kind, signature, providerFields } of parts) {
    size += FRAMING_BYTES + signature.length + (providerFields?.json.length ?? 0);
    if (kind.case === "text" || kind.case === "json") size += kind.value.length;
    else if (kind.case === "toolResult") size += sizeOf(kind.value.parts);
    else if (kind.case === "toolCall") size += kind.value.arguments.length;
    else if (kind.case === "reasoning") size += kind.value.text.length;
    else if (kind.case === "opaque") size += kind.value.json.length;
    else if (kind.case === "media") size += kind.value.source.value?.length ?? 0;
  }
  return size;
}
