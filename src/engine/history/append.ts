import { create } from "@bufbuild/protobuf";
import {
  type AppendRequest,
  type AppendResponse,
  type AppendResponseSchema,
  ConversationService,
  EventKind,
  type Message,
} from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { checkOptionalId } from "../../domain/checks.js";
import { invalid, overLimit } from "../../domain/errors.js";
import { kindsOf } from "../../domain/live-reply.js";
import { LiveReplySchema } from "../../domain/records.js";
import { checkChanges } from "../../domain/state-checks.js";
import { atEntry } from "../../formats/index.js";
import type { Caller } from "../call.js";
import { addressOf, generateConversationId } from "../conversations/address.js";
import { creationOf } from "../conversations/creation.js";
import type { Draft } from "../conversations/draft.js";
import { identityOf } from "../conversations/request-ids.js";
import { decideWrite, type Write } from "../conversations/versioned-write.js";
import type { PreparedWrite } from "../conversations/write-queue.js";
import { checkWrites } from "../documents/checks.js";
import { applyDocumentWrites } from "../documents/conversation.js";
import { checkTakesMessages, MessageInserter } from "../messages/insert.js";
import {
  checkRunFields,
  DEFAULT_LEASE_MS,
  enforceRuns,
  leaseMsOf,
  renewRun,
  startRun,
} from "../replies/runs.js";
import type { Handler, Services } from "../services.js";
import { addsMessages, applyStateChanges } from "../state/changes.js";
import type { MessageRecord } from "../tree/message-record.js";
import { inputOf, keepProviderFields } from "./input.js";
import { describeRewrites } from "./rewrites.js";

/** Registers streaming messages under the given run, or under one that ends with them. Returns its id. */
async function openReplies(
  draft: Draft,
  opened: MessageRecord[],
  givenRun: string,
  leaseMs: number,
): Promise<string> {
  const { head, now } = draft;
  if (head.replies.length + opened.length > limits.liveRepliesPerConversation) {
    throw overLimit(
      "messages",
      `a conversation has at most ${limits.liveRepliesPerConversation} live replies; finish some`,
    );
  }
  const sidechain = opened.every(({ message }) => message.sidechain);
  const { id: runId } = givenRun
    ? await renewRun(draft, givenRun, sidechain ? {} : { sidechain })
    : startRun(draft, leaseMs, { implicit: true, sidechain });
  const replies = opened.map(({ node: { id, slot }, message, size }) =>
    create(LiveReplySchema, { id, slot, runId, size, kinds: kindsOf(message.parts), openMs: now }),
  );
  head.replies = [...head.replies, ...replies];
  return runId;
}

/** For each message, its id if that is stored already. */
async function storedAmong({ tree }: Draft, messages: readonly Message[]): Promise<(string | undefined)[]> {
  const found = await tree.findMany(messages.map(({ id }) => id).filter(Boolean));
  const stored = new Set(found.map((record) => record?.node.id));
  return messages.map(({ id }) => (stored.has(id) ? id : undefined));
}

export function prepareAppend(
  services: Services,
  request: AppendRequest,
  caller: Caller,
): PreparedWrite<AppendResponse> {
  const { stateChanges, documents, headId, requestId, conversationId } = request;
  const generatedId =
    conversationId || request.mustExist ? "" : generateConversationId(caller, requestId, "append");
  const address = addressOf(caller, conversationId || generatedId);
  const { messages, fields, notes, paths, fieldOf } = inputOf(request);
  if (messages.length === 0 && stateChanges.length + documents.length === 0 && !request.provider) {
    throw invalid("messages", "is empty; give messages, provider, state_changes or documents");
  }
  checkChanges("state_changes", stateChanges);
  checkWrites("documents", documents, true);
  checkOptionalId("head_id", headId);
  checkRunFields(request);
  const leaseMs = leaseMsOf(request.lease) ?? DEFAULT_LEASE_MS;

  const write: Write<typeof AppendResponseSchema> = {
    caller,
    kind: EventKind.APPENDED,
    identity: identityOf(ConversationService.method.append, request),
    expected: request,
    creates: creationOf(request),
    async apply(draft) {
      const skipped = request.skipExisting ? await storedAmong(draft, messages) : undefined;
      const unskipped = <Item>(items: readonly Item[]) =>
        skipped ? items.filter((_, at) => !skipped[at]) : items;
      const added = unskipped(messages);
      await enforceRuns(
        draft,
        request,
        added.some(({ sidechain }) => !sidechain) || addsMessages(stateChanges) || headId !== undefined,
      );
      if (added.length > 0) checkTakesMessages(draft);
      if (fields) await keepProviderFields(draft, fields);
      const copies = await describeRewrites(draft.tree, messages, request.originalMessageIds);
      const places = skipped && unskipped([...messages.keys()]);
      const records = await new MessageInserter(draft)
        .insertAll(unskipped(copies.messages), (index) => fieldOf(places?.[index] ?? index), copies.optionsOf)
        .catch((error: unknown) => Promise.reject(atEntry(paths, error)));
      const opened = records.filter(({ node }) => node.streaming);
      const runId = opened.length > 0 ? await openReplies(draft, opened, request.runId, leaseMs) : "";
      if (headId !== undefined) draft.head.leaf = await draft.tree.mainNode("head_id", headId);
      const skippedDocuments =
        documents.length > 0 ? await applyDocumentWrites(draft, "documents", documents) : [];
      const stateResults =
        stateChanges.length > 0 ? await applyStateChanges(draft, "state_changes", stateChanges) : [];
      const addedIds = records.map(({ node }) => node.id);
      const messageIds = skipped?.map((id) => id ?? addedIds.shift() ?? "") ?? addedIds;
      return () => ({
        $typeName: "turnstore.v1.AppendResponse",
        uid: draft.head.uid,
        version: BigInt(draft.head.version),
        headId: draft.head.leaf?.id ?? "",
        messageIds,
        stateResults,
        skippedDocuments,
        runId,
        notes,
        conversationId: generatedId,
      });
    },
  };
  return { address, decide: (tx) => decideWrite(services, tx, write) };
}

export const append: Handler<"append"> = async (services, request, { caller }) => {
  const { address, decide } = prepareAppend(services, request, caller);
  return services.queue.submit(address, decide);
};
