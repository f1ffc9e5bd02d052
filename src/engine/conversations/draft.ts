import { randomInt } from "node:crypto";
import type { Timestamp } from "@bufbuild/protobuf/wkt";
import {
  type Conversation,
  type Event,
  type EventKind,
  EventSchema,
  type Usage,
  type WorkingState,
  WorkingStateSchema,
} from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { withNonce } from "../../domain/checkpoint.js";
import { checkBytes } from "../../domain/checks.js";
import { withEstimate } from "../../domain/estimates.js";
import {
  type Head,
  type LogEntry,
  LogEntrySchema,
  type ModelUsage,
  SettingsSchema,
  StateSchema,
} from "../../domain/records.js";
import { checkListLengths } from "../../domain/state-checks.js";
import { microsOf, timestampOfMs } from "../../domain/time.js";
import { including, merged, sumsOfCorrection, sumsOfResponse } from "../../domain/usage.js";
import { type Address, treeKeys, uidKeys } from "../../storage/layout.js";
import { blank, encode } from "../../wire/index.js";
import { encodeRecord } from "../records/codec.js";
import type { WriteBatch } from "../records/write-batch.js";
import type { MessageRecord } from "../tree/message-record.js";
import { trackSize } from "../tree/read-size.js";
import { Tree } from "../tree/tree.js";
import { type Records, View } from "../tree/view.js";
import { extendLedgerEntry, writeLedgerEntry } from "./ledger-entry.js";

/** What the decisions that share one commit have in common. */
export interface CommitAttempt {
  readonly records: Records;
  readonly address: Address;
  /** The head that the attempt started from, if the conversation exists. */
  readonly committed?: Head | undefined;
  readonly now: number;
  /** Microseconds, for ordering. */
  readonly stamp: number;
  /** By the store's clock. */
  readonly changedMs: number;
  /** On an optimistic attempt: the keys that were assumed absent without a read, for the commit to check. */
  readonly assumedAbsent?: string[] | undefined;
  /** The key of the ledger entry that its decisions share. */
  ledgerKey?: string;
}

export interface PutMessage {
  /** Where the request has the message. */
  readonly field: string;
  readonly record: MessageRecord;
  /** The message as it was, if this changes one. */
  readonly replaced?: MessageRecord | undefined;
}

/**
 * One write in the making. It changes its own copy of the head freely, but must replace the lists and messages
 * inside rather than change them, because other copies share those.
 */
export class Draft extends View {
  readonly tree = new Tree(this);
  readonly now: number;
  /** What this version adds to the ledger. */
  #spent: ModelUsage[] | undefined;
  /** The event of the version that is being made. Its messages are found from the tree. */
  event: Event = blank(EventSchema);
  /** The slots of the live replies that this version ends, or of the message that it changes. */
  ended: number[] = [];
  /** How many messages there were before this version. */
  sizeBefore = 0;
  /** The messages that may refer to attachments, or hold bytes that belong in one, by key. */
  #unattached: Map<string, PutMessage> | undefined;

  constructor(
    readonly attempt: CommitAttempt,
    head: Head,
    readonly batch: WriteBatch,
  ) {
    super(attempt.records, attempt.address, head, { uncommitted: batch, committed: attempt.committed });
    this.now = attempt.now;
  }

  override expectAbsent(keys: string[]): Promise<(Uint8Array | undefined)[]> {
    const { assumedAbsent } = this.attempt;
    if (!assumedAbsent) return this.payloads(keys);
    const own = keys.map((key) => {
      const payload = this.batch.lookUp(key);
      if (payload === undefined) assumedAbsent.push(key);
      return payload ?? undefined;
    });
    return Promise.resolve(own);
  }

  put(key: string, payload: Uint8Array): void {
    trackSize(this.head, payload.length);
    this.batch.put(key, payload);
  }

  /** Puts a caller's message. If it has to do with attachments, `attachMessages` must follow. */
  putMessage(key: string, put: PutMessage): void {
    const { record, replaced } = put;
    const plain = record.size <= limits.inlineMediaBytes && !record.node.hasAttachments;
    if (plain && !replaced?.node.hasAttachments) this.put(key, record.payload);
    else {
      this.batch.put(key, record.payload);
      this.#unattached ??= new Map();
      this.#unattached.set(key, put);
    }
  }

  /** Runs work whose messages stay as they are. What they name must be referenced already. */
  async withoutAttaching<Result>(work: () => Promise<Result>): Promise<Result> {
    const others = this.#unattached;
    this.#unattached = undefined;
    const result = await work();
    for (const { record } of this.takeUnattached().values()) trackSize(this.head, record.payload.length);
    this.#unattached = others;
    return result;
  }

  get hasUnattached(): boolean {
    return this.#unattached !== undefined;
  }

  takeUnattached(): Map<string, PutMessage> {
    const taken = this.#unattached ?? new Map();
    this.#unattached = undefined;
    return taken;
  }

  saveSettings(conversation: Conversation): void {
    const { uid, version } = this.head;
    const key = uidKeys.settings(uid);
    const record = {
      ...blank(SettingsSchema),
      version,
      conversation,
      $unknown: this.unknownFields?.get(key),
    };
    this.head.settingsVersion = version;
    this.batch.put(key, encodeRecord(SettingsSchema, record));
  }

  saveState(field: string, state: WorkingState): void {
    checkListLengths("state", state);
    const { uid, version } = this.head;
    const key = uidKeys.state(uid);
    const record = { ...blank(StateSchema), version, state, $unknown: this.unknownFields?.get(key) };
    const payload = encodeRecord(StateSchema, record);
    if (payload.length > limits.stateBytes) {
      checkBytes(`${field} (the working state)`, encode(WorkingStateSchema, state).length, limits.stateBytes);
    }
    this.head.stateVersion = version;
    this.batch.put(key, payload);
  }

  /**
   * Adds to the totals and the ledger, and returns the usage with its estimated cost. Usage that names no model is
   * the conversation's model's. `counted` is what was added for the same response before.
   */
  addUsage(
    named: string,
    usage: Usage,
    { counted, time }: { counted?: Usage; time?: Timestamp } = {},
  ): Usage {
    const model = named || this.head.model;
    const priced = withEstimate(this.records.prices, model, usage, time ? microsOf(time) / 1000 : this.now);
    const sums = counted ? sumsOfCorrection(model, priced, counted) : sumsOfResponse(model, priced);
    this.head.usage = including(this.head.usage, sums);
    this.#spent = merged(this.#spent ?? [], [sums]);
    return priced;
  }

  /** Records a caller's write, from which the ttl runs. */
  renewTtl(): void {
    this.head.updateUs = this.attempt.stamp;
    this.head.expireMs = this.head.ttlMs && this.now + this.head.ttlMs;
  }

  beginVersion(kind: EventKind, requestId = ""): void {
    this.event.kind = kind;
    this.event.requestId = requestId;
    this.event.created = this.head.version === 0;
    this.sizeBefore = this.event.created ? 0 : this.tree.size;
    this.head.version++;
    this.head.nonces = withNonce(this.head.nonces, randomInt(1, 2 ** 32));
    this.head.changedMs = this.attempt.changedMs;
  }

  endVersion(): void {
    if (this.hasUnattached) throw new Error("a write has not attached its messages");
    const { head, event, ended, sizeBefore: after } = this;
    const added = this.tree.size - after;
    const addedHead =
      added > 0 && head.leaf !== undefined && this.tree.positionOf(head.leaf) === after + added;
    event.headId = addedHead ? "" : (head.leaf?.id ?? "");
    event.time = timestampOfMs(this.now);
    const entry: LogEntry = {
      $typeName: "turnstore.store.v1.LogEntry",
      event,
      ended,
      after,
      added,
      addedHead,
      nonce: head.nonces[0] ?? 0,
      previousNonce: head.nonces[1] ?? 0,
    };
    this.put(treeKeys.event(head.tree, head.version), encodeRecord(LogEntrySchema, entry));
    if (this.#spent) this.#enterInLedger(this.#spent);
  }

  #enterInLedger(usage: ModelUsage[]): void {
    const { attempt, batch, address, head, now } = this;
    if (attempt.ledgerKey && extendLedgerEntry(batch, attempt.ledgerKey, head, usage)) return;
    attempt.ledgerKey = writeLedgerEntry(batch, address, head, attempt.stamp, { timeMs: now, usage });
  }
}
