// One attempt to decide several writes to a conversation and commit them together.
//
// The first attempt is optimistic. It trusts the cached head and skips reads that nearly always find nothing,
// and the commit checks both. So an ordinary append costs one commit and no read.

import { ErrorReason } from "../../common/api.js";
import { hasReason } from "../../domain/errors.js";
import { nextDeadline } from "../../domain/expiry.js";
import type { Head } from "../../domain/records.js";
import type { Address } from "../../storage/layout.js";
import { priorityKey } from "../../storage/layout.js";
import type { Feature } from "../feature.js";
import type { ChangeClock } from "../records/change-clock.js";
import { isAt } from "../records/codec.js";
import type { Pace } from "../records/pace.js";
import { WriteBatch } from "../records/write-batch.js";
import type { Records } from "../tree/view.js";
import { applyDeadlines } from "./deadlines.js";
import type { CommitAttempt } from "./draft.js";
import type { Heads } from "./heads.js";
import { checksPriority } from "./priority.js";

/** What a decision is given. To write, it adds to `batch`, or replaces `head`, or both. */
export interface Transaction {
  readonly attempt: CommitAttempt;
  readonly batch: WriteBatch;
  head: Head | undefined;
  /** Fails the request, although what the decision wrote is committed. */
  refusal?: Error;
}

/** It may run several times, each on a fresh transaction, until the store has confirmed one outcome. */
export type Decide<Result> = (tx: Transaction) => Promise<Result> | Result;

/** Thrown by a decision that finds its head out of date. It never reaches a caller. */
export class DecideAgain extends Error {}

export interface Job {
  readonly decide: Decide<unknown>;
  /** A later write of a stream reads this, even while both share a commit. */
  readonly status: { failed: boolean };
  /** Its result or, if it failed, its error. */
  outcome?: unknown;
}

export interface CommitParts extends Records {
  readonly changeClock: ChangeClock;
  readonly pace: Pace;
  readonly heads: Heads;
  readonly features: readonly Feature[];
}

const MAX_BYTES = 4 * 1024 * 1024;

/** These refusals come from a missing record, which another replica may have deleted since the head was read. */
const FROM_ABSENCE = [ErrorReason.DATA_LOSS, ErrorReason.MESSAGE_NOT_FOUND, ErrorReason.RUN_ENDED];

/** How many of the first jobs now have a confirmed outcome, or undefined if all must be decided again. */
export async function tryGroupCommit(
  parts: CommitParts,
  address: Address,
  jobs: readonly Job[],
  { optimistic, changedMs }: { optimistic: boolean; changedMs: number },
): Promise<number | undefined> {
  const { store, clock, heads } = parts;
  const cached = optimistic ? heads.lastWritten(address) : undefined;
  const loaded = cached ?? (await heads.load(address));
  const now = clock.now();
  const assumedAbsent: string[] | undefined = optimistic ? [] : undefined;
  const attempt = {
    records: parts,
    address,
    committed: loaded?.value,
    now,
    stamp: clock.stamp(now),
    changedMs,
    assumedAbsent,
  };

  const batch = new WriteBatch().guard(address.key, loaded?.revision);
  const headMoved = async (): Promise<boolean> => !isAt(await store.get(address.key), loaded?.revision);

  let head = loaded?.value;
  try {
    if (head && nextDeadline(head) <= now) head = await applyDeadlines(attempt, batch, head, parts.features);
  } catch (error) {
    if (hasReason(error, ErrorReason.DATA_LOSS) && (cached || (await headMoved()))) return undefined;
    throw error;
  }

  let decided = 0;
  let sawAbsence = false;
  for (const job of jobs) {
    const before = head;
    const tx: Transaction = { attempt, batch: new WriteBatch(batch), head };
    decided++;
    try {
      const result = await job.decide(tx);
      job.outcome = tx.refusal ?? result;
      job.status.failed = tx.refusal !== undefined;
      batch.merge(tx.batch);
      head = tx.head;
    } catch (error) {
      if (error instanceof DecideAgain) return undefined;
      job.outcome = error;
      job.status.failed = true;
      sawAbsence ||= FROM_ABSENCE.some((reason) => hasReason(error, reason));
    }
    // Stop when a write creates or deletes the conversation: a commit can guard only two records.
    if (batch.bytes > MAX_BYTES || before?.uid !== head?.uid) break;
  }

  if (head !== loaded?.value || !batch.empty) {
    if (head && checksPriority(head)) assumedAbsent?.push(priorityKey(address));
    return (await heads.commit(attempt, batch, loaded?.value, head)) ? decided : undefined;
  }
  // No commit has checked what these outcomes relied on.
  if (cached || assumedAbsent?.length) return undefined;
  if (sawAbsence) return (await headMoved()) ? undefined : decided;
  // An erase or a deletion may have freed what they read, such as a retry's request id. Only the tree is
  // compared, so that another replica's steady writes cannot hold an answer back.
  return head && (await heads.load(address))?.value.tree !== head.tree ? undefined : decided;
}
