// Takes one step for each of several conversations, so that they share their round trips to the store and the index.

import { checkpointOf } from "../../domain/checkpoint.js";
import type { Head } from "../../domain/records.js";
import { conversationAddress } from "../../storage/layout.js";
import { tryRead } from "../conversations/read.js";
import { stampOf } from "../events/consumer.js";
import { ignoringDamage } from "../records/salvage.js";
import type { Services } from "../services.js";
import { type IndexedConversation, type IndexWriter, UNFINISHED, type Update } from "./database/writer.js";
import { canResume, planUpdate, stepBytes } from "./update.js";

/** No further step joins those that may read this much. A larger group would earn more rest than the throttle gives. */
const GROUP_BYTES = 256 * 1024;

type Plan = Update | "current" | "later" | "outdated" | "gone";

/** Decides which conversations take their step now. */
class Group {
  readonly #members = new Set<string>();
  #bytes = 0;
  #hasNewBranch = false;

  admits(id: string, head: Head, known: IndexedConversation | undefined): boolean {
    // A read of a conversation may run twice.
    if (this.#members.has(id)) return true;
    // Branches that went together would each read the messages that they share. And only a new branch asks the
    // index while it plans, which takes one statement at a time.
    const isNewBranch = head.base !== undefined && (!known || known.stamp.endsWith(UNFINISHED));
    if (this.#bytes >= GROUP_BYTES || (isNewBranch && this.#hasNewBranch)) return false;
    this.#members.add(id);
    this.#bytes += stepBytes(head, known);
    this.#hasNewBranch ||= isNewBranch;
    return true;
  }
}

async function plan(
  services: Services,
  index: IndexWriter,
  group: Group,
  id: string,
  known: IndexedConversation | undefined,
): Promise<Plan> {
  const address = conversationAddress(index.tenant, id);
  let head: Head | undefined;
  const planned = await ignoringDamage(async () => {
    const found = await tryRead<Plan>(services, address, {}, async (view) => {
      head = view.head;
      if (known?.stamp === stampOf(address, head)) return "current";
      if (!group.admits(id, head, known)) return "later";
      return known && !(await canResume(view, known)) ? "outdated" : planUpdate(view, index, known);
    });
    return found ?? "gone";
  });
  if (planned || !head) return planned ?? "gone";
  // It is damaged. It is marked as done, with no texts, so that it is not tried again until its next write.
  if (known) return "outdated";
  const nothing = { tree: "", tags: "", settingsVersion: 0, indexed: 0 };
  const progress = { ...checkpointOf(head), ...nothing, userId: head.userId, stamp: stampOf(address, head) };
  return { name: id, progress, isFirst: true, bySource: new Map(), overlaid: [] };
}

const needsMore = (step: Plan): boolean =>
  typeof step === "object"
    ? step.progress.stamp.endsWith(UNFINISHED)
    : step === "later" || step === "outdated";

/** Returns the ids of those that need more steps. */
export async function stepTogether(services: Services, index: IndexWriter, ids: string[]): Promise<string[]> {
  const known = await index.conversations(ids);
  const group = new Group();
  const planning = ids.map((id) => plan(services, index, group, id, known.get(id)));
  // After a failure, none may go on using the transaction.
  await Promise.allSettled(planning);
  const plans = await Promise.all(planning);
  await index.write(plans.filter((step) => typeof step === "object"));
  // Removals come last, because a branch may have counted on the texts that they cover.
  for (const [at, step] of plans.entries()) {
    const conversation = known.get(ids[at] as string);
    if (conversation && (step === "gone" || step === "outdated"))
      await index.removeConversation(conversation.id);
  }
  return ids.filter((_, at) => needsMore(plans[at] as Plan));
}
