import { MessageStatus } from "../../../src/common/api.js";
import { deltasIn, keptIds, markOf } from "../harness/content.js";
import { describe, type Facts, mayHaveApplied, nameOf } from "../harness/facts.js";

/** Whatever was acknowledged or shown is there after all the faults. */
export function* Durable(facts: Facts): Generator<string> {
  const deleted = new Set(
    facts
      .calls("DeleteConversation")
      .filter((call) => call.phase === "load" && mayHaveApplied(call))
      .map(({ request }) => request.expectedUid),
  );
  for (const life of facts.lives.values()) {
    const last = life.snapshots.find(({ call }) => call.phase === "audit");
    if (!last) {
      const isKept = keptIds.some((id) => [...life.places][0]?.endsWith(`:${id}`));
      if (isKept && !deleted.has(life.uid)) yield `${nameOf(life)} is gone, and nobody deleted it`;
      continue;
    }
    const before = life.sightings.filter(({ end }) => end < last.start);
    const lost = before.find(({ version }) => version > last.version);
    if (lost) yield `${nameOf(life)} ends at version ${last.version}, after ${describe(lost)}`;

    const journal = new Set(last.journal);
    for (const ack of life.acks) {
      if (ack.write.journalled && !journal.has(ack.write.request.requestId))
        yield `${nameOf(life)} has lost ${describe(ack)}`;
    }

    const deltasKept = new Map(last.messages.map((message) => [markOf(message), deltasIn(message)]));
    const acknowledged = facts
      .calls("AppendDelta")
      .filter(({ request, replies }) => request.expectedUid === life.uid && replies.length > 0)
      .map(({ request, replies }) => [request.messageId, replies[0]?.message.nextIndex]);
    const shown = life.reads
      .flatMap(({ messages, end }) => (end < last.start ? messages : []))
      .filter(({ status }) => status === MessageStatus.STREAMING)
      .map((message) => [markOf(message), message.nextDeltaIndex]);
    for (const [mark, count] of [...acknowledged, ...shown]) {
      if (count > (deltasKept.get(mark) ?? Infinity)) yield `${nameOf(life)} has lost deltas of ${mark}`;
    }
  }
}
