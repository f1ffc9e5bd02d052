import type { Head } from "./records.js";

/** When a conversation expires, or Infinity. A held run postpones it. */
export function expiresAt(head: Head): number {
  if (head.expireMs === 0) return Number.POSITIVE_INFINITY;
  return head.runs.reduce((latest, run) => Math.max(latest, run.expireMs), head.expireMs);
}

/** When time alone next changes a conversation, by a lapse or its expiry, or Infinity. */
export function nextDeadline(head: Head): number {
  return head.runs.reduce((first, run) => Math.min(first, run.expireMs), expiresAt(head));
}

/**
 * When the sweeper should look, or 0. A look that is planned early enough stands, so that writes which only
 * push the deadline back leave the sweeper's index alone.
 */
export function nextLook(head: Head, now: number): number {
  const deadline = nextDeadline(head);
  if (deadline === Number.POSITIVE_INFINITY) return 0;
  return head.dueMs > now && head.dueMs <= deadline ? head.dueMs : deadline;
}
