// The guards of a user's or the tenant's documents, which together are called a space.
//
// Each space has a root guard. A user's writes all commit under it. The tenant's keys are also hashed to
// stripes, and a write of one key commits under its stripe's guard alone, so such writes do not wait for each
// other. A commit can have only two guards, so a write of several keys first puts a hold on their stripes and
// then commits under the root. A hold lasts until the root's version moves. While it lasts, a write to that
// stripe must take the root's guard too, so only one of the two can succeed. No lock outlives a crash.

import { crc32 } from "node:zlib";
import { create } from "@bufbuild/protobuf";
import { type DocumentGuard, DocumentGuardSchema } from "../../domain/records.js";
import { Index, indexEntry, spaceKeys, spaceName } from "../../storage/layout.js";
import { type Current, GuardedRecord, type Salvage, storedAs } from "../records/guarded-record.js";
import type { KeyQueue } from "../records/key-queue.js";
import { retryOnConflict } from "../records/retry.js";
import type { Store } from "../records/store.js";
import { WriteBatch } from "../records/write-batch.js";
import { DocumentKeys } from "./keys.js";

/** Part of the stored format. */
const STRIPES = 16;
/** A write of one key waits for a hold for this many attempts, about 100 ms, and then breaks it. */
const ATTEMPTS_BEFORE_BREAKING = 16;

export interface SpaceWrite {
  readonly batch: WriteBatch;
  /** Above the version of every document that the write may touch. */
  readonly version: number;
  /** Set by a decision under the root that has emptied the space, to delete its guards too. */
  deletesSpace?: boolean;
}

/** It may run several times. It reads the documents that it needs, and adds its changes to the batch. */
type Decide<Result> = (write: SpaceWrite) => Promise<Result>;

type Guard = Current<DocumentGuard> | undefined;

const versionOf = (guard: Guard): number => guard?.value.version ?? 0;

export class Space {
  readonly name: string;
  readonly keys: DocumentKeys;
  readonly root: GuardedRecord<DocumentGuard>;

  /** `userId` is empty for the tenant's own documents. */
  constructor(
    readonly store: Store,
    readonly queue: KeyQueue,
    readonly tenant: string,
    readonly userId: string,
  ) {
    this.name = spaceName(tenant, userId);
    this.keys = new DocumentKeys(spaceKeys.documents(this.name));
    this.root = new GuardedRecord(store, spaceKeys.root(this.name), {
      ...storedAs(DocumentGuardSchema),
      entriesOf: () => this.#entries(),
    });
  }

  /**
   * A guard holds no data, so a write replaces a damaged one. The time in microseconds is above any version
   * that it can have had, and it counts as held, because it may have been.
   */
  readonly #salvage: Salvage<DocumentGuard> = async () => {
    const version = Math.ceil(this.store.backend.now()) * 1000;
    return { value: this.#changed(undefined, { version, heldUntil: Number.POSITIVE_INFINITY }), entries: [] };
  };

  #loadRoot(): Promise<Guard> {
    return this.root.load(async () => ({ ...(await this.#salvage()), entries: this.#entries() }));
  }

  /** Changes whenever a write of several keys commits. */
  async multiKeyVersion(): Promise<number> {
    return (await this.#loadRoot())?.value.multiKeyVersion ?? 0;
  }

  #entries(): string[] {
    const address = { tenant: this.tenant, id: this.userId, key: this.root.key };
    const scopes = this.userId ? [{}, { userId: this.userId }] : [{}];
    return scopes.map((scope) => indexEntry(Index.documents, address, scope, 0));
  }

  /** The stripes that guard these keys or, with none given, any key. */
  stripes(keys?: readonly string[]): GuardedRecord<DocumentGuard>[] {
    if (this.userId) return [];
    const numbers = keys ? new Set(keys.map((key) => crc32(key) % STRIPES)) : Array(STRIPES).keys();
    const spec = { ...storedAs(DocumentGuardSchema), entriesOf: () => [] };
    return [...numbers].map((at) => new GuardedRecord(this.store, spaceKeys.stripe(this.name, at), spec));
  }

  /** Commits a decision about these keys or, with none given, about any. */
  async write<Result>(keys: readonly string[] | undefined, decide: Decide<Result>): Promise<Result> {
    const single = keys !== undefined && new Set(keys).size === 1;
    const stripes = this.stripes(keys);
    const stripe = single ? stripes[0] : undefined;
    const attempt = (conflicts: number) =>
      stripe ? this.#tryStripe(stripe, decide, conflicts) : this.#tryRoot(stripes, decide, single);
    return (await this.queue.run((stripe ?? this.root).key, () => retryOnConflict(attempt))).result;
  }

  #changed(guard: Guard, changes: Partial<DocumentGuard>): DocumentGuard {
    return { ...(guard?.value ?? create(DocumentGuardSchema, { userId: this.userId })), ...changes };
  }

  async #tryStripe<Result>(
    record: GuardedRecord<DocumentGuard>,
    decide: Decide<Result>,
    conflicts: number,
  ): Promise<{ result: Result } | undefined> {
    const [root, stripe] = await Promise.all([this.#loadRoot(), record.load(this.#salvage)]);
    const held = (stripe?.value.heldUntil ?? 0) > versionOf(root);
    if (held && conflicts < ATTEMPTS_BEFORE_BREAKING) return undefined;
    const version = Math.max(versionOf(root), versionOf(stripe)) + 1;
    const batch = new WriteBatch();
    const result = await decide({ batch, version });
    if (batch.empty) return { result };
    // A new stripe takes the root's guard too, because the root lists the space for Purge and Check.
    const rootIsSound = root && !root.entries;
    if (held || !stripe || !rootIsSound) this.root.swap(root, this.#changed(root, { version }), batch);
    record.swap(stripe, this.#changed(stripe, { version, heldUntil: 0 }), batch);
    return (await this.store.commit(batch)) ? { result } : undefined;
  }

  async #tryRoot<Result>(
    stripes: GuardedRecord<DocumentGuard>[],
    decide: Decide<Result>,
    single: boolean,
  ): Promise<{ result: Result } | undefined> {
    const root = await this.#loadRoot();
    const heldUntil = versionOf(root) + 1;
    const advanceRoot = () =>
      this.store.commit(this.root.swap(root, this.#changed(root, { version: heldUntil })));
    if (!root && stripes.length > 0) {
      await advanceRoot();
      return undefined;
    }
    const versions = await Promise.all(stripes.map((stripe) => this.#hold(stripe, heldUntil)));
    const version = Math.max(versionOf(root), ...versions) + 1;
    const write: SpaceWrite = { batch: new WriteBatch(), version };
    let result: Result;
    try {
      result = await decide(write);
    } catch (error) {
      // Ends the holds at once. If that fails, the next write of one key ends them.
      if (stripes.length > 0) await advanceRoot().catch(() => {});
      throw error;
    }
    const { batch, deletesSpace } = write;
    if (deletesSpace && !root) {
      // Only a root that exists can be deleted, and with it any index entries that a lost one left.
      await advanceRoot();
      return undefined;
    }
    if (batch.empty && stripes.length === 0 && !deletesSpace) return { result };
    if (deletesSpace) for (const { key } of stripes) batch.delete(key);
    const after = this.#changed(root, single ? { version } : { version, multiKeyVersion: version });
    this.root.swap(root, deletesSpace ? undefined : after, batch);
    return (await this.store.commit(batch)) ? { result } : undefined;
  }

  /** Returns the stripe's version. It goes through the stripe's queue, so that busy writers cannot starve it. */
  #hold(stripe: GuardedRecord<DocumentGuard>, heldUntil: number): Promise<number> {
    return this.queue.run(stripe.key, () =>
      stripe.update((edit) => {
        const guard = edit.value ?? create(DocumentGuardSchema);
        if (edit.salvaged || guard.heldUntil < heldUntil)
          edit.value = { ...guard, heldUntil: Math.max(heldUntil, guard.heldUntil) };
        return guard.version;
      }, this.#salvage),
    );
  }
}
