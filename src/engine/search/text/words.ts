// Splits text into the terms that both engines index, so that they agree on what matches.

/** Scripts that put no spaces between words. */
const UNSPACED_SCRIPTS = ["Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar"];
const UNSPACED = `[[${UNSPACED_SCRIPTS.map((script) => `\\p{scx=${script}}`).join("")}]&&[\\p{L}\\p{N}]]`;
/** Half-width katakana's voicing signs are letters to Unicode, but act as marks. */
const MARKS = "[\\p{M}\\uFF9E\\uFF9F]{0,8}";
const SPACED = `[[\\p{L}\\p{N}\\p{M}]--${UNSPACED}]`;

/**
 * In an unspaced script each character is a term, and a word is looked up as a phrase. A dictionary would split the
 * same word differently in a query and in a sentence, and differently in each release of Node.
 */
const WORD = new RegExp(`${UNSPACED}${MARKS}|\\p{Extended_Pictographic}\\uFE0F?|${SPACED}{1,64}`, "gv");

/** `WORD` for text that is all ASCII, where it is many times faster. */
const ASCII_WORD = /[a-z\d]{1,64}/gi;
const NOT_ASCII = /[\u0080-\uffff]/;

/** Letters, digits and the usual Chinese characters, which have only their case to fold. */
const PLAIN = /^[a-z\d\u4e00-\u9fff]+$/i;
/** Latin, Greek and Cyrillic accents, Hebrew and Arabic vowel signs, and what else is no part of a term. */
const IGNORED =
  /[\u0300-\u036f]|[\u0591-\u05c7]|[\u064b-\u065f]|[\ufe00-\ufe0f]|[^\p{L}\p{N}\p{M}\p{Extended_Pictographic}]/gu;
/** Letters that Unicode does not decompose. */
const BASE_LETTERS: Record<string, string> = { ς: "σ", ø: "o", ł: "l", đ: "d", æ: "ae", œ: "oe" };
const WITH_BASE_LETTER = new RegExp(`[${Object.keys(BASE_LETTERS).join("")}]`, "g");
/** Normalizing can lengthen a word, and PostgreSQL refuses a term over 2 KiB. */
const MAX_TERM_LENGTH = 128;

function fold(word: string): string {
  if (PLAIN.test(word)) return word.toLowerCase();
  // Going through upper case turns ß into ss.
  const lower = word.normalize("NFKD").toLowerCase().toUpperCase().toLowerCase();
  return lower
    .slice(0, MAX_TERM_LENGTH)
    .replace(IGNORED, "")
    .replace(WITH_BASE_LETTER, (letter) => BASE_LETTERS[letter] ?? letter)
    .normalize("NFC");
}

export interface Word {
  /** Without case or accents. Its only ASCII characters are letters and digits. */
  readonly term: string;
  readonly start: number;
  readonly end: number;
}

export function* wordsOf(text: string): Generator<Word> {
  for (const { 0: word, index: start } of text.matchAll(NOT_ASCII.test(text) ? WORD : ASCII_WORD)) {
    const term = fold(word);
    if (term) yield { term, start, end: start + word.length };
  }
}

/** As `wordsOf`, for text that may be long. `pause` lets other work run. */
export async function readWords(text: string, pause: () => Promise<void> | undefined): Promise<Word[]> {
  const words: Word[] = [];
  for (const word of wordsOf(text)) if (words.push(word) % 1024 === 1) await pause();
  return words;
}

const LONG_WORD = /\b\w{65}/;
/** What stands between two words, unless that is one space. */
const ASCII_GAP = /[^a-z\d]{2,}|[^a-z\d ]/g;

/** The terms of `readWords`, with a space between them. Plain text is spared an object for each word. */
export async function readTerms(text: string, pause: () => Promise<void> | undefined): Promise<string> {
  if (NOT_ASCII.test(text) || LONG_WORD.test(text))
    return (await readWords(text, pause)).map(({ term }) => term).join(" ");
  await pause();
  return text.toLowerCase().replace(ASCII_GAP, " ").trim();
}
