import { type Message, MessageStatus, Role } from "../../common/api.js";
import { checkId } from "../../domain/checks.js";
import { invalid } from "../../domain/errors.js";
import type { InsertOptions } from "../messages/insert.js";
import type { Tree } from "../tree/tree.js";

interface Rewritten {
  messages: readonly Message[];
  optionsOf?: (message: Message) => InsertOptions;
}

/** Gives each assistant message that has an original the model and usage of that original. */
export async function describeRewrites(
  tree: Tree,
  given: readonly Message[],
  originalIds: readonly string[],
): Promise<Rewritten> {
  if (originalIds.length === 0) return { messages: given };
  const messages = [...given];
  const responses = [...given.entries()].filter(([, { role }]) => role === Role.ASSISTANT);
  const counted = new Set<Message>();
  for (const [index, id] of originalIds.entries()) {
    const field = `original_message_ids[${index}]`;
    const response = responses[index];
    if (!response) throw invalid(field, `the request has only ${responses.length} assistant messages`);
    if (id === "") continue;
    checkId(field, id);
    const [position, message] = response;
    if (message.usage || message.status === MessageStatus.STREAMING)
      throw invalid(field, 'its message is streaming or has usage of its own, so it is new; give ""');
    const { model, finishReason, usage } = (await tree.require(field, id)).message;
    const copy = { ...message, model, finishReason, usage };
    messages[position] = copy;
    counted.add(copy);
  }
  return { messages, optionsOf: (message) => ({ counted: counted.has(message) }) };
}
