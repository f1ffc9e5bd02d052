import { create } from "@bufbuild/protobuf";
import { type ModelUsage, PeriodSumsSchema, SumsCellSchema } from "../../domain/records.js";
import { merged } from "../../domain/usage.js";
import type { LedgerKeys, Period } from "../../storage/layout.js";
import { decodeRecord, encodeRecord } from "../records/codec.js";
import type { WriteBatch } from "../records/write-batch.js";
import { decodeSums, encodeSums } from "./periods.js";

/** What one commit adds to a tenant's sums. */
export class SumsUpdate {
  /** By the record's key and the cell's index. */
  readonly #added = new Map<string, Map<number, ModelUsage[]>>();

  constructor(readonly ledgerKeys: LedgerKeys) {}

  get keys(): string[] {
    return [...this.#added.keys()];
  }

  get size(): number {
    return this.#added.size;
  }

  add(period: Period, index: number, usage: readonly ModelUsage[]): void {
    const key = this.ledgerKeys.sums(period);
    const cells = this.#added.get(key) ?? new Map<number, ModelUsage[]>();
    this.#added.set(key, cells.set(index, merged(cells.get(index) ?? [], usage)));
  }

  /** Puts the record of one of `keys`, given what it holds now. */
  write(batch: WriteBatch, key: string, stored: Uint8Array | undefined): void {
    const record = stored ? decodeRecord(PeriodSumsSchema, stored) : create(PeriodSumsSchema);
    for (const [index, usage] of this.#added.get(key) ?? []) {
      const cell = record.cells.find((each) => each.index === index);
      const sums = encodeSums(merged(decodeSums(cell?.sums), usage));
      if (cell) cell.sums = sums;
      else record.cells.push(create(SumsCellSchema, { index, sums }));
    }
    batch.put(key, encodeRecord(PeriodSumsSchema, record));
  }
}
