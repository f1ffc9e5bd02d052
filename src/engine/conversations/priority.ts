// Keeps a replica that writes to a conversation without a pause from starving the others.
//
// Such a replica always has the newest head, so it wins every race, and a cancel from elsewhere would never
// land. A replica that keeps losing therefore writes a short-lived record, and the others wait while it exists.
// This is only about fairness: the head's guard still decides every commit.

import { setTimeout as sleep } from "node:timers/promises";
import { create } from "@bufbuild/protobuf";
import { type Head, type Priority, PrioritySchema } from "../../domain/records.js";
import { type Address, conversationAddress, type Due, dueEntry, priorityKey } from "../../storage/layout.js";
import { GuardedRecord, storedAs } from "../records/guarded-record.js";
import { ignoringDamage } from "../records/salvage.js";
import type { Loaded } from "../records/store.js";
import type { Records } from "../tree/view.js";

const ASK_AFTER_CONFLICTS = 3;
const HOLD_MS = 1000;
const POLL_MS = 10;

/** Whether the commit after this head looks for a request. A few do, which is enough and costs less. */
export const checksPriority = ({ commits }: Head): boolean => commits % 4 === 3;

function priorityRecord({ store, clock }: Records, address: Address): GuardedRecord<Priority> {
  return new GuardedRecord(store, priorityKey(address), {
    ...storedAs(PrioritySchema),
    entriesOf: ({ expireMs }) => [dueEntry(expireMs, address.tenant, "priority", address.id)],
    isExpired: async ({ expireMs }) => expireMs <= clock.now(),
  });
}

/** Frees the request of a replica that died holding it. */
export async function sweepPriority(parts: Records, due: Due): Promise<boolean> {
  const record = priorityRecord(parts, conversationAddress(due.tenant, due.name));
  const salvage = async () => ({ value: create(PrioritySchema), entries: [due.entry] });
  await record.delete(salvage, ({ expireMs }) => expireMs === 0);
  return false;
}

/** The part that one group of writes plays in this, from its first conflict until it is answered. */
export class PriorityRequest {
  readonly #record: GuardedRecord<Priority>;
  #held: Loaded<Priority> | undefined;

  constructor(
    readonly parts: Records,
    address: Address,
  ) {
    this.#record = priorityRecord(parts, address);
  }

  /** Waits while another replica has priority, and asks for it if this one keeps losing. */
  async afterConflict(conflicts: number): Promise<void> {
    const { store, clock } = this.parts;
    if (this.#held && this.#held.value.expireMs > clock.now()) return;
    const load = () => ignoringDamage(() => this.#record.load());
    let other = await load();
    // Bounded by count too, since the holder's clock may be far ahead of this one.
    for (let waited = 0; other && waited < HOLD_MS; waited += POLL_MS)
      other = await sleep(POLL_MS).then(load);
    if (conflicts < ASK_AFTER_CONFLICTS && !other) return;
    const value = create(PrioritySchema, { expireMs: clock.now() + HOLD_MS });
    const batch = this.#record.swap(other, value);
    if (await store.commit(batch)) this.#held = { value, revision: batch.revisionOf(this.#record.key) };
  }

  /** If this fails, the request expires. */
  async release(): Promise<void> {
    if (this.#held) await this.parts.store.commit(this.#record.swap(this.#held, undefined)).catch(() => {});
  }
}
