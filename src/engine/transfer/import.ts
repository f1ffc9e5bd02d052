import { createHash, type Hash } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import {
  type Conversation,
  ConversationService,
  type Document,
  DocumentSchema,
  EventKind,
  type ImportConversationRequest,
  ImportConversationRequestSchema,
  ImportConversationResponseSchema,
  type Message,
  MessageSchema,
  MessageStatus,
} from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { checkCount, checkOptionalId } from "../../domain/checks.js";
import { invalid } from "../../domain/errors.js";
import { sumsWithEstimate } from "../../domain/estimates.js";
import { checkMessage } from "../../domain/messages.js";
import { type Head, HeadSchema } from "../../domain/records.js";
import { checkSettings } from "../../domain/settings.js";
import { checkState } from "../../domain/state-checks.js";
import { checkIndexedTime, durationOfMs, microsOf } from "../../domain/time.js";
import { sumsOf } from "../../domain/usage.js";
import type { Address } from "../../storage/layout.js";
import { encode } from "../../wire/index.js";
import { attachMessages } from "../attachments/attach.js";
import { ImportedAttachments } from "../attachments/transfer.js";
import { type Caller, userFor } from "../call.js";
import { addressOf, alreadyExists, generateConversationId, requireHead } from "../conversations/address.js";
import { impliedOwner, newHead } from "../conversations/creation.js";
import { Draft } from "../conversations/draft.js";
import { currentHead, read } from "../conversations/read.js";
import { digestOf, earlierOutcome, type RequestIdentity } from "../conversations/request-ids.js";
import { Reservation } from "../conversations/reservation.js";
import { decideWrite } from "../conversations/versioned-write.js";
import { checkContent } from "../documents/checks.js";
import { stageDocuments } from "../documents/transfer.js";
import { MessageInserter } from "../messages/insert.js";
import { chunked } from "../records/chunked.js";
import { WriteBatch } from "../records/write-batch.js";
import type { Handler, Services } from "../services.js";
import { View } from "../tree/view.js";

const schema = ImportConversationResponseSchema;
/** A small import is one commit. A larger one is staged in a reserved tree, in commits of about this size. */
const STAGED_BYTES = 1024 * 1024;
const PLACED_AT_ONCE = 500;

function checkOpening(
  caller: Caller,
  { conversation, requestId, state, headId }: ImportConversationRequest,
): Conversation {
  if (!conversation)
    throw invalid("conversation", "is missing from the first frame; give its id and settings");
  checkOptionalId("request_id", requestId);
  checkOptionalId("head_id", headId ?? conversation.headId);
  checkSettings("conversation", conversation);
  userFor(caller, "conversation.user_id", conversation.userId);
  checkIndexedTime("conversation.create_time", conversation.createTime);
  checkIndexedTime("conversation.update_time", conversation.updateTime);
  checkIndexedTime("conversation.last_message_time", conversation.lastMessageTime);
  checkOptionalId("conversation.branched_from.conversation_id", conversation.branchedFrom?.conversationId);
  checkOptionalId("conversation.branched_from.uid", conversation.branchedFrom?.uid);
  checkOptionalId("conversation.branched_from.message_id", conversation.branchedFrom?.messageId);
  if (state) checkState("state", state);
  return conversation;
}

/** The messages and documents of an import as they arrive, in a tree that no head points to yet. */
class Staging {
  readonly reservation: Reservation;
  readonly head: Head;
  readonly attachments: ImportedAttachments;
  batch = new WriteBatch();
  #count = 0;
  #documentCount = 0;

  constructor(
    readonly services: Services,
    readonly address: Address,
    readonly caller: Caller,
    { model, userId }: Pick<Head, "model" | "userId">,
  ) {
    this.head = { ...newHead(services, address, services.clock.stamp(services.clock.now())), model, userId };
    this.attachments = new ImportedAttachments(services, { tenant: address.tenant, userId });
    this.reservation = new Reservation(services.store, this.head.tree);
  }

  async add(messages: readonly Message[]): Promise<void> {
    const { services, address, head } = this;
    for (const given of chunked(messages, PLACED_AT_ONCE)) {
      const some = given.map((message) => this.attachments.withNewIds(message));
      const fieldOf = (index: number) => `messages[${this.#count + index}]`;
      for (const [index, message] of some.entries()) {
        checkMessage(fieldOf(index), message);
        if (message.status === MessageStatus.STREAMING)
          throw invalid(`${fieldOf(index)}.status`, "cannot be streaming in an import");
      }
      const now = services.clock.now();
      const draft = new Draft(
        { records: services, address, now, stamp: head.createUs, changedMs: 0 },
        head,
        this.batch,
      );
      await new MessageInserter(draft).insertAll(some, fieldOf, () => ({ keepSeq: true }));
      await attachMessages(draft, this.caller, this.reservation);
      this.#count += some.length;
      await this.#commitIfLarge();
    }
  }

  async addDocuments(documents: readonly Document[]): Promise<void> {
    for (const document of documents) {
      checkContent(`documents[${this.#documentCount++}]`, document);
      stageDocuments(this.services.store, this.head, this.batch, [document]);
      await this.#commitIfLarge();
    }
  }

  async #commitIfLarge(): Promise<void> {
    if (this.batch.bytes <= STAGED_BYTES) return;
    await this.reservation.hold(this.address.tenant, this.head, this.services.clock.now(), this.batch);
    this.batch = new WriteBatch();
  }
}

/** Attachments are stored for their owner, long before the conversation is created. */
async function ownerOf(
  services: Services,
  caller: Caller,
  address: Address,
  settings: Conversation,
): Promise<string> {
  const view = new View(services, address, create(HeadSchema));
  return userFor(caller, "conversation.user_id", settings.userId) || impliedOwner(services, view, settings);
}

/** Restores the head, times and totals that the conversation had when it was exported. */
async function restore(
  draft: Draft,
  conversation: Conversation,
  { headId }: ImportConversationRequest,
): Promise<void> {
  const { head, tree } = draft;
  const { createTime, updateTime, lastMessageTime, usage, branchedFrom } = conversation;
  const leafId = headId ?? (conversation.headId || undefined);
  if (leafId !== undefined) head.leaf = await tree.mainNode("head_id", leafId);
  if (createTime) head.createUs = microsOf(createTime);
  if (updateTime) head.updateUs = microsOf(updateTime);
  const lastMessage = lastMessageTime ?? updateTime;
  head.messageUs = lastMessage ? microsOf(lastMessage) : head.createUs;
  head.expireMs = head.ttlMs && Math.floor(head.updateUs / 1000) + head.ttlMs;
  if (usage) {
    const { prices } = draft.records;
    head.usage = sumsOf("conversation.usage", usage).map((sums) =>
      sumsWithEstimate(prices, sums, head.updateUs / 1000),
    );
  }
  if (branchedFrom) draft.saveSettings({ ...(await draft.settings()), branchedFrom });
}

export const importConversation: Handler<"importConversation"> = async (services, frames, call) => {
  const { caller } = call;
  const iterator = frames[Symbol.asyncIterator]();
  const opening: ImportConversationRequest =
    (await iterator.next()).value ?? create(ImportConversationRequestSchema);
  const conversation = checkOpening(caller, opening);
  const { requestId } = opening;
  const address = addressOf(
    caller,
    conversation.id || generateConversationId(caller, requestId, "import"),
    "conversation.id",
  );

  /** Reads the stream to its end. How it is cut into frames does not change its identity. */
  async function consume(staging?: Staging): Promise<RequestIdentity<typeof schema>> {
    const digest = createHash("sha256").update(
      encode(ImportConversationRequestSchema, {
        ...opening,
        messages: [],
        documents: [],
        attachmentChunk: undefined,
      }),
    );
    // Apart from the messages, so that the order in which the two kinds arrive does not matter.
    let documentsDigest: Hash | undefined;
    const nextFrame = async (): Promise<ImportConversationRequest | undefined> =>
      (await iterator.next()).value;
    for (let frame: typeof opening | undefined = opening; frame; frame = await nextFrame()) {
      if (frame.attachmentChunk) await staging?.attachments.store(frame, nextFrame);
      checkCount("messages", frame.messages.length, limits.messagesPerRequest);
      if (requestId) for (const message of frame.messages) digest.update(encode(MessageSchema, message));
      await staging?.add(frame.messages);
      checkCount("documents", frame.documents.length, limits.messagesPerRequest);
      for (const document of requestId ? frame.documents : [])
        documentsDigest = (documentsDigest ?? createHash("sha256")).update(encode(DocumentSchema, document));
      await staging?.addDocuments(frame.documents);
    }
    if (documentsDigest) digest.update(documentsDigest.digest());
    return {
      requestId,
      digest: digestOf(ConversationService.method.importConversation, digest.digest("base64url")),
      response: schema,
    };
  }

  const existing = await currentHead(services, address);
  if (existing) {
    requireHead(caller, address, existing);
    const identity = requestId && (await consume());
    return read(services, call, address.id, async (view) => {
      const earlier = identity && (await earlierOutcome(view, identity));
      if (!earlier) throw alreadyExists("conversation.id", address);
      return { ...earlier, repeated: true };
    });
  }

  for (const feature of services.features) await feature.beforeImport?.(address.tenant, conversation);
  const userId = await ownerOf(services, caller, address, conversation);
  const staging = new Staging(services, address, caller, { model: conversation.model, userId });

  // A conversation that was stored without a ttl comes back without one, whatever this server's default.
  const settings = conversation.updateTime
    ? { ...conversation, ttl: conversation.ttl ?? durationOfMs(0) }
    : conversation;
  return staging.reservation.during(async () => {
    const identity = await consume(staging);
    return services.queue.submit(address, async (tx) => {
      const repeated = tx.head !== undefined;
      const response = await decideWrite(services, tx, {
        caller,
        identity,
        kind: EventKind.CREATED,
        creates: { field: "conversation", settings, idField: "conversation.id", prepared: staging },
        async apply(draft) {
          draft.batch.merge(staging.batch);
          await restore(draft, conversation, opening);
          for (const feature of services.features) await feature.onImport?.(draft, opening);
          return async () => create(schema, { conversation: await draft.conversation() });
        },
      });
      return { ...response, repeated };
    });
  });
};
