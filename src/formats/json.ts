import { closingQuote } from "../common/json-scan.js";
import { limits } from "../common/limits.js";
import { invalid, overLimit, quote, TurnstoreError } from "../domain/errors.js";

// Lossless JSON. JSON.parse rounds big integers, respells numbers and moves integer-like keys
// first; the lossless parsers on npm keep the numbers but still build plain objects.

/** A number as it was spelt. */
export class JsonNumber {
  constructor(readonly text: string) {}
}

export type JsonObject = Map<string, Json>;
export type Json = null | boolean | string | JsonNumber | Json[] | JsonObject;

const code = (text: string): number => text.charCodeAt(0);
const QUOTE = code('"');
const COMMA = code(",");
const COLON = code(":");
const [OPEN_LIST, CLOSE_LIST] = [code("["), code("]")];
const [OPEN_OBJECT, CLOSE_OBJECT] = [code("{"), code("}")];
const END = -1;

/** Bounds memory: `{},` is three bytes of input and some hundreds on the heap. */
const MAX_CONTAINERS = 1_000_000;
const NUMBER = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/y;
const LITERALS = new Map<number, boolean | null>([true, false, null].map((word) => [code(`${word}`), word]));
/** A string that is its own value: it has no escape, control character or surrogate. */
const PLAIN_STRING = /"[ !#-[\]-\ud7ff]*"/y;
/** A slice keeps its whole text in memory, so strings are sliced only out of a short one. */
const MAX_SLICED_LENGTH = 2048;

interface ParseOptions {
  /** Called when one is replaced. */
  onLoneSurrogate?(): void;
  /** For a piece of a text, which may begin or end inside a pair. */
  keepLoneSurrogates?: boolean;
  /** Default: the limits of a request. */
  maxDepth?: number;
  maxContainers?: number;
  /** Counts the objects and lists of several texts together, against one limit. */
  tally?: { containers: number };
}

class Parser {
  private at = 0;
  private readonly tally: { containers: number };

  constructor(
    private readonly text: string,
    private readonly field: string,
    private readonly options: ParseOptions,
  ) {
    this.tally = options.tally ?? { containers: 0 };
  }

  document(): Json {
    const value = this.value(1);
    if (this.peek() !== END) this.fail("the end");
    return value;
  }

  private value(depth: number): Json {
    const next = this.peek();
    if (next === QUOTE) return this.string();
    if (next === OPEN_LIST) {
      const list: Json[] = [];
      for (let more = this.open(CLOSE_LIST, depth); more; more = this.next(CLOSE_LIST))
        list.push(this.value(depth + 1));
      return list;
    }
    if (next === OPEN_OBJECT) {
      const object: JsonObject = new Map();
      for (let more = this.open(CLOSE_OBJECT, depth); more; more = this.next(CLOSE_OBJECT)) {
        if (this.peek() !== QUOTE) this.fail("a key in double quotes");
        const key = this.string();
        if (!this.take(COLON)) this.fail('":"');
        object.set(key, this.value(depth + 1));
      }
      return object;
    }
    const literal = LITERALS.get(next);
    if (literal === undefined) return this.number();
    const word = String(literal);
    if (!this.text.startsWith(word, this.at)) this.fail("a value");
    this.at += word.length;
    return literal;
  }

  private number(): JsonNumber {
    const { text, at } = this;
    NUMBER.lastIndex = at;
    if (!NUMBER.test(text)) this.fail("a value");
    this.at = NUMBER.lastIndex;
    return new JsonNumber(text.slice(at, this.at));
  }

  /** Enters a list or an object. False if it is empty. */
  private open(close: number, depth: number): boolean {
    const { maxDepth = limits.jsonDepth, maxContainers = MAX_CONTAINERS } = this.options;
    if (depth > maxDepth) throw overLimit(this.field, `is nested over ${maxDepth} deep`);
    if (++this.tally.containers > maxContainers) {
      throw overLimit(this.field, `holds over ${maxContainers} objects and lists; send it in pieces`);
    }
    this.at++;
    return !this.take(close);
  }

  /** Whether another member follows. */
  private next(close: number): boolean {
    return this.take(COMMA) || (!this.take(close) && this.fail(`"," or "${String.fromCharCode(close)}"`));
  }

  private string(): string {
    const { text, at } = this;
    PLAIN_STRING.lastIndex = at;
    if (text.length <= MAX_SLICED_LENGTH && PLAIN_STRING.test(text)) {
      this.at = PLAIN_STRING.lastIndex;
      return text.slice(at + 1, this.at - 1);
    }
    const end = closingQuote(text, at + 1);
    if (end < 0) {
      this.at = text.length;
      this.fail("a closing quote");
    }
    let value: string;
    try {
      value = JSON.parse(text.slice(at, end + 1));
    } catch {
      this.fail("a string without control characters or bad escapes");
    }
    this.at = end + 1;
    if (this.options.keepLoneSurrogates || value.isWellFormed()) return value;
    this.options.onLoneSurrogate?.();
    return value.toWellFormed();
  }

  /** The code of the next character other than a space, a tab or a line break. */
  private peek(): number {
    for (; this.at < this.text.length; this.at++) {
      const next = this.text.charCodeAt(this.at);
      if (next !== 0x20 && next !== 0x09 && next !== 0x0a && next !== 0x0d) return next;
    }
    return END;
  }

  private take(character: number): boolean {
    if (this.peek() !== character) return false;
    this.at++;
    return true;
  }

  private fail(expected: string): never {
    const rest = this.text.slice(this.at, this.at + 20).toWellFormed();
    const found = rest ? `found ${quote(rest)}` : "but it is cut off there";
    throw invalid(this.field, `is not JSON: expected ${expected} at character ${this.at + 1}, ${found}`);
  }
}

/** Throws a TurnstoreError that names `field`. A lone surrogate becomes U+FFFD. */
export function parseJson(text: string, field: string, options: ParseOptions = {}): Json {
  return new Parser(text, field, options).document();
}

export function tryParseJson(text: string): Json | undefined {
  try {
    return parseJson(text, "json");
  } catch (error) {
    if (error instanceof TurnstoreError) return undefined;
    throw error;
  }
}

/** Compact, on one line. */
export function stringifyJson(value: Json): string {
  if (value instanceof JsonNumber) return value.text;
  if (Array.isArray(value)) return `[${withCommas(value.map(stringifyJson))}]`;
  if (!isObject(value)) return JSON.stringify(value);
  const members: string[] = [];
  for (const [key, member] of value) members.push(`${JSON.stringify(key)}:${stringifyJson(member)}`);
  return `{${withCommas(members)}}`;
}

/** Unlike `join`, this copies no text, which would otherwise be copied again at each level of nesting. */
function withCommas(texts: readonly string[]): string {
  return texts.length > 0 ? texts.reduce((all, text) => `${all},${text}`) : "";
}

export function isObject(value: Json | undefined): value is JsonObject {
  return value instanceof Map;
}

/** An object with these members, without those that are undefined. */
export function object(members: Record<string, Json | undefined>): JsonObject {
  const result: JsonObject = new Map();
  for (const key in members) {
    const value = members[key];
    if (value !== undefined) result.set(key, value);
  }
  return result;
}

/** The objects in a list; none if it is not one. */
export function objectsIn(value: Json | undefined): JsonObject[] {
  return Array.isArray(value) ? value.filter(isObject) : [];
}

/** Ignores key order. */
export function equalJson(a: Json | undefined, b: Json | undefined): boolean {
  if (a instanceof JsonNumber) return b instanceof JsonNumber && a.text === b.text;
  if (Array.isArray(a)) {
    return Array.isArray(b) && a.length === b.length && a.every((item, index) => equalJson(item, b[index]));
  }
  if (!isObject(a)) return a === b;
  return isObject(b) && a.size === b.size && [...a].every(([key, value]) => equalJson(value, b.get(key)));
}
