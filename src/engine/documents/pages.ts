// Fetches one page of a scope's documents. Whether a write came in between is for the caller to check.
import type { Document } from "../../common/api.js";
import { dataLoss, quote } from "../../domain/errors.js";
import type { StoredDocument } from "../../domain/records.js";
import { chunked } from "../records/chunked.js";
import { PageBudget } from "../records/paging.js";
import type { Reader } from "../records/reader.js";
import { ignoringDamage } from "../records/salvage.js";
import { firstPage } from "../records/store.js";
import type { DocumentKeys, KeyRange } from "./keys.js";
import { decodeStored, documentOf, FETCHED_AT_ONCE, hasValueRecord, RECORD_BYTES } from "./stored.js";

/** Room for a document's times, version and framing. */
const FIELDS_BYTES = 80;
const NO_VALUE = new Uint8Array();

export interface Page {
  readonly documents: Document[];
  /** Every key that it covers had a document. */
  readonly allFound: boolean;
  /** It came from a scan that may have passed over documents which the sweeper had taken. */
  readonly mayHaveGaps?: boolean;
}

interface KeysPage extends Page {
  /** How many of the keys that were asked for it covers. */
  readonly covered: number;
}

interface RangePage extends Page {
  /** Set if more may follow: the last key that the page covers. */
  readonly resumeAfter: string | undefined;
}

interface Found {
  readonly key: string;
  readonly record: string;
  readonly stored: StoredDocument;
}

export class PageReader {
  constructor(
    readonly reader: Reader,
    readonly keys: DocumentKeys,
  ) {}

  /** As many of these documents as fit. Undefined if one was replaced while it was being read. */
  async byKeys(keys: readonly string[], keysOnly = false): Promise<KeysPage | undefined> {
    const { found, covered } = await this.#fitting(keys, keysOnly);
    const values = keysOnly ? [] : await this.#values(found);
    if (!values) return undefined;
    const documents = found.map(({ key, stored }, index) =>
      documentOf(key, stored, values[index] ?? NO_VALUE),
    );
    return { documents, covered, allFound: documents.length === covered };
  }

  /** The first documents of a range: one scan, and one fetch if they are few and small. */
  async inRange(range: KeyRange, limit: number, keysOnly = false): Promise<RangePage | undefined> {
    const bounds = this.keys.bounds(range);
    if (bounds.after >= bounds.before) return { documents: [], allFound: true, resumeAfter: undefined };
    const records = await firstPage(this.reader.parts.store.keys(bounds, limit + 1));
    const keys = records.slice(0, limit).map((record) => this.keys.keyOf(record));
    const page = await this.byKeys(keys, keysOnly);
    if (!page) return undefined;
    // If all that the scan found has been deleted since, the page would be empty although more follows.
    const more = page.covered < records.length;
    if (more && page.documents.length === 0) return undefined;
    // The sweeper takes a deleted conversation's documents in order of key, so all above one that is left are there.
    const mayHaveGaps = !(range.reverse && more);
    return { ...page, mayHaveGaps, resumeAfter: more ? keys[page.covered - 1] : undefined };
  }

  async #fitting(keys: readonly string[], keysOnly: boolean): Promise<{ found: Found[]; covered: number }> {
    const budget = new PageBudget();
    const found: Found[] = [];
    let covered = 0;
    for (const some of chunked(keys, FETCHED_AT_ONCE)) {
      const records = some.map((key) => this.keys.record(key));
      const payloads = await this.#fetch(some, records, records.length * RECORD_BYTES);
      for (const [index, key] of some.entries()) {
        const stored = payloads[index] && decodeStored(payloads[index]);
        if (stored) {
          const text = Buffer.byteLength(key) + Buffer.byteLength(stored.metadataJson);
          if (!budget.take(FIELDS_BYTES + text + (keysOnly ? 0 : stored.size))) return { found, covered };
          if (keysOnly) stored.value = NO_VALUE;
          found.push({ key, record: records[index] ?? "", stored });
        }
        covered++;
      }
    }
    return { found, covered };
  }

  async #values(found: readonly Found[]): Promise<Uint8Array[] | undefined> {
    const large = found.filter(({ stored }) => hasValueRecord(stored));
    const payloads = await this.#fetch(
      large.map(({ key }) => key),
      large.map(({ record }) => this.keys.valueRecord(record)),
      large.reduce((sum, { stored }) => sum + stored.size, 0),
    );
    const values = new Map<string, Uint8Array>();
    for (const [index, { key, record, stored }] of large.entries()) {
      const value = payloads[index] && decodeStored(payloads[index]);
      if (value?.version !== stored.version) {
        const [again] = await this.reader.fetch([record], RECORD_BYTES);
        if (!again || decodeStored(again).version !== stored.version) return undefined;
        throw dataLoss(`the value of document ${quote(key)} is missing`);
      }
      values.set(record, value.value);
    }
    return found.map(({ record, stored }) => values.get(record) ?? stored.value);
  }

  /** Names a damaged document, so that the caller can delete or replace it. */
  async #fetch(
    keys: readonly string[],
    records: string[],
    bytes: number,
  ): Promise<(Uint8Array | undefined)[]> {
    const payloads = await ignoringDamage(() => this.reader.fetch(records, bytes));
    if (payloads) return payloads;
    for (const [index, record] of records.entries()) {
      if (!(await ignoringDamage(() => this.reader.fetch([record], bytes))))
        throw dataLoss(`document ${quote(keys[index] ?? "")} is damaged`);
    }
    return this.reader.fetch(records, bytes);
  }

  /** Every document, in one page or more. Each page is read by itself. */
  async *all(): AsyncGenerator<Document[]> {
    for (let resumeAfter: string | undefined; ; ) {
      const page: RangePage | undefined = await this.inRange({ resumeAfter }, 1000);
      if (!page) continue;
      yield page.documents;
      if (page.resumeAfter === undefined) return;
      resumeAfter = page.resumeAfter;
    }
  }
}
