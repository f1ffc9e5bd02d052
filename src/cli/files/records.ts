import { type AttachmentChunk, Format, type Part } from "../../common/api.js";
import { attachmentIdsOf } from "../../domain/attachments.js";
import { isObject, parseJson } from "../../formats/index.js";
import { Input } from "../../formats/input.js";
import { sources } from "../sources/index.js";
import { Notes } from "../sources/notes.js";
import type { Source } from "../sources/source.js";
import {
  type Content,
  type ConversationRecord,
  draftRecord,
  providerRecord,
  type ReadOptions,
  turnstoreRecord,
} from "./conversation-record.js";
import { isMessage, withPlainFormat } from "./detect.js";
import { asUtf8 } from "./encoding.js";
import type { ImportFile } from "./inputs.js";
import { type Entry, splitEntries } from "./split.js";

/** One conversation, session or fault of a file. `where` is `file:line`, and `size` about its size in bytes. */
export type FileRecord = { where: string; size: number } & Content;

type NamedSource = Source & { name: string };
const allSources: NamedSource[] = await Promise.all(
  Object.entries(sources).map(async ([name, load]) => ({ ...(await load()), name })),
);

/** LibreChat nests each message in the one before, so its files are far deeper than a request may be. */
const fileLimits = { maxDepth: 4000, maxContainers: Number.POSITIVE_INFINITY };

/** Reads a file of any format, one conversation at a time. A bad conversation does not stop the others. */
export async function* readRecords(file: ImportFile, options: ReadOptions): AsyncGenerator<FileRecord> {
  const reader = new FileReader(file, options);
  for await (const [entry, plain] of withPlainFormat(
    entriesOf(file),
    options.format ? Format.OPENAI_CHAT : undefined,
  )) {
    const { where } = entry;
    if ("problem" in entry) {
      yield { where, size: 0, problem: entry.problem };
      continue;
    }
    const contents = await reader
      .read(entry.text, entry.item ? `item ${entry.item}` : `line ${entry.line}`, plain)
      .catch((error) => [problemOf(error)]);
    for (const content of contents)
      yield { where, size: entry.text.length + mediaBytes(content), ...content };
  }
  for (const content of reader.finish()) yield { where: file.name, size: reader.logBytes, ...content };
}

async function* entriesOf({ streams }: ImportFile): AsyncGenerator<Entry & { where: string }> {
  for (const { name, bytes } of streams) {
    try {
      for await (const entry of splitEntries(asUtf8(bytes()), startsMessage)) {
        yield { ...entry, where: `${name}:${entry.line}${entry.item ? ` (item ${entry.item})` : ""}` };
      }
    } catch (error) {
      yield { line: 0, where: name, problem: (error as Error).message };
    }
  }
}

/** Whether the first item of an array is a message. The item may be broken JSON. */
function startsMessage(text: string): boolean {
  try {
    const item = new Input(parseJson(text, "", fileLimits), "");
    return isMessage(item) && !allSources.some(({ document }) => document?.matches(item));
  } catch {
    return /^\{\s*"(role|type|parts|content)"/.test(text);
  }
}

/** Reads the entries of one file. The lines of a log are held until its end, since any may refer to another. */
class FileReader {
  logBytes = 0;
  readonly #chunks: AttachmentChunk[] = [];
  #log: { source: NamedSource; lines: Input[]; hasLoneSurrogate: boolean } | undefined;

  constructor(
    private readonly file: ImportFile,
    private readonly options: ReadOptions,
  ) {}

  async read(text: string, place: string, plain: Format | undefined): Promise<Content[]> {
    // An export's lines can be very long, and need no lossless parse.
    if (text.startsWith('{"turnstore":') && (this.options.format ?? "turnstore") === "turnstore")
      return this.#readOwn(text);
    let hasLoneSurrogate = false;
    const onLoneSurrogate = () => {
      hasLoneSurrogate = true;
    };
    const value = new Input(parseJson(text, "provider.json", { ...fileLimits, onLoneSurrogate }), "");
    if (!value.isList && !isObject(value.value))
      throw new Error("this is not a JSON object or a list of messages");

    const isOwn = isObject(value.value) && value.value.has("turnstore");
    const wanted = this.options.format;
    const source = isOwn ? undefined : this.#sourceOf(value);
    const detected = isOwn ? "turnstore" : source?.name;
    if (wanted && detected && wanted !== detected)
      throw new Error(`this is in the ${detected} format, not ${wanted}`);
    if (isOwn || wanted === "turnstore") return this.#readOwn(text);
    if (!source && wanted && wanted in sources) throw new Error(`this is not in the ${wanted} format`);
    if (!source) return [providerRecord(text, value, this.options, plain)];

    if (value.isList && source.log) return readLog(source, value.items, hasLoneSurrogate);
    if (source.document?.matches(value)) {
      const notes = new Notes(hasLoneSurrogate);
      const draft = await source.document.read(value, notes, this.file.files);
      return [draftRecord(source.name, draft, notes, value.value ?? null)];
    }
    this.#log ??= { source, lines: [], hasLoneSurrogate };
    if (source !== this.#log.source)
      throw new Error(`this is in the ${source.name} format, in a ${this.#log.source.name} file`);
    this.#log.lines.push(new Input(value.value, place));
    this.#log.hasLoneSurrogate ||= hasLoneSurrogate;
    this.logBytes += text.length;
    return [];
  }

  /** Holds the pieces of attachments until the line of their conversation. */
  #readOwn(text: string): Content[] {
    const content = turnstoreRecord(text);
    if (!("request" in content)) return [content];
    const { attachmentChunk, conversation } = content.request;
    if (attachmentChunk && !conversation) {
      this.#chunks.push(attachmentChunk);
      return [];
    }
    return [{ ...content, attachmentChunks: chunksNamedIn(content, this.#chunks.splice(0)) }];
  }

  finish(): Content[] {
    if (this.#chunks.length > 0)
      return [{ problem: "the file is cut off: an attachment has no conversation after it" }];
    return this.#log ? readLog(this.#log.source, this.#log.lines, this.#log.hasLoneSurrogate) : [];
  }

  #sourceOf(value: Input): NamedSource | undefined {
    // A log has many kinds of line, and new versions add more.
    if (this.#log && isMessage(value)) return this.#log.source;
    const lines = value.isList ? value.items : [value];
    return (
      allSources.find(({ document }) => document?.matches(value)) ??
      allSources.find(({ log }) => log && lines.some((line) => log.matches(line)))
    );
  }
}

/** A conversation whose line is broken or removed leaves its attachments behind. The next one's owner must not get them. */
function chunksNamedIn({ request, notes }: ConversationRecord, chunks: AttachmentChunk[]): AttachmentChunk[] {
  if (chunks.length === 0) return chunks;
  const named = new Set(request.messages.flatMap(attachmentIdsOf));
  let isNamed = false;
  const kept = chunks.filter(({ attachment }) => {
    // Only an attachment's first piece has its id.
    if (attachment) isNamed = named.has(attachment.id);
    return isNamed;
  });
  if (kept.length < chunks.length) notes.push("attachments before it that it does not name are left out");
  return kept;
}

function readLog({ name, log }: NamedSource, lines: Input[], hasLoneSurrogate: boolean): Content[] {
  if (!log) return [];
  return (log.split?.(lines) ?? [lines]).map((session) => {
    try {
      const notes = new Notes(hasLoneSurrogate);
      return draftRecord(
        name,
        log.read(session, notes),
        notes,
        session.map(({ value }) => value ?? null),
      );
    } catch (error) {
      return problemOf(error);
    }
  });
}

function problemOf(error: unknown): Content {
  // The providers' readers name fields by their path in an Append request.
  const problem = (error as Error).message
    .replace(/^(provider\.json)?(\.|: )?/, "")
    .replace(/^((line|item) \d+)\./, "$1: ")
    .replace(/^(is|must) /, "this $1 ");
  return { problem };
}

/** Attachments, and media from an archive, are not in the entry's text. */
function mediaBytes(content: Content): number {
  const bytesOf = (parts: Part[]): number =>
    parts.reduce((sum, { kind }) => {
      if (kind.case === "toolResult") return sum + bytesOf(kind.value.parts);
      return kind.case === "media" && kind.value.source.case === "data"
        ? sum + kind.value.source.value.length
        : sum;
    }, 0);
  if (!("request" in content)) return 0;
  const attached = (content.attachmentChunks ?? []).reduce((sum, { data }) => sum + data.length, 0);
  return attached + bytesOf(content.request.messages.flatMap(({ parts }) => parts));
}
