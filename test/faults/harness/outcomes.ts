import { ErrorReason, EventKind, RunState } from "../../../src/common/api.js";
import type { History } from "./history.js";

/** How often each RPC succeeded, and each error, event and change of a run was seen: a test that a load bites. */
export function outcomesOf(...histories: History[]): Record<string, number> {
  const counts: Record<string, number> = {};
  const count = (name: string | undefined = "") => {
    counts[name] = (counts[name] ?? 0) + 1;
  };
  for (const { phase, method, failure, replies } of histories.flatMap(({ calls }) => calls)) {
    if (phase !== "load") continue;
    count(failure ? (failure.detail ? ErrorReason[failure.detail.reason] : "no answer") : method);
    for (const { frame } of replies.map(({ message }) => message)) {
      if (frame?.case === "deltas") count("deltas");
      if (frame?.case !== "event") continue;
      count(EventKind[frame.value.kind]);
      for (const { state } of frame.value.runs) count(RunState[state]);
    }
  }
  return counts;
}
