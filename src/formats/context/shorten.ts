import { type Message, type Note, NoteKind, type Part } from "../../common/api.js";
import { quote } from "../../domain/errors.js";
import type { MediaRules } from "../media-rules.js";
import { note } from "../notes.js";
import { isResult, type ResultPart, readable, readableText, textPart } from "../parts.js";
import { withResultParts } from "./repair.js";
import { countParts, countText } from "./tokens.js";

/** More than ordinary text has, so that the search for the longest excerpt begins above it. */
const CHARACTERS_A_TOKEN = 8;

/**
 * The last excerpt of each result, under its first text. Its object is kept so that its count is too. The other
 * texts depend on the format, which may take a file as text or as media.
 */
const excerpts = new WeakMap<Part["kind"], { maxTokens: number; others: string; excerpt: Part }>();

/** Cuts the middle out of each result whose text is over `maxTokens`. Its media stays. */
export async function withShortResults(
  message: Message,
  maxTokens: number,
  rates: MediaRules,
  notes: Note[],
): Promise<Message> {
  const parts: Part[] = [];
  for (const part of message.parts) {
    const short = isResult(part) && (await shortened(part, maxTokens, rates));
    parts.push(short || part);
    if (!short) continue;
    const { callId } = short.kind.value;
    notes.push(
      note(
        NoteKind.RESULT_SHORTENED,
        `The middle of the result of ${quote(callId)} was left out.`,
        message.id,
        callId,
      ),
    );
  }
  return { ...message, parts };
}

async function shortened(
  result: ResultPart,
  maxTokens: number,
  rates: MediaRules,
): Promise<ResultPart | undefined> {
  const { parts } = result.kind.value;
  const texts = parts.filter((part) => readable(part) !== undefined);
  const [first] = texts;
  if (!first) return undefined;
  const others = readableText(texts.slice(1));
  let cached = excerpts.get(first.kind);
  if (cached?.maxTokens !== maxTokens || cached.others !== others) {
    if ((await countParts(texts, rates, maxTokens)) <= maxTokens) return undefined;
    cached = { maxTokens, others, excerpt: textPart(await excerptOf(readableText(texts), maxTokens)) };
    excerpts.set(first.kind, cached);
  }
  return withResultParts(result, [cached.excerpt, ...parts.filter((part) => readable(part) === undefined)]);
}

async function excerptOf(text: string, maxTokens: number): Promise<string> {
  for (let kept = Math.min(text.length - 1, maxTokens * CHARACTERS_A_TOKEN); ; ) {
    const half = Math.floor(kept / 2);
    const start = text.slice(0, half).replace(/\p{Cs}$/u, "");
    const end = text.slice(text.length - half).replace(/^\p{Cs}/u, "");
    const excerpt = `${start}\n[… ${text.length - start.length - end.length} characters left out …]\n${end}`;
    const tokens = await countText(excerpt);
    if (tokens <= maxTokens || half === 0) return excerpt;
    kept = Math.floor(kept * Math.min(0.98, maxTokens / tokens));
  }
}
