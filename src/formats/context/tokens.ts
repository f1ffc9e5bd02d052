import {
  Format,
  type Media,
  type Message,
  type Opaque,
  type Part,
  type ProviderFields,
} from "../../common/api.js";
import { objectsIn } from "../json.js";
import { isImage, isTextFile, PDF, typeOf } from "../media.js";
import { factsOf } from "../media-facts.js";
import type { MediaRules } from "../media-rules.js";
import { yieldIfBusy } from "../pace.js";
import { fieldsObject } from "../provider-fields.js";
import { opaqueContent } from "./opaque-content.js";

/** What OpenAI's chat models add around each message, and before the reply. */
export const MESSAGE_TOKENS = 4;
export const REPLY_TOKENS = 3;
/** An allowance for the id and the framing of a call or a result. */
const TOOL_TOKENS = 8;
const TEXT_BYTES_A_TOKEN = 3;
/** Sound and video cost by the second. This is Gemini's rate at common bit rates. */
const RECORDING_BYTES_A_TOKEN = 500;
const FILE_BYTES_A_TOKEN = 50;
/** Encrypted reasoning is base64 of about four bytes a token. */
const ENCRYPTED_CHARACTERS_A_TOKEN = 5;
/** The tokenizer cannot pause, so it gets pieces that take it a few milliseconds even as one hostile word. */
const PIECE_LENGTH = 1_024;
/** Its time grows with the square of a word's length, so a word that fills a piece is split finer. */
const WORD_PIECE_LENGTH = 256;
/** Matches up to the end of the last word or number, where the tokenizer would split anyway. */
const WHOLE_WORDS = /^.*[\p{L}\p{N}](?=[^\p{L}\p{N}\p{M}'\p{Cs}])/su;

let tokenizer: Promise<(text: string) => number> | undefined;
const counted = new WeakMap<Part["kind"] | ProviderFields, number>();
const countedOpaque = new WeakMap<Opaque, { rates: MediaRules; tokens: number }>();

/** The vocabulary takes about 40 MB, so it is loaded on first use. */
async function loadTokenizer(): Promise<(text: string) => number> {
  const { countTokens, setMergeCacheSize } = await import("gpt-tokenizer/encoding/o200k_base");
  // Its cache is keyed by slices of the text, each of which would keep a whole message in memory.
  setMergeCacheSize(0);
  const specialTokensAsText = { disallowedSpecial: new Set<string>() };
  return (text) => countTokens(text, specialTokensAsText);
}

/** Here and below, counting stops once it passes `limit`, so a count over that is only a lower bound. */
export async function countText(text: string, limit = Number.POSITIVE_INFINITY): Promise<number> {
  tokenizer ??= loadTokenizer();
  const count = await tokenizer;
  let tokens = 0;
  for (let from = 0; from < text.length && tokens <= limit; ) {
    const piece = nextPiece(text, from);
    tokens += count(piece);
    from += piece.length;
    await yieldIfBusy();
  }
  return tokens;
}

function nextPiece(text: string, from: number): string {
  const piece = text.slice(from, from + PIECE_LENGTH);
  if (from + piece.length === text.length) return piece;
  return WHOLE_WORDS.exec(piece)?.[0] ?? piece.slice(0, WORD_PIECE_LENGTH).replace(/\p{Cs}$/u, "");
}

export async function countOnce(
  key: Part["kind"] | ProviderFields,
  text: () => string,
  limit: number,
): Promise<number> {
  const cached = counted.get(key);
  if (cached !== undefined) return cached;
  const tokens = await countText(text(), limit);
  if (tokens <= limit) counted.set(key, tokens);
  return tokens;
}

export async function countMessages(
  messages: readonly Message[],
  rates: MediaRules,
  limit = Number.POSITIVE_INFINITY,
): Promise<number> {
  let tokens = 0;
  for (const { parts } of messages) {
    tokens += MESSAGE_TOKENS + (await countParts(parts, rates, limit - tokens));
    await yieldIfBusy();
  }
  return tokens;
}

export async function countParts(
  parts: readonly Part[],
  rates: MediaRules,
  limit = Number.POSITIVE_INFINITY,
): Promise<number> {
  let tokens = 0;
  for (const part of parts) if (tokens <= limit) tokens += await countPart(part, rates, limit - tokens);
  return tokens;
}

async function countPart(part: Part, rates: MediaRules, limit: number): Promise<number> {
  const { kind, signature } = part;
  const count = (text: string) => countOnce(kind, () => text, limit);
  switch (kind.case) {
    case "text":
    case "json":
      return count(kind.value);
    case "opaque":
      return countOpaque(kind.value, rates, limit);
    case "reasoning":
      return Math.max(
        await count(kind.value.text),
        await countFullReasoning(part, limit),
        encryptedTokens(signature.length),
      );
    case "toolCall":
      return TOOL_TOKENS + (await count(`${kind.value.name} ${kind.value.arguments}`));
    case "toolResult":
      return TOOL_TOKENS + (await countParts(kind.value.parts, rates, limit));
    case "media":
      return mediaTokens(kind.value, rates, part);
    default:
      return 0;
  }
}

/** A Responses item's part holds its summary. Open models give their whole reasoning too, in a provider field. */
async function countFullReasoning({ providerFields: fields }: Part, limit: number): Promise<number> {
  if (fields?.format !== Format.OPENAI_RESPONSES) return 0;
  const texts = () => objectsIn(fieldsObject(fields).get("content")).map((block) => block.get("text"));
  return countOnce(fields, () => texts().join("\n"), limit);
}

async function countOpaque(block: Opaque, rates: MediaRules, limit: number): Promise<number> {
  const cached = countedOpaque.get(block);
  if (cached?.rates === rates) return cached.tokens;
  const { text, media, encryptedLength } = opaqueContent(block);
  let tokens = encryptedTokens(encryptedLength) + (await countText(text, limit));
  for (const file of media) tokens += mediaTokens(file, rates);
  if (tokens <= limit) countedOpaque.set(block, { rates, tokens });
  return tokens;
}

const encryptedTokens = (length: number): number => Math.ceil(length / ENCRYPTED_CHARACTERS_A_TOKEN);

function mediaTokens(media: Media, rates: MediaRules, part?: Part): number {
  if (media.tokenCount > 0) return media.tokenCount;
  const { width, height, pages = 1 } = factsOf(media);
  if (width && height) return rates.imageTokens(width, height, part);
  if (media.source.case !== "data" || isImage(media)) return rates.defaultTokens;
  const type = typeOf(media);
  if (type === PDF) return pages * rates.pageTokens;
  const bytes = media.source.value.length;
  if (isTextFile(media)) return Math.ceil(bytes / TEXT_BYTES_A_TOKEN);
  const rate = /^(audio|video)\//.test(type) ? RECORDING_BYTES_A_TOKEN : FILE_BYTES_A_TOKEN;
  return Math.max(rates.defaultTokens, Math.ceil(bytes / rate));
}
