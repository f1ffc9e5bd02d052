import { create } from "@bufbuild/protobuf";
import {
  type Format,
  type Message,
  type Note,
  NoteKind,
  type ProviderFields,
  ProviderFieldsSchema,
  Role,
  UsageSchema,
} from "../common/api.js";
import { formatName } from "../common/formats.js";
import { checkCount } from "../domain/checks.js";
import { fieldError, TurnstoreError } from "../domain/errors.js";
import { Mark } from "./block-writer.js";
import { formatOf } from "./detect.js";
import type { Dialect, ProviderResponse } from "./dialect.js";
import { dialectOf } from "./dialects/index.js";
import { Input } from "./input.js";
import { isObject, object, parseJson, stringifyJson } from "./json.js";
import { note } from "./notes.js";
import { holdsCalls, newMessage, textPart } from "./parts.js";

/** Where in the caller's JSON each message came from. */
const pathOf = new WeakMap<Message, string>();

interface ProviderRead {
  messages: Message[];
  /** What came beside the messages in a request body. */
  fields?: ProviderFields;
  notes: Note[];
  /** The path of each message in the caller's JSON, for errors. */
  paths: string[];
}

type Content = Pick<ProviderRead, "messages" | "fields">;

/**
 * Reads a request body, a list of messages, one message, a string, or a response object. The same JSON
 * always gives equal messages. Their ids are empty, as are those of calls and results that came with none.
 * A list of over `most` entries is refused before any of them is read. Errors name `field`.
 */
export function readProvider(
  format: Format,
  json: string,
  most = Number.POSITIVE_INFINITY,
  field = "provider",
): ProviderRead {
  const dialect = dialectOf(format, `${field}.format`);
  const root = `${field}.json`;
  const notes: Note[] = [];
  let replaced = false;
  const value = parseJson(json, root, {
    onLoneSurrogate() {
      replaced = true;
    },
  });
  const list = isObject(value) ? value.get(dialect.listKey) : value;
  if (Array.isArray(list)) checkCount(root, list.length, most);
  if (replaced) notes.push(note(NoteKind.TEXT_REPLACED, "A lone surrogate was stored as U+FFFD."));
  const read = readAny(dialect, new Input(value, root), notes);
  if (read.messages.some(({ parts }) => parts.some(({ kind }) => kind.case === "opaque"))) {
    const likely = formatOf(value, format);
    if (likely && likely !== format) {
      const text = `Some blocks are unknown to ${formatName(format)}; this looks like ${formatName(likely)}.`;
      notes.push(note(NoteKind.FORMAT_DOUBTFUL, text));
    }
  }
  return { ...read, notes, paths: read.messages.map((message) => pathOf.get(message) ?? root) };
}

/**
 * Restates an error about a field of a typed message as one about the entry that it was read from, since the
 * caller's JSON has no such field. Any other error is returned as it is.
 */
export function atEntry(paths: readonly string[], error: unknown): unknown {
  if (!(error instanceof TurnstoreError)) return error;
  const { field = "" } = error.facts;
  const path = paths.find((each) => field.startsWith(`${each}.`));
  if (!path) return error;
  const problem = error.message.slice(`${field}: `.length);
  return fieldError(error.reason, path, `${problem} (stored as ${field.slice(path.length + 1)})`);
}

function readAny(dialect: Dialect, input: Input, notes: Note[]): Content {
  if (input.text !== undefined) return { messages: [newMessage(Role.USER, [textPart(input.text)])] };
  if (input.isList)
    return { messages: readEntries(dialect, input.items, (item) => readItem(dialect, item, notes)) };
  if (!isObject(input.value))
    input.expected("a request body, a response, a message, a list of them or a string");
  const reply = dialect.readResponse(input);
  if (reply) return { messages: responseMessages(reply, notes) };
  // A Responses custom tool call has an `input` of its own.
  if (input.value.has(dialect.listKey) && !input.value.has("call_id")) {
    notes.push(...notesOnSdkOptions(dialect, input));
    return readBody(dialect, input);
  }
  const isEntry = input.has("role", "type", "parts", "content");
  if (!isEntry)
    input.get(dialect.listKey).expected(`a list, in a request body of ${formatName(dialect.own.format)}`);
  return { messages: dialect.readEntry(input) };
}

/** An SDK's options are kept as a provider field, so a prompt or a tool among them would be missed in silence. */
function notesOnSdkOptions({ sdkOptionsKey, systemKeys, listKey, rules }: Dialect, body: Input): Note[] {
  if (!sdkOptionsKey) return [];
  const options = body.get(sdkOptionsKey);
  return [...systemKeys, ...rules.toolFields]
    .filter((key) => options.has(key))
    .map((key) => `No context will have ${sdkOptionsKey}.${key}. Put it beside ${listKey}.`)
    .map((text) => note(NoteKind.FORMAT_DOUBTFUL, text));
}

function readBody(dialect: Dialect, body: Input): Content {
  const rest = new Map(body.object());
  rest.delete(dialect.listKey);
  const systemKey = dialect.systemKeys.find((key) => body.get(key).present);
  const prompt = body.get(systemKey ?? "");
  const system = [(systemKey && dialect.readSystem?.(prompt, systemKey)) || []].flat();
  if (systemKey && system.length > 0) rest.delete(systemKey);
  for (const message of system) pathOf.set(message, prompt.path);
  const list = body.get(dialect.listKey);
  const entries =
    list.text !== undefined && dialect.listKey !== "messages"
      ? [dialect.own.mark(newMessage(Role.USER, [textPart(list.text)]), Mark.bare)]
      : readEntries(dialect, isObject(list.value) && dialect.listKey !== "messages" ? [list] : list.list());
  const messages = system.concat(entries);
  if (rest.size === 0) return { messages };
  return {
    messages,
    fields: create(ProviderFieldsSchema, { format: dialect.own.format, json: stringifyJson(rest) }),
  };
}

/** A list may hold a response among its messages, so that a prompt and its answer make one commit. */
function readItem(dialect: Dialect, item: Input, notes: Note[]): Message[] {
  const reply = dialect.readResponse(item);
  if (reply) return responseMessages(reply, notes);
  const nested = item.get("messages");
  return nested.isList && !item.get("role").present
    ? readEntries(dialect, nested.items)
    : dialect.readEntry(item);
}

function readEntries(dialect: Dialect, entries: readonly Input[], readEntry = dialect.readEntry): Message[] {
  const messages: Message[] = [];
  for (const entry of entries) {
    const read = readEntry(entry);
    const [before, first] = [messages.at(-1), read[0]];
    if (before && first?.role === Role.ASSISTANT) {
      const joined = first.groupId
        ? first.groupId === before.groupId
        : dialect.joins.includes("calls") && holdsCalls(before);
      dialect.own.mark(first, joined && Mark.apart);
    }
    for (const message of read) {
      if (!pathOf.has(message)) pathOf.set(message, entry.path);
      messages.push(message);
    }
  }
  return messages;
}

/** Usage and the response's id go in fields that ReplaceMessages ignores, since a resent message lacks them. */
function responseMessages(reply: ProviderResponse, notes: Note[]): Message[] {
  const { messages, choices = 1, rawUsage } = reply;
  if (choices > 1) notes.push(note(NoteKind.CHOICES_IGNORED, `The first of ${choices} choices was stored.`));
  let last = messages.findLast(({ role }) => role === Role.ASSISTANT);
  if (!last) {
    last = newMessage(Role.ASSISTANT, []);
    messages.push(last);
  }
  for (const message of messages) if (message.role === Role.ASSISTANT) message.model = reply.model.text ?? "";
  last.finishReason = reply.finishReason.text ?? "";
  if (rawUsage.present) last.usage = create(UsageSchema, reply.usage);
  const metadata = object({ response_id: reply.id.text, usage: rawUsage.value ?? undefined });
  if (metadata.size > 0) last.metadataJson = stringifyJson(metadata);
  return messages;
}
