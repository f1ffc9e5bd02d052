import { create } from "@bufbuild/protobuf";
import { EventKind, type Finish, StateChangeResultSchema, StateChangeSchema } from "../../common/api.js";
import { isZero, usageBeyond, usageWith } from "../../domain/usage.js";
import { type ParsedEvents, usageIn } from "../../formats/streams/index.js";
import { treeKeys } from "../../storage/layout.js";
import { attachMessages } from "../attachments/attach.js";
import type { Draft } from "../conversations/draft.js";
import { rewriteMessage } from "../messages/rewrite.js";
import type { MessageRecord } from "../tree/message-record.js";
import { overlaid } from "./streamed-messages.js";

/**
 * A model bills for a reply that was stopped, but its writer learns the figures only afterwards. This adds them
 * to the totals and to the message, once. False if there is nothing to add.
 */
export async function countLateUsage(
  draft: Draft,
  reply: MessageRecord,
  finish: Finish | undefined,
  events?: ParsedEvents,
): Promise<boolean> {
  const { head } = draft;
  const { node } = reply;
  const reported = finish && overlaid(events && usageIn(events), finish.usage);
  const inherited = node.slot <= (head.base?.slot ?? 0);
  if (!reported || inherited) return false;
  const marker = treeKeys.lateUsage(head.tree, node.slot);
  if ((await draft.payloads([marker]))[0]) return false;

  // A response of several messages has its usage on the last.
  const last = await draft.tree.at(node.stream?.slots.at(-1) ?? node.slot);
  const { message } = last;
  const model = finish.model || message.model;
  const usage = message.usage ? usageBeyond(reported, message.usage) : reported;
  if (message.usage && isZero(usage)) return false;
  draft.beginVersion(EventKind.STATE_CHANGED);
  // An earlier estimate was for fewer tokens, so it is made again.
  const { estimatedCostNanoUsd } = reported;
  const final = message.usage ? { ...usageWith(message.usage, usage), estimatedCostNanoUsd } : usage;
  // An estimate can only be corrected under the name that it was counted for.
  const countedFor = message.usage?.estimatedCostNanoUsd === undefined ? model : message.model;
  const total = draft.addUsage(countedFor, final, { counted: message.usage });
  draft.event.stateChanges.push(
    create(StateChangeSchema, { change: { case: "recordUsage", value: { model: countedFor, usage } } }),
  );
  draft.event.stateResults.push(create(StateChangeResultSchema));
  await rewriteMessage(draft, "finish", last, { ...message, model, usage: total });
  await attachMessages(draft);
  draft.put(marker, new Uint8Array());
  draft.endVersion();
  return true;
}
