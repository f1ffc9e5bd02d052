import { create } from "@bufbuild/protobuf";
import {
  type AppendDeltaRequest,
  AppendDeltaRequestSchema,
  type AppendDeltaResponse,
  AppendDeltaResponseSchema,
  ErrorReason,
  EventKind,
  MessageStatus,
} from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { checkBytes } from "../../domain/checks.js";
import { copyHead } from "../../domain/copies.js";
import { fieldError, TurnstoreError } from "../../domain/errors.js";
import { checkDeltaRequest, kindsAfter, nextWriteIndex } from "../../domain/live-reply.js";
import { checkPreconditions } from "../../domain/preconditions.js";
import type { LiveReply } from "../../domain/records.js";
import { lengthsAfter } from "../../domain/resent-deltas.js";
import { type ParsedEvents, parseEvents } from "../../formats/streams/index.js";
import { attachDeltas, attachMessages, namesAttachments } from "../attachments/attach.js";
import type { Caller } from "../call.js";
import { addressOf, requireHead } from "../conversations/address.js";
import { Draft } from "../conversations/draft.js";
import type { Transaction } from "../conversations/group-commit.js";
import type { PreparedWrite } from "../conversations/write-queue.js";
import { encodeRecord } from "../records/codec.js";
import type { Handler } from "../services.js";
import type { MessageRecord } from "../tree/message-record.js";
import { addChunk } from "./chunks.js";
import { countLateUsage } from "./late-usage.js";
import { addEvents, checkSameKind } from "./provider-events.js";
import { checkResent, repeatsEnded } from "./resend.js";
import { endReply, lostRunState, renewRun, runLost } from "./runs.js";

async function answerWith(draft: Draft, { node, message }: MessageRecord): Promise<AppendDeltaResponse> {
  const rest = await draft.tree.stored(node.stream?.slots ?? []);
  return create(AppendDeltaResponseSchema, {
    nextIndex: node.deltas,
    status: message.status,
    version: BigInt(draft.head.version),
    messageIds: node.stream && [node.id, ...rest.map((record) => record.node.id)],
  });
}

/** A request for a message that is not streaming is a resend, or comes from a writer that has lost its run. */
async function answerEnded(
  tx: Transaction,
  draft: Draft,
  request: AppendDeltaRequest,
  events: ParsedEvents | undefined,
): Promise<AppendDeltaResponse> {
  const { runId, messageId, finish } = request;
  const found = await draft.tree.find(messageId);
  if (found && repeatsEnded(found, request)) {
    const stopped = found.message.status !== MessageStatus.COMPLETE;
    if (stopped && (await countLateUsage(draft, found, finish))) tx.head = draft.head;
    return answerWith(draft, found);
  }
  const lostRun = runId ? await lostRunState(draft, runId) : undefined;
  const lost = found?.node.lost || lostRun;
  if (found?.node.lost && (!runId || lostRun) && (await countLateUsage(draft, found, finish, events))) {
    tx.head = draft.head;
    tx.refusal = runLost("message_id", runId, lost);
    return answerWith(draft, found);
  }
  if (lost || found?.node.streaming) throw runLost("message_id", runId, lost);
  await draft.tree.require("message_id", messageId);
  throw fieldError(ErrorReason.MESSAGE_FINISHED, "message_id", "the message is finished; append a new one");
}

async function extend(
  draft: Draft,
  before: LiveReply,
  request: AppendDeltaRequest,
  events: ParsedEvents | undefined,
): Promise<AppendDeltaResponse> {
  const { head, now } = draft;
  checkSameKind(before, request.deltas, events?.format);
  const nextIndex = nextWriteIndex(before);
  if (request.index > nextIndex) {
    const problem = `index: ${request.index} leaves a gap; send again from ${nextIndex}`;
    throw new TurnstoreError(ErrorReason.DELTA_GAP, problem, { field: "index", nextIndex });
  }
  await checkResent(draft, before, request);
  const resent = nextIndex - request.index;
  const reply = { ...before };
  const deltas = events ? await addEvents(draft, reply, events, resent) : request.deltas.slice(resent);
  const chunk = encodeRecord(AppendDeltaRequestSchema, create(AppendDeltaRequestSchema, { deltas }));
  reply.nextIndex += deltas.length;
  if (!events) reply.lastLengths = lengthsAfter(before.lastLengths, deltas);
  reply.size += chunk.length;
  checkBytes(
    `${events ? "provider_events" : "deltas"} (the message so far)`,
    reply.size,
    limits.messageBytes,
  );
  for (const [index, delta] of deltas.entries())
    reply.kinds = kindsAfter(`deltas[${resent + index}]`, reply.kinds, delta);
  if (deltas.length > 0) {
    if (before.nextIndex === 0) reply.firstDeltaMs = now;
    reply.lastDeltaMs = now;
  }
  await renewRun(draft, reply.runId);
  draft.renewTtl();

  if (request.finish) {
    draft.beginVersion(EventKind.REPLY_FINISHED);
    const ended = await endReply(draft, reply, request.finish, deltas);
    if (draft.hasUnattached) await attachMessages(draft);
    draft.endVersion();
    return answerWith(draft, ended);
  }
  if (deltas.length > 0) await addChunk(draft, reply, chunk);
  head.replies = head.replies.map((other) => (other === before ? reply : other));
  return create(AppendDeltaResponseSchema, {
    nextIndex: nextWriteIndex(reply),
    status: MessageStatus.STREAMING,
    version: BigInt(head.version),
  });
}

export function prepareDelta(
  request: AppendDeltaRequest,
  caller: Caller,
): PreparedWrite<AppendDeltaResponse> {
  const address = addressOf(caller, request.conversationId);
  checkDeltaRequest(request);
  const { providerEvents } = request;
  return {
    address,
    async decide(tx) {
      // Parsed here, because parsed events are large and would otherwise be held until their commit is on disk.
      const events = providerEvents && parseEvents(providerEvents.format, providerEvents.events);
      const draft = new Draft(tx.attempt, copyHead(requireHead(caller, address, tx.head)), tx.batch);
      checkPreconditions(draft.head, request);
      const reply = draft.head.replies.find(({ id }) => id === request.messageId);
      if (!reply || (request.runId && request.runId !== reply.runId))
        return answerEnded(tx, draft, request, events);
      const attached = request.deltas.some(namesAttachments)
        ? { ...request, deltas: await attachDeltas(draft, caller, reply.slot, request.deltas) }
        : request;
      const response = await extend(draft, reply, attached, events);
      tx.head = draft.head;
      return response;
    },
  };
}

export const appendDelta: Handler<"appendDelta"> = async (services, request, { caller }) => {
  const { address, decide } = prepareDelta(request, caller);
  return services.queue.submit(address, decide);
};
