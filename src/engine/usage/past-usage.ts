import { sumsWithEstimate, withEstimate } from "../../domain/estimates.js";
import type { LedgerEntry, ModelUsage, PastMessages } from "../../domain/records.js";
import { microsOf } from "../../domain/time.js";
import { covers, hasFigures, minus, sumsOfResponse } from "../../domain/usage.js";
import { yieldIfBusy } from "../../formats/pace.js";
import { treeKeys } from "../../storage/layout.js";
import { ignoringDamage } from "../records/salvage.js";
import type { Services } from "../services.js";
import { MessageRecord } from "../tree/message-record.js";

export interface DatedUsage {
  readonly timeMs: number;
  readonly usage: ModelUsage;
}

async function* responsesNewestFirst(
  { store, prices }: Services,
  { tree, after, last, readSize, model }: PastMessages,
): AsyncGenerator<DatedUsage> {
  for (let newest = last; newest > after; newest -= readSize) {
    const length = Math.min(readSize, newest - after);
    const keys = Array.from({ length }, (_, back) => treeKeys.message(tree, newest - back));
    for (const payload of (await ignoringDamage(() => store.payloads(keys))) ?? []) {
      await yieldIfBusy();
      const record = payload && new MessageRecord(payload);
      if (!record?.message.usage || !record.message.createTime || record.node.streaming) continue;
      const name = record.message.model || model;
      const timeMs = Math.floor(microsOf(record.message.createTime) / 1000);
      yield { timeMs, usage: sumsOfResponse(name, withEstimate(prices, name, record.message.usage, timeMs)) };
    }
  }
}

/**
 * Spreads a conversation's totals over the times of its messages. The totals decide how much was spent, because
 * messages may be copies, inherited or gone. What no message accounts for is dated by the entry.
 */
export async function* spreadOverTime(
  services: Services,
  { usage: totals, timeMs }: Pick<LedgerEntry, "usage" | "timeMs">,
  messages: PastMessages,
): AsyncGenerator<DatedUsage> {
  const left = new Map(totals.filter(hasFigures).map((sums) => [sums.model, sums]));
  // Newest first, because a branch that was exported has its inherited messages first.
  for await (const response of responsesNewestFirst(services, messages)) {
    const { model } = response.usage;
    const sums = left.get(model);
    if (!sums || !covers(sums, response.usage)) continue;
    yield response;
    const rest = minus(sums, response.usage);
    if (hasFigures(rest)) left.set(model, rest);
    else left.delete(model);
    if (left.size === 0) return;
  }
  for (const sums of left.values()) yield { timeMs, usage: sumsWithEstimate(services.prices, sums, timeMs) };
}
