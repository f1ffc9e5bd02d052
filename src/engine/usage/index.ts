import type { SweepResponse } from "../../common/api.js";
import { Index } from "../../storage/layout.js";
import { pastUsageOf, writeLedgerEntry } from "../conversations/ledger-entry.js";
import type { StartFeature } from "../services.js";
import { continueBackfill } from "./backfill.js";
import { checkLedger } from "./check.js";
import { Folding } from "./folding.js";
import { getUsage } from "./get-usage.js";
import { Ledger } from "./ledger.js";
import { eraseLedger, removeName } from "./purge.js";

export const usage: StartFeature = (services) => {
  const folding = new Folding();
  /** The tenants that each sweep has folded. One pass takes all of a tenant's due entries. */
  const swept = new WeakMap<SweepResponse, Set<string>>();
  return {
    handlers: { getUsage: (_services, request, call) => getUsage(services, folding, request, call) },
    sweep: {
      async usage({ tenant }, sweep) {
        const tenants = swept.get(sweep) ?? new Set();
        if (tenants.has(tenant)) return false;
        swept.set(sweep, tenants.add(tenant));
        await folding.catchUp(new Ledger(services, tenant));
        return false;
      },
      backfill: () => continueBackfill(services),
    },
    async beforeImport(tenant, conversation) {
      // An import is recognized only by usage that is in the sums, and neither stamps nor names order the entries.
      if (conversation.usage) await folding.catchUp(new Ledger(services, tenant));
    },
    async onCreate(draft, { copied, settings }) {
      const { batch, address, head, attempt } = draft;
      // Of the copies, only an import begins with totals.
      if (!copied || head.usage.length === 0) return;
      const content = { ...pastUsageOf(head), imported: true };
      writeLedgerEntry(batch, address, head, attempt.stamp, content, settings?.uid);
    },
    owned: {
      index: Index.ledger,
      check: (_entry, call) => checkLedger(new Ledger(services, call.caller.tenant), call),
    },
    async afterPurge({ owner: { tenant, userId }, caller }) {
      // Users could otherwise start their own quotas afresh.
      if (caller.userId !== undefined) return;
      const ledger = new Ledger(services, tenant);
      await folding.catchUp(ledger);
      await (userId ? removeName(ledger, userId) : eraseLedger(ledger));
    },
  };
};
