import { hash } from "node:crypto";
import type { Checkpoint } from "../../../domain/checkpoint.js";
import { type Content, type Dialect, type Sql, tables, type Value } from "./database.js";

const { conversations, sources, texts, spans, terms } = tables;

/** How far a conversation is indexed: the changes up to a checkpoint, and a number of its messages. */
export interface Progress extends Checkpoint {
  readonly userId: string;
  readonly stamp: string;
  readonly settingsVersion: number;
  readonly indexed: number;
  /** From `joinTags`. */
  readonly tags: string;
}

/** Ends the stamp of a conversation that needs more steps. */
export const UNFINISHED = "/unfinished";

export type IndexedConversation = Progress & { readonly id: number };

export interface Text extends Content {
  /** 0 for a title. */
  readonly slot: number;
  readonly role: number;
  readonly createMs: number;
}

export interface Span {
  readonly low: number;
  readonly high: number;
}

/** A tag has no control character, so one is found by looking for `joinTags([tag])`. */
export const joinTags = (tags: readonly string[]): string => `\n${tags.join("\n")}\n`;

const digest = (...names: string[]): string => hash("sha256", JSON.stringify(names)).slice(0, 24);

export const labelDigests = (labels: Record<string, string>): string[] =>
  Object.entries(labels).map((label) => digest(...label));

/** Texts are indexed under their owner, so a branch that passes to another user shares none. */
export const sourceName = (tree: string, userId: string, overlays = false): string =>
  digest(tree, userId, overlays ? "overlays" : "");

/** What a step changes in one source. */
export interface SourceChanges {
  /** The slots that the conversation gains, in order. */
  readonly gained: number[];
  /** The slots that were read, and the texts of those that have one. */
  readonly read: number[];
  readonly texts: Text[];
  readonly inherited: boolean;
}

/** One step of one conversation. */
export interface Update {
  readonly name: string;
  readonly progress: Progress;
  /** The index has nothing of the conversation yet. */
  readonly isFirst: boolean;
  readonly bySource: Map<string, SourceChanges>;
  /** Slots that have an overlay now, each with the source that it may have been in until now. */
  readonly overlaid: { slot: number; from: string; to: string }[];
}

interface Source {
  readonly id: number;
  /** The last slot that has a text, or -1. */
  readonly last: number;
}

interface SpanRow extends Span {
  readonly conversation: number;
  readonly source: number;
  readonly inherited: number;
}

function runsOf(slots: readonly number[]): Span[] {
  const runs: { low: number; high: number }[] = [];
  for (const slot of slots) {
    const last = runs.at(-1);
    if (last?.high === slot - 1) last.high = slot;
    else runs.push({ low: slot, high: slot });
  }
  return runs;
}

const byName = <Row extends { name: string }>(rows: Row[]) => new Map(rows.map((row) => [row.name, row]));

/** The changes of one transaction to the index. Each statement is a round trip, so most take many rows. */
export class IndexWriter {
  /** FTS5 writes a segment for each statement, so the terms wait for `flush`. */
  readonly #added = new Map<number, Content>();
  readonly #removed: number[] = [];

  constructor(
    readonly sql: Sql,
    readonly dialect: Dialect,
    readonly tenant: string,
  ) {}

  /** Those of some conversations that the index has, by name. */
  async conversations(names: string[]): Promise<Map<string, IndexedConversation>> {
    const rows = await this.sql<IndexedConversation & { name: string }>(
      `SELECT id, name, user_id AS "userId", tags, stamp, tree, version, nonce, settings_version AS "settingsVersion",
        indexed FROM ${conversations} WHERE tenant = ? AND name ${this.dialect.oneOf("text")}`,
      this.tenant,
      JSON.stringify(names),
    );
    return byName(rows);
  }

  /** Takes at most one update for each conversation. */
  async write(updates: Update[]): Promise<void> {
    const ids = await this.#putConversations(updates);
    const known = await this.#putSources(updates.flatMap(({ bySource }) => [...bySource.keys()]));
    const idOf = (name: string) => ids.get(name)?.id as number;
    const sourceOf = (name: string) => known.get(name) as Source;

    await this.#putTexts(
      updates.flatMap(({ bySource }) =>
        [...bySource].map(([name, changes]) => [sourceOf(name), changes] as const),
      ),
    );
    const newSpans: SpanRow[] = [];
    for (const { name, bySource, isFirst } of updates) {
      for (const [source, { gained, inherited }] of bySource) {
        for (const run of runsOf(gained)) {
          const span = {
            ...run,
            conversation: idOf(name),
            source: sourceOf(source).id,
            inherited: +inherited,
          };
          if (isFirst || !(await this.#extendSpan(span))) newSpans.push(span);
        }
      }
    }
    await this.#insertSpans(newSpans);
    // Last, because it removes texts that no span covers, and a branch may just have gained them.
    for (const { name, overlaid } of updates)
      for (const { slot, from, to } of overlaid)
        await this.#moveSlot(idOf(name), slot, from, sourceOf(to).id);
  }

  /** Removes a conversation, with the texts that no other has. */
  async removeConversation(id: number): Promise<void> {
    await this.sql(`DELETE FROM ${conversations} WHERE id = ?`, id);
    const removed = await this.sql<Span & { source: number }>(
      `DELETE FROM ${spans} WHERE conversation = ? RETURNING source, low, high`,
      id,
    );
    for (const span of removed) await this.#removeUncovered(span.source, span);
  }

  /** The spans of a source that overlap a range, and that some branch has inherited. */
  inheritedSpans(name: string, { low, high }: Span): Promise<Span[]> {
    return this.sql<Span>(
      `SELECT low, max(high) AS high FROM ${spans}
        WHERE source = (SELECT id FROM ${sources} WHERE name = ?) AND inherited = 1 AND low <= ? AND high >= ?
        GROUP BY low`,
      ...[name, high, low],
    );
  }

  /** The last call of a transaction. Returns how many texts it added. */
  async flush(): Promise<number> {
    const { sql, dialect } = this;
    if (this.#removed.length > 0) {
      await sql(`DELETE FROM ${terms} WHERE rowid ${dialect.oneOf("bigint")}`, JSON.stringify(this.#removed));
    }
    if (this.#added.size > 0) await dialect.insertTerms(sql, [...this.#added]);
    return this.#added.size;
  }

  /** Inserts rows that all have the same columns. `ending` is the rest of the statement. */
  async #insert<Row>(table: string, rows: Record<string, Value>[], ending = ""): Promise<Row[]> {
    const [first] = rows;
    if (!first) return [];
    const values = Object.values(first).map(
      (value, index) => `CAST(value ->> ${index} AS ${typeof value === "number" ? "bigint" : "text"})`,
    );
    // Without a WHERE, SQLite would take ON CONFLICT for part of a join.
    return this.sql<Row>(
      `INSERT INTO ${table} (${Object.keys(first)}) SELECT ${values} FROM ${this.dialect.jsonRows} WHERE true ${ending}`,
      JSON.stringify(rows.map(Object.values)),
    );
  }

  async #putConversations(updates: Update[]): Promise<Map<string, { id: number }>> {
    const { tenant } = this;
    const rows = updates.map(({ name, progress: { userId, settingsVersion, ...same } }) => ({
      ...{
        tenant,
        name,
        user_id: userId,
        settings_version: settingsVersion,
        tags: same.tags,
        stamp: same.stamp,
      },
      ...{ tree: same.tree, version: same.version, nonce: same.nonce, indexed: same.indexed },
    }));
    const ending = `ON CONFLICT (tenant, name) DO UPDATE SET tags = excluded.tags, stamp = excluded.stamp,
      version = excluded.version, nonce = excluded.nonce, settings_version = excluded.settings_version,
      indexed = excluded.indexed RETURNING id, name`;
    return byName(await this.#insert<{ id: number; name: string }>(conversations, rows, ending));
  }

  /** Creates those that are missing. */
  async #putSources(names: string[]): Promise<Map<string, Source>> {
    const rows = [...new Set(names)].map((name) => ({ name }));
    const ending = `ON CONFLICT (name) DO UPDATE SET name = excluded.name RETURNING id, name,
      coalesce((SELECT max(slot) FROM ${texts} t WHERE t.source = ${sources}.id), -1) AS last`;
    return byName(await this.#insert<Source & { name: string }>(sources, rows, ending));
  }

  /** Replaces what each source has in the slots that were read. A slot with no text is emptied. */
  async #putTexts(changes: (readonly [Source, SourceChanges])[]): Promise<void> {
    const keyOf = (source: number, slot: number) => `${source}/${slot}`;
    // A branch and its source may both have read a slot.
    const added = new Map<string, { source: number; text: Text }>();
    for (const [{ id: source, last }, { read, texts }] of changes) {
      const taken = read.filter((slot) => slot <= last);
      if (taken.length > 0)
        await this.#removeTexts(
          `source = ? AND slot ${this.dialect.oneOf("bigint")}`,
          source,
          JSON.stringify(taken),
        );
      for (const text of texts) added.set(keyOf(source, text.slot), { source, text });
    }
    const rows = await this.#insert<{ id: number; source: number; slot: number }>(
      texts,
      [...added.values()].map(({ source, text }) => ({
        source,
        slot: text.slot,
        role: text.role,
        create_ms: text.createMs,
      })),
      "RETURNING id, source, slot",
    );
    for (const { id, source, slot } of rows)
      this.#added.set(id, added.get(keyOf(source, slot))?.text as Text);
  }

  /** False if the conversation has no span that ends just before this one. */
  async #extendSpan({ conversation, source, low, high }: SpanRow): Promise<boolean> {
    const extended = await this.sql(
      `UPDATE ${spans} SET high = ? WHERE conversation = ? AND source = ? AND high = ? RETURNING low`,
      ...[high, conversation, source, low - 1],
    );
    return extended.length > 0;
  }

  async #insertSpans(added: SpanRow[]): Promise<void> {
    const rows = added
      .filter(({ low, high }) => low <= high)
      .map(({ conversation, source, low, high, inherited }) => ({
        conversation,
        source,
        low,
        high,
        inherited,
      }));
    await this.#insert(spans, rows);
  }

  /** Has a conversation take a slot from another source, unless it does already. */
  async #moveSlot(conversation: number, slot: number, from: string, to: number): Promise<void> {
    const [span] = await this.sql<SpanRow>(
      `DELETE FROM ${spans} WHERE conversation = ? AND source = (SELECT id FROM ${sources} WHERE name = ?)
        AND ? BETWEEN low AND high RETURNING *`,
      ...[conversation, from, slot],
    );
    if (!span) return;
    const only = { low: slot, high: slot };
    await this.#insertSpans([
      { ...span, high: slot - 1 },
      { ...span, low: slot + 1 },
      { ...only, conversation, source: to, inherited: 0 },
    ]);
    await this.#removeUncovered(span.source, only);
  }

  async #removeTexts(...[where, ...values]: Parameters<Sql>): Promise<void> {
    const rows = await this.sql<{ id: number }>(
      `DELETE FROM ${texts} WHERE ${where} RETURNING id`,
      ...values,
    );
    for (const { id } of rows) if (!this.#added.delete(id)) this.#removed.push(id);
  }

  async #removeUncovered(source: number, { low, high }: Span): Promise<void> {
    await this.#removeTexts(
      `source = ? AND slot BETWEEN ? AND ? AND NOT EXISTS
        (SELECT 1 FROM ${spans} s WHERE s.source = ${texts}.source AND ${texts}.slot BETWEEN s.low AND s.high)`,
      ...[source, low, high],
    );
    await this.sql(
      `DELETE FROM ${sources} WHERE id = ? AND NOT EXISTS (SELECT 1 FROM ${spans} WHERE source = ?)`,
      ...[source, source],
    );
  }
}
