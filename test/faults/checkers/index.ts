import { Facts } from "../harness/facts.js";
import type { History } from "../harness/history.js";
import { Atomic } from "./atomic.js";
import { wholeContexts } from "./contexts.js";
import * as documents from "./documents.js";
import { Durable } from "./durable.js";
import { Exact } from "./exact.js";
import { Freed } from "./freed.js";
import { Gapless } from "./gapless.js";
import { Isolated } from "./isolated.js";
import { Linearizable } from "./linearizable.js";
import { Once } from "./once.js";
import { Redacted } from "./redacted.js";
import { wholeReplies } from "./replies.js";

const both =
  (...checks: ((facts: Facts) => Iterable<string>)[]) =>
  (facts: Facts) =>
    checks.flatMap((check) => [...check(facts)]);

export const checkers = {
  ...{ Durable, Once, Gapless, Freed, Redacted },
  Exact: both(wholeReplies, wholeContexts, Exact),
  Atomic: both(Atomic, documents.atomic),
  Linearizable: both(Linearizable, documents.linearizable),
  Isolated: both(Isolated, documents.isolated),
};

export type Guarantee = keyof typeof checkers;

const SHOWN = 3;

/** The first few violations of each guarantee that a history breaks. */
export function violations(history: History): Partial<Record<Guarantee, string[]>> {
  const facts = new Facts(history);
  const found = Object.entries(checkers).map(([name, check]) => [name, [...check(facts)].slice(0, SHOWN)]);
  return Object.fromEntries(found.filter(([, some]) => some?.length));
}
