import type { UIMessage } from "ai";
import { MessageStatus, Role, type Turnstore } from "../../client/index.js";
import { STOPPED_LABEL } from "../../common/marks.js";
import { unlessMissing } from "../history.js";
import { sameJson } from "../json.js";
import type { UiPart } from "./steps.js";

export type Stop = "cancelled" | "interrupted";

/** A UI message as the store returns it. */
export type StoredMessage<Ui extends UIMessage = UIMessage> = Ui & {
  /** Set on an answer that was cut short: by `stop` or a newer message, or by a failure. */
  stopped?: Stop;
};

const isStreaming = ({ state }: UiPart): boolean => state === "streaming" || state === "input-streaming";

/** Whether a page's message is a stored one. A page that watched an answer stop still has it as streaming. */
export function isCopyOf(stored: StoredMessage, posted: StoredMessage | undefined): boolean {
  if (stored.id !== posted?.id) return false;
  if (stored.stopped && (posted.parts as UiPart[]).some(isStreaming)) return true;
  return sameJson({ ...stored, stopped: undefined }, { ...posted, stopped: undefined });
}

/** An answer as it is when it goes on after a stop. */
export function withoutStop({ stopped: _stopped, ...message }: StoredMessage): UIMessage {
  const parts = (message.parts as UiPart[])
    .filter(({ state }) => state !== "input-streaming")
    .map((part) => (part.state === "streaming" ? { ...part, state: "done" } : part));
  return { ...message, parts: parts as UIMessage["parts"] };
}

/**
 * Records that an answer was cut short between two steps, or while an approved tool ran. No step is open then, so
 * no status shows it. A label moves nothing, so this works even if a newer message has followed.
 */
export async function markStopped(
  client: Turnstore,
  conversationId: string,
  answerId: string,
  stop: Stop,
): Promise<void> {
  const newest = await unlessMissing(client.getChain({ conversationId, limit: 100, mediaByReference: true }));
  const step = newest?.messages.findLast(
    ({ role, groupId }) => role === Role.ASSISTANT && groupId === answerId,
  );
  if (step?.status !== MessageStatus.COMPLETE) return;
  const message = { id: step.id, labels: { ...step.labels, [STOPPED_LABEL]: stop } };
  await unlessMissing(client.updateMessage({ conversationId, message }));
}
