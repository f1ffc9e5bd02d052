// Changing a stored message without overwriting what someone else changed since it was shown.
import { type Conversation, ErrorReason, hasReason, type Message, type Part } from "../../client/index.js";
import { sameParts } from "../../common/turns.js";
import { connection } from "./connection.js";

type Labels = Message["labels"];

const mostAttempts = 5;

/**
 * Gives `write` the message as it is now, and the fields that make its request depend on that. Those hold the
 * whole conversation to one version, so a conflict may be with any write, and is tried again.
 */
async function revise(
  { id: conversationId, uid }: Conversation,
  messageId: string,
  write: (current: Message | undefined, request: { conversationId: string }) => Promise<unknown>,
): Promise<void> {
  const { client } = connection;
  const base = { conversationId, mediaByReference: true };
  for (let attempt = 1; ; attempt++) {
    const { conversation } = await client.getConversation({ conversationId });
    const { message } = await client.getMessage({ ...base, messageId });
    const request = { ...base, expectedUid: uid, expectedVersion: conversation?.version };
    try {
      await write(message, request);
      return;
    } catch (error) {
      if (!hasReason(error, ErrorReason.CONFLICT) || attempt === mostAttempts) throw error;
    }
  }
}

/**
 * Applies the differences between `shown`'s labels and `labels`, and keeps any others. Refused if someone else
 * gave one of those labels another value.
 */
export function saveLabels(conversation: Conversation, shown: Message, labels: Labels): Promise<void> {
  const [before, after] = [new Map(Object.entries(shown.labels)), new Map(Object.entries(labels))];
  const changed = [...before.keys(), ...after.keys()].filter((key) => before.get(key) !== after.get(key));
  return revise(conversation, shown.id, (current, request) => {
    const merged = new Map(Object.entries(current?.labels ?? {}));
    for (const key of changed) {
      const value = after.get(key);
      if (merged.get(key) !== before.get(key) && merged.get(key) !== value) {
        throw new Error(`Someone else has changed the label “${key}”. Close this and look at it again.`);
      }
      if (value === undefined) merged.delete(key);
      else merged.set(key, value);
    }
    const message = { id: shown.id, labels: Object.fromEntries(merged) };
    return connection.client.updateMessage({ ...request, message, updateMask: { paths: ["labels"] } });
  });
}

/** Refused if the content is no longer that of `shown`: saving could bring back what was redacted since. */
export function saveParts(
  conversation: Conversation,
  shown: Message,
  parts: Part[],
  how: "update" | "redact",
): Promise<void> {
  const { id } = shown;
  return revise(conversation, id, (current, request) => {
    if (!sameParts(current?.parts ?? [], shown.parts)) {
      throw new Error("Someone else has changed this message. Close this and look at it again.");
    }
    return how === "redact"
      ? connection.client.redactMessage({ ...request, messageId: id, parts })
      : connection.client.updateMessage({
          ...request,
          message: { id, parts },
          updateMask: { paths: ["parts"] },
        });
  });
}
