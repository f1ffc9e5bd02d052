import { create } from "@bufbuild/protobuf";
import {
  BranchOriginSchema,
  type BranchRequest,
  type BranchResponse,
  BranchResponseSchema,
  type Conversation,
  ConversationService,
  ConversationStatus,
  ErrorReason,
  EventKind,
  type WorkingState,
} from "../../common/api.js";
import { sameRevisions } from "../../domain/checkpoint.js";
import { checkOptionalId } from "../../domain/checks.js";
import { fieldError, hasReason, quote } from "../../domain/errors.js";
import { checkPreconditions } from "../../domain/preconditions.js";
import { type Base, BaseSchema, type Head, LineageSchema, type Node } from "../../domain/records.js";
import { durationOfMs } from "../../domain/time.js";
import { type Address, treeKeys } from "../../storage/layout.js";
import type { Caller } from "../call.js";
import { addressOf, alreadyExists, generateConversationId, requireHead } from "../conversations/address.js";
import { newHead } from "../conversations/creation.js";
import { read, tryRead } from "../conversations/read.js";
import { earlierOutcome, identityOf, type RequestIdentity } from "../conversations/request-ids.js";
import { Reservation } from "../conversations/reservation.js";
import { commitWrite } from "../conversations/versioned-write.js";
import { copyDocuments } from "../documents/transfer.js";
import { encodeRecord } from "../records/codec.js";
import { retryOnConflict } from "../records/retry.js";
import { ignoringDamage } from "../records/salvage.js";
import type { WriteBatch } from "../records/write-batch.js";
import type { Handler, Services } from "../services.js";
import { withReachableOutputs } from "../state/changes.js";
import { ancestorsOf, lineageOf } from "../tree/lineage.js";
import { Tree } from "../tree/tree.js";
import { liveTree, putTreeRecord } from "../tree/tree-record.js";
import { missing, View } from "../tree/view.js";
import { copyOverlays } from "./overlays.js";

/** All that a branch takes from its source, as of one version. */
interface Inheritance {
  readonly source: Address;
  readonly head: Head;
  readonly from: Node | undefined;
  readonly lastSeq: number;
  readonly ancestors: Base[];
  readonly settings: Conversation;
  readonly state: WorkingState | undefined;
  readonly withDocuments: boolean;
}

async function inherit(view: View, request: BranchRequest): Promise<Inheritance> {
  const { head } = view;
  const tree = new Tree(view);
  checkPreconditions(head, request);
  const from = request.fromMessageId
    ? await tree.mainNode("from_message_id", request.fromMessageId)
    : head.leaf;
  if (from?.streaming) {
    const problem = `message ${quote(from.id)} is still streaming; wait for it, or branch from the one before`;
    throw fieldError(ErrorReason.MESSAGE_STREAMING, "from_message_id", problem);
  }
  const settings = await view.conversation();
  const covered = settings.summaryThroughId ? await tree.find(settings.summaryThroughId) : undefined;
  if (covered && !(await tree.isOnChain(from, covered.node)))
    Object.assign(settings, { summary: "", summaryThroughId: "" });

  const holders = [
    ...(await ancestorsOf(view)),
    create(BaseSchema, { tree: head.tree, slot: head.lastSlot }),
  ];
  const ancestors = holders
    .map((holder) =>
      from && holder.slot < from.slot
        ? holder
        : { ...holder, slot: from?.slot ?? 0, messageId: from?.id ?? "" },
    )
    .filter(({ slot }, index, all) => slot > (all[index - 1]?.slot ?? 0));
  return {
    source: view.address,
    head,
    from,
    ancestors,
    lastSeq: from ? Number((await tree.at(from.slot)).message.seq) : 0,
    settings: {
      ...settings,
      sessionId: "",
      assistant: "",
      status: ConversationStatus.UNSPECIFIED,
      ttl: durationOfMs(head.ttlMs),
    },
    state: request.copyState && head.stateVersion ? await view.state() : undefined,
    withDocuments: request.copyDocuments && head.documentsVersion > 0,
  };
}

/**
 * Records in the source's tree that a branch reads it up to `base`, so that those messages are not freed.
 * False if the source was erased, or a message changed, since `seen`.
 */
function pin(
  services: Services,
  source: Address,
  seen: Head,
  base: Base,
  branchTree: string,
): Promise<boolean> {
  return services.queue.submit(source, async ({ head, batch }) => {
    if (!head || !sameRevisions(head, seen)) return false;
    await putTreeRecord(services.store, batch, head.tree, liveTree(source, head));
    batch.put(treeKeys.pin(head.tree, base.slot, branchTree), new Uint8Array());
    return true;
  });
}

/** Reserves the branch's tree, pins the source, then writes the head. Undefined if the source changed under it. */
function createBranch(
  services: Services,
  caller: Caller,
  address: Address,
  identity: RequestIdentity<typeof BranchResponseSchema>,
  { source, head: sourceHead, from, lastSeq, ancestors, settings, state, withDocuments }: Inheritance,
): Promise<BranchResponse | undefined> {
  const now = services.clock.now();
  const base = from && create(BaseSchema, { tree: sourceHead.tree, slot: from.slot, depth: from.depth });
  const { largeBytes, largest, largestSmall } = sourceHead;
  const fresh = newHead(services, address, services.clock.stamp(now));
  const head = {
    ...fresh,
    base,
    leaf: from,
    lastSlot: from?.slot ?? 0,
    lastSeq,
    editedSeq: Math.min(sourceHead.editedSeq, lastSeq),
    largeBytes,
    largest,
    largestSmall,
  };
  const reservation = new Reservation(services.store, head.tree);

  return reservation.during(async () => {
    if (base) {
      const hold = (staged?: WriteBatch) => reservation.hold(address.tenant, head, now, staged);
      await hold();
      // A write that overtakes the copying looks like damage, and then the pin fails.
      const view = new View(services, source, sourceHead);
      const copied = await ignoringDamage(() => copyOverlays(view, { address, head }, hold).then(() => true));
      if (!(await pin(services, source, sourceHead, base, head.tree))) return undefined;
      if (!copied) throw missing("a changed message");
    }
    const target = { address, head, reservation };
    if (withDocuments && !(await copyDocuments(services, { address: source, head: sourceHead }, target)))
      return undefined;
    return commitWrite(services, address, {
      caller,
      identity,
      kind: EventKind.CREATED,
      creates: { field: "conversation", settings, idField: "new_conversation_id", prepared: target },
      async apply(draft) {
        if (base)
          draft.put(
            treeKeys.lineage(head.tree),
            encodeRecord(LineageSchema, lineageOf(ancestors, base.tree)),
          );
        const branchedFrom = create(BranchOriginSchema, {
          conversationId: source.id,
          uid: sourceHead.uid,
          messageId: from?.id,
        });
        draft.saveSettings({ ...(await draft.settings()), branchedFrom });
        if (state) draft.saveState("copy_state", await withReachableOutputs(draft.tree, state));
        return async () => create(BranchResponseSchema, { conversation: await draft.conversation() });
      },
    });
  });
}

export const branch: Handler<"branch"> = async (services, request, call) => {
  const { caller } = call;
  const { conversationId, newConversationId, requestId } = request;
  addressOf(caller, conversationId);
  checkOptionalId("from_message_id", request.fromMessageId);
  const id = newConversationId || generateConversationId(caller, requestId, `branch ${conversationId}`);
  const address = addressOf(caller, id, "new_conversation_id");
  const identity = identityOf(ConversationService.method.branch, request);

  // First, because a retry must get its answer even if the source has gone since.
  const earlier = await tryRead(services, address, call, async (view) => {
    requireHead(caller, address, view.head);
    const outcome = await earlierOutcome(view, identity);
    if (!outcome) throw alreadyExists("new_conversation_id", address);
    return outcome;
  });
  if (earlier) return earlier;
  return retryOnConflict(async () => {
    const inheritance = await read(services, call, conversationId, (view) => inherit(view, request));
    // A redaction cancels the reservation of an unfinished branch, so that it starts again and sees the change.
    return createBranch(services, caller, address, identity, inheritance).catch((error) => {
      if (!hasReason(error, ErrorReason.CONFLICT)) throw error;
      return undefined;
    });
  });
};
