import { type Media, type Message, type Note, NoteKind, type Part, type ToolCall } from "../common/api.js";
import { pairCalls } from "../common/tool-pairs.js";
import { isObject, type Json, type JsonObject, object, stringifyJson, tryParseJson } from "./json.js";
import { isImage } from "./media.js";
import { note } from "./notes.js";
import { type CallPart, type ResultPart, readable } from "./parts.js";
import type { FormatFields, Owner } from "./provider-fields.js";

/** Marks record how the original was spelt, in a provider field. These are the ones that formats share. */
export const Mark = {
  /** Content that could be a string was a list. */
  list: "list",
  /** A list of messages was given as one string. */
  bare: "bare",
  /** The message had no content. */
  empty: "empty",
  /** The message was separate from a neighbour that the writer would merge it with. */
  apart: "apart",
  /** A system message stood among the others, not in the request's own field. */
  inline: "inline",
  /** A call's arguments came as an object, not as its JSON text. */
  object: "object",
  image: "image",
  file: "file",
} as const;

/** What a format says about the keys of its blocks. */
export interface BlockRules {
  /** Reads and writes the provider fields of this format. */
  readonly own: FormatFields;
  /** Keys that a context writes from the typed part, even if the original lacked them or had them wrong. */
  readonly requiredKeys: readonly string[];
  /** Keys that a response or an SDK adds, and that the API refuses in a request. */
  readonly unsendableKeys?: readonly string[];
  /** A key that the API refuses as null, which is how SDKs dump it when unset. */
  readonly notNull?: { key: string; inTypes: RegExp };
}

export interface WriteOptions {
  /** Write a context, which may differ from the original in order to be valid. Default: reproduce the original. */
  strict?: boolean;
  notes?: Note[];
  /** The request's other fields. A strict writer may change them. */
  fields?: JsonObject;
  /** Something was cut or cleared, so that positions in the request differ from those in the chain. */
  gap?: boolean;
  /** The first message of each step whose previous step was cut. */
  stepsAfterGaps?: ReadonlySet<string>;
  cacheBreakpoints?: boolean;
  /** Mark each UI message that was cut short as `stopped`, and close its unfinished parts. */
  showStops?: boolean;
}

/** Helps a dialect to write one request body, and collects the notes. */
export class BlockWriter {
  private calls: Map<Part, CallPart> | undefined;
  private messageId = "";
  readonly strict: boolean;
  readonly notes: Note[];
  readonly fields: JsonObject;

  constructor(
    private readonly dialect: BlockRules,
    private readonly messages: readonly Message[] = [],
    readonly options: WriteOptions = {},
  ) {
    this.strict = options.strict ?? false;
    this.notes = options.notes ?? [];
    this.fields = options.fields ?? new Map();
  }

  /** Iterates over messages, and makes `note` refer to the current one. */
  *each(messages: readonly Message[]): Iterable<Message> {
    for (const message of messages) {
      this.messageId = message.id;
      yield message;
    }
    this.messageId = "";
  }

  note(kind: NoteKind, text: string, callId = "", messageId = this.messageId): void {
    this.notes.push(note(kind, text, messageId, callId));
  }

  /** An object of these members, merged with the owner's provider fields. */
  block(owner: Owner, members: Record<string, Json | undefined>): JsonObject {
    const { own, requiredKeys, unsendableKeys = [] } = this.dialect;
    const block = own.restore(owner, object(members), this.strict ? requiredKeys : []);
    if (!this.strict || !own.owns(owner)) return block;
    this.dropNull(block);
    for (const key of unsendableKeys.filter((unsendable) => !(unsendable in members))) {
      const value = block.get(key);
      block.delete(key);
      const hadValue = Array.isArray(value) ? value.length > 0 : value;
      if (hadValue) this.note(NoteKind.FIELD_LEFT_OUT, `A request may not hold the field ${key}.`);
    }
    return block;
  }

  opaque(part: Part): Json {
    const block = jsonOf(part);
    if (this.strict && isObject(block)) this.dropNull(block);
    return block;
  }

  private dropNull(block: JsonObject): void {
    const { notNull } = this.dialect;
    if (notNull && block.get(notNull.key) === null && notNull.inTypes.test(String(block.get("type")))) {
      block.delete(notNull.key);
    }
  }

  /** A single plain text as a string, and anything else as a list of blocks. */
  content(owner: Owner, parts: readonly Part[], writeBlock: (part: Part) => Json): string | Json[] {
    const { own } = this.dialect;
    const [only] = parts;
    const plain = only && parts.length === 1 && !own.has(owner, Mark.list) && !own.owns(only);
    return (plain ? readable(only) : undefined) ?? parts.map((part) => writeBlock(part));
  }

  /** Whether media goes in an image block. Media that came in this format keeps its kind of block. */
  asImage(part: Part, media: Media): boolean {
    const { own } = this.dialect;
    return own.has(part, Mark.image) || (isImage(media) && !own.has(part, Mark.file));
  }

  callOf(result: Part): CallPart | undefined {
    this.calls ??= pairCalls(this.messages);
    return this.calls.get(result);
  }

  toolName(result: ResultPart): string {
    const { name, callId } = result.kind.value;
    const known = name || this.callOf(result)?.kind.value.name;
    if (known) return known;
    this.note(
      NoteKind.RESULT_WITHOUT_CALL,
      "A result's call is not on this page, so its tool is unknown.",
      callId,
    );
    return "unknown";
  }

  /** A call's arguments as they came. A context always has the text of a JSON object, since many servers parse it. */
  inputAsGiven(part: CallPart): Json {
    const call = part.kind.value;
    if (!this.strict) return this.dialect.own.has(part, Mark.object) ? this.input(call) : call.arguments;
    return isObject(tryParseJson(call.arguments)) ? call.arguments : stringifyJson(this.input(call));
  }

  /** A call's arguments as an object or, with `anyJson`, as whatever JSON they are. */
  input(call: ToolCall, anyJson = false): Json {
    if (call.arguments.trim() === "") return new Map();
    const value = tryParseJson(call.arguments);
    if (isObject(value) || (anyJson && value !== undefined)) return value;
    const text = "A call's arguments are not a JSON object, and were wrapped in one.";
    this.note(NoteKind.ARGUMENTS_WRAPPED, text, call.id);
    return object({ arguments: call.arguments });
  }
}

/** The value of a JSON part, or the block of an opaque one. Any other gives its text. */
export function jsonOf(part: Part): Json {
  const { kind } = part;
  const json = kind.case === "opaque" ? kind.value.json : kind.case === "json" ? kind.value : undefined;
  const value = json === undefined ? undefined : tryParseJson(json);
  return value === undefined ? (json ?? readable(part) ?? "") : value;
}
