import type { DocumentPut } from "../../common/api.js";
import type { StoredDocument } from "../../domain/records.js";
import { microsOf, msOf } from "../../domain/time.js";
import { yieldIfBusy } from "../../formats/pace.js";
import { dueEntry } from "../../storage/layout.js";
import { capTtl } from "../conversations/max-ttl.js";
import { chunked } from "../records/chunked.js";
import { ignoringDamage } from "../records/salvage.js";
import type { Services } from "../services.js";
import { DocumentEditor } from "./editor.js";
import { encodeKey } from "./keys.js";
import type { Space, SpaceWrite } from "./space.js";
import { decodeStored, FETCHED_AT_ONCE } from "./stored.js";

export const DOCUMENT_DUE = "document";

export const documentDue = ({ tenant, name }: Space, key: string, expireMs: number): string =>
  dueEntry(expireMs, tenant, DOCUMENT_DUE, `${name}.${encodeKey(key)}`);

/** Edits a user's or the tenant's documents. It must know each one that it replaces, to move its due entry. */
export class SpaceEditor extends DocumentEditor {
  readonly now: number;

  constructor(
    readonly services: Services,
    readonly space: Space,
    { batch, version }: SpaceWrite,
  ) {
    const { store, clock } = services;
    const now = clock.now();
    const scope = { hasLargeDocuments: true };
    super({ store, keys: space.keys, batch, version, stamp: clock.stamp(now), scope });
    this.now = now;
  }

  /** A damaged document counts as missing, so that it can be replaced, unless it is one of the `needed`. */
  async load(records: readonly string[], needed: readonly string[] = []): Promise<void> {
    const unknown = records.filter((record) => !this.known.has(record));
    for (const some of chunked(unknown, FETCHED_AT_ONCE)) {
      await yieldIfBusy();
      for (const sealed of await this.services.store.getMany(some)) {
        if (!sealed) continue;
        const open = () => ({ ...decodeStored(sealed.open()), value: new Uint8Array() });
        this.known.set(sealed.key, needed.includes(sealed.key) ? open() : await ignoringDamage(open));
      }
    }
  }

  override async deleteAll(records: readonly string[]): Promise<void> {
    await this.load(records);
    await super.deleteAll(records);
  }

  protected override lifetimeOf(
    { ttl, createTime, updateTime }: DocumentPut,
    current: StoredDocument | undefined,
  ): Partial<StoredDocument> {
    const ttlMs = ttl ? msOf(ttl) : 0;
    const from = updateTime ? Math.floor(microsOf(updateTime) / 1000) : this.now;
    const lifetime = { ttlMs, expireMs: ttlMs && from + ttlMs };
    capTtl(this.services, lifetime, this.now);
    return {
      createUs: createTime ? microsOf(createTime) : (current?.createUs ?? this.target.stamp),
      expireMs: lifetime.expireMs,
    };
  }

  protected override replaced(record: string, stored: StoredDocument | undefined): void {
    const entriesOf = (document: StoredDocument | undefined): string[] =>
      document?.expireMs ? [documentDue(this.space, this.space.keys.keyOf(record), document.expireMs)] : [];
    this.target.batch.moveEntries(entriesOf(this.known.get(record)), entriesOf(stored));
    super.replaced(record, stored);
  }
}
