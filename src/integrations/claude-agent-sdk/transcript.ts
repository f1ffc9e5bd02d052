// One transcript as one conversation. Its user and assistant entries are messages, and its documents are:
//
//   header                      A Header. Each commit is conditional on it.
//   entries/UUID or #POSITION   A Row for each entry. The key is how a repeated uuid is noticed.
//   copies/#POSITION            The Row of an entry that only repeats a prompt or a tool's input.
//   copies/summary              The SDK's summary, under the name of the language whose SDK made it.
//
// A session resumes without anything under copies/, so that it can be deleted after a redaction.
import { foldSessionSummary, type SessionKey, type SessionStoreEntry } from "@anthropic-ai/claude-agent-sdk";
import type { Document, Documents, Message, Turnstore } from "../../client/index.js";
import { pages } from "../../common/pages.js";
import { type CreateSettings, retryOnConflict, unlessMissing } from "../history.js";
import type { JsonObject } from "../json.js";
import { appendWithOrphans } from "../orphans.js";
import { entryOf, FRAMEWORK, messageOf, placeOf, usageOf } from "./entries.js";

const PREFIX = `${FRAMEWORK}/`;
const HEADER = `${PREFIX}header`;
const ENTRIES = `${PREFIX}entries/`;
const COPIES = `${PREFIX}copies/`;
const SUMMARY = `${COPIES}summary`;
const COPYING_TYPES = ["queue-operation", "last-prompt", "call-started"];

const COMMIT_ENTRIES = 500;
const COMMIT_CHARACTERS = 4 << 20;

interface Header {
  /** How many entries have been appended. */
  length: number;
  /** The id of the last response whose usage was counted. */
  counted: string;
}

/** An entry whole or, if a message holds it, its place in the transcript. */
type Row = { position: number } & ({ entry: SessionStoreEntry } | { place: SessionStoreEntry });

const parse = <Value>({ value }: Document): Value => JSON.parse(new TextDecoder().decode(value));

const put = (key: string, value: unknown) => ({
  put: { key, value: new TextEncoder().encode(JSON.stringify(value)) },
});

const keyByUuid = ({ uuid }: SessionStoreEntry): string =>
  uuid && typeof uuid === "string" ? ENTRIES + uuid : "";

/** A fork hands over a whole transcript, which may not fit one request. */
function* batchesOf(entries: readonly SessionStoreEntry[]): Generator<SessionStoreEntry[]> {
  let batch: SessionStoreEntry[] = [];
  let total = 0;
  for (const entry of entries) {
    const size = JSON.stringify(entry).length;
    if (batch.length > 0 && (batch.length === COMMIT_ENTRIES || total + size > COMMIT_CHARACTERS)) {
      yield batch;
      [batch, total] = [[], 0];
    }
    batch.push(entry);
    total += size;
  }
  if (batch.length > 0) yield batch;
}

export class Transcript {
  readonly #client: Turnstore;
  readonly #key: SessionKey;
  readonly #conversationId: string;
  readonly #documents: Documents;

  constructor(client: Turnstore, key: SessionKey, conversationId: string) {
    this.#client = client;
    this.#key = key;
    this.#conversationId = conversationId;
    this.#documents = client.documents({ conversationId });
  }

  async append(entries: readonly SessionStoreEntry[], create: CreateSettings): Promise<void> {
    for (const batch of batchesOf(entries)) await retryOnConflict(() => this.#commit(batch, create));
  }

  async load(): Promise<SessionStoreEntry[] | null> {
    const header = await this.#documents.get(HEADER);
    if (!header) return null;
    const rows: Row[] = [];
    for await (const document of this.#documents.list({ prefix: PREFIX, pageSize: 1000 }))
      if (document.key !== HEADER && document.key !== SUMMARY) rows.push(parse(document));
    const messages = await unlessMissing(this.#messages());
    if (!messages) return null;
    // Pages are no snapshot, so there may be gaps among entries that are newer than the header.
    const { length } = parse<Header>(header);
    return rows
      .filter(({ position }) => position < length)
      .sort((a, b) => a.position - b.position)
      .map((row) => ("place" in row ? entryOf(row.place, messages.get(row.place.uuid ?? "")) : row.entry));
  }

  async summary(): Promise<JsonObject> {
    return this.#summaryFrom(await this.#documents.get(SUMMARY));
  }

  async #summaryFrom(document: Document | undefined): Promise<JsonObject> {
    const stored = document && parse<{ typescript?: JsonObject }>(document).typescript;
    return stored ?? this.#fold({}, (await this.load()) ?? []);
  }

  #fold(data: JsonObject, entries: SessionStoreEntry[]): JsonObject {
    return foldSessionSummary({ sessionId: this.#key.sessionId, mtime: 0, data }, this.#key, entries).data;
  }

  async #messages(): Promise<Map<string, Message>> {
    const found = new Map<string, Message>();
    const request = { conversationId: this.#conversationId, pageSize: 10_000 };
    for await (const page of pages((pageToken) => this.#client.listMessages({ ...request, pageToken })))
      for (const message of page.messages) found.set(message.id, message);
    return found;
  }

  async #commit(entries: SessionStoreEntry[], create: CreateSettings): Promise<void> {
    const stored = await this.#documents.getMany([
      HEADER,
      SUMMARY,
      ...new Set(entries.map(keyByUuid).filter(Boolean)),
    ]);
    const before = stored.get(HEADER);
    const header: Header = before ? parse(before) : { length: 0, counted: "" };
    const rows = new Map<string, Row>();
    const messages: Message[] = [];
    const added: SessionStoreEntry[] = [];
    for (const entry of entries) {
      const position = header.length;
      const key = keyByUuid(entry) || `${COPYING_TYPES.includes(entry.type) ? COPIES : ENTRIES}#${position}`;
      if (stored.has(key) || rows.has(key)) continue;
      const message = messageOf(entry);
      if (message?.groupId && message.groupId !== header.counted) message.usage = usageOf(entry);
      if (message?.usage) header.counted = message.groupId;
      if (message) messages.push(message);
      rows.set(key, message ? { position, place: placeOf(entry) } : { position, entry });
      header.length++;
      added.push(entry);
    }
    if (added.length === 0) return;
    const documents = [
      { ...put(HEADER, header), expectedVersion: before?.version ?? 0n },
      ...[...rows].map(([key, row]) => put(key, row)),
    ];
    if (!this.#key.subpath) {
      const summary = before ? await this.#summaryFrom(stored.get(SUMMARY)) : {};
      documents.push(put(SUMMARY, { typescript: this.#fold(summary, added) }));
    }
    // With skipExisting, a race for the same entry ends in the header's conflict, like any other race.
    await appendWithOrphans(this.#client, {
      skipExisting: true,
      conversationId: this.#conversationId,
      create,
      messages,
      documents,
    });
  }
}
