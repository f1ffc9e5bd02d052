import { type LedgerEntry, LedgerEntrySchema, type ModelUsage } from "../../domain/records.js";
import { covers, hasFigures, merged, minus, sumOf } from "../../domain/usage.js";
import { yieldIfBusy } from "../../formats/pace.js";
import { ledgerEntries } from "../../storage/layout.js";
import { decodeRecord } from "../records/codec.js";
import type { Ledger, LedgerChange } from "./ledger.js";
import { spreadOverTime } from "./past-usage.js";
import { cellsAt, decodeSums, encodeSums } from "./periods.js";
import { SumsUpdate } from "./sums-update.js";

const ENTRIES_PER_FOLD = 500;
/** A fold takes no further entry once it changes this many records of sums. */
const RECORDS_PER_FOLD = 2000;

/** Totals name fewer models than the ledger does, and have the rest under the empty name. */
function beyond(totals: ModelUsage[], counted: ModelUsage[]): ModelUsage[] {
  const named = new Set(totals.map(({ model }) => model));
  const nameOf = ({ model }: ModelUsage): string => (named.has(model) ? model : "");
  return totals
    .map((sums) => counted.filter((each) => nameOf(each) === sums.model).reduce(minus, sums))
    .filter(hasFigures);
}

/** Holds what imports of a conversation's exports have added, apart from what it has itself. */
const copiesOf = (uid: string): string => `copies of ${uid}`;

function identitiesOf({ identities }: LedgerEntry): string[] {
  const [, , exportedUid] = identities;
  return exportedUid ? [...identities, copiesOf(exportedUid)] : identities;
}

/** Adds entries to the sums, in one commit. */
class Fold {
  readonly #update: SumsUpdate;
  /** What has been counted for each conversation, by identity, so that importing its export adds nothing. */
  readonly #counted = new Map<string, ModelUsage[]>();
  readonly #recounted = new Set<string>();

  constructor(
    readonly ledger: Ledger,
    readonly change: LedgerChange,
  ) {
    this.#update = new SumsUpdate(ledger.keys);
  }

  /** Takes as many entries as fit, and returns the names of those that could not be read. */
  async run(names: string[]): Promise<string[]> {
    const { ledger, change } = this;
    const { record } = change;
    const payloads = await ledger.read(names.map(ledgerEntries.key), record);
    const lost = names.filter((_, index) => !payloads[index]);
    record.folded.push(...lost);
    record.damaged ||= lost.length > 0;
    const entries = names.flatMap((name, index) =>
      payloads[index] ? { name, entry: decodeRecord(LedgerEntrySchema, payloads[index]) } : [],
    );
    const identities = [...new Set(entries.flatMap(({ entry }) => identitiesOf(entry)))];
    for (const [index, payload] of (await ledger.read(identities.map(ledger.keys.counted), record)).entries())
      this.#counted.set(identities[index] as string, decodeSums(payload));

    for (const { name, entry } of entries) {
      if (this.#update.size >= RECORDS_PER_FOLD) break;
      await yieldIfBusy();
      await this.#take(entry);
      record.folded.push(name);
    }
    for (const identity of this.#recounted)
      change.batch.put(ledger.keys.counted(identity), encodeSums(this.#under(identity)));
    await ledger.apply(this.#update, change);
    return lost;
  }

  async #take(entry: LedgerEntry): Promise<void> {
    const { userId, timeMs, past } = entry;
    const usage = this.#count(entry);
    if (!past) return this.#add(userId, timeMs, usage);
    const { services } = this.ledger;
    const now = services.clock.now();
    for await (const dated of spreadOverTime(services, { usage, timeMs }, past))
      this.#add(userId, Math.max(0, Math.min(dated.timeMs, now)), [dated.usage]);
  }

  /** Notes an entry's usage under each identity of its conversation, and returns what is new under all of them. */
  #count({ identities, usage, imported }: LedgerEntry): ModelUsage[] {
    if (!imported) {
      for (const identity of identities) this.#note(identity, usage);
      return usage;
    }
    const [uid = "", idAndTime = "", exportedUid] = identities;
    // An import begins its uid, so all that is under it was spent afterwards. That may be folded first, if a
    // replica with a slower clock wrote it, or if it has another owner.
    const later = this.#under(uid);
    const added = [this.#note(idAndTime, beyond(usage, beyond(this.#under(idAndTime), later)))];
    this.#note(uid, usage);
    if (exportedUid) {
      const copies = copiesOf(exportedUid);
      added.push(this.#note(copies, beyond(usage, merged(this.#under(exportedUid), this.#under(copies)))));
    }
    return added.reduce((least, more) => (covers(sumOf(least), sumOf(more)) ? more : least), usage);
  }

  #under(identity: string): ModelUsage[] {
    return this.#counted.get(identity) ?? [];
  }

  #note(identity: string, more: ModelUsage[]): ModelUsage[] {
    this.#counted.set(identity, merged(this.#under(identity), more));
    this.#recounted.add(identity);
    return more;
  }

  #add(userId: string, timeMs: number, usage: ModelUsage[]): void {
    for (const { period, index } of [...cellsAt(undefined, timeMs), ...cellsAt(userId, timeMs)])
      this.#update.add(period, index, usage);
  }
}

/** Folds at least the entries that exist now. It goes through them once, so it ends however fast others arrive. */
export async function foldEntries(ledger: Ledger): Promise<void> {
  for (let after: string | undefined; ; ) {
    const { names, folded, lost } = await ledger.change(async (change) => {
      const names = await ledger.entryNames(ENTRIES_PER_FOLD, { after });
      return { names, lost: await new Fold(ledger, change).run(names), folded: change.record.folded };
    });
    // A commit needs a record to guard, so a lost entry gets a stand-in before it is deleted.
    for (const name of lost) await ledger.services.store.putRaw(ledgerEntries.key(name), Buffer.from("lost"));
    await ledger.deleteEntries(folded);
    if (folded.length < names.length) continue;
    if (names.length < ENTRIES_PER_FOLD) return;
    after = names.at(-1);
  }
}
