import { create } from "@bufbuild/protobuf";
import { ConversationStatus, ErrorReason, type Message, MessageStatus } from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { checkBytes } from "../../domain/checks.js";
import { copyMessage } from "../../domain/copies.js";
import { fieldError, invalid, quote } from "../../domain/errors.js";
import { serverMessageId, slotNamedBy } from "../../domain/messages.js";
import { nodeUnder } from "../../domain/nodes.js";
import { type Node, SlotSchema } from "../../domain/records.js";
import { timestampOfMs } from "../../domain/time.js";
import { treeKeys } from "../../storage/layout.js";
import type { Draft } from "../conversations/draft.js";
import { encodeRecord } from "../records/codec.js";
import { randomText } from "../records/random.js";
import { placeKey } from "../tree/children.js";
import { MessageRecord } from "../tree/message-record.js";
import { entersLog, ToolLog } from "../tree/tool-log.js";

const NOTHING = new Uint8Array();

const pointerTo = (slot: number): Uint8Array => encodeRecord(SlotSchema, create(SlotSchema, { slot }));

export interface InsertOptions {
  /** The message's own seq is kept, if it has one. */
  readonly keepSeq?: boolean;
  /** Its usage has been counted before. */
  readonly counted?: boolean;
  /** The path of the result in a part, where that is not the usual one. */
  readonly resultField?: string;
}

export function checkTakesMessages({ head, event }: Draft): void {
  if (head.status === ConversationStatus.ACTIVE || event.created) return;
  const problem = `the conversation is ${ConversationStatus[head.status]?.toLowerCase()}; make it active to add messages`;
  throw fieldError(ErrorReason.CONVERSATION_CLOSED, "conversation_id", problem);
}

export function messageExists(field: string, id: string, advice = "choose another id"): Error {
  return fieldError(
    ErrorReason.MESSAGE_EXISTS,
    `${field}.id`,
    `${quote(id)} is in use in this conversation; ${advice}`,
  );
}

/** Puts the checked messages of one request into the tree. */
export class MessageInserter {
  readonly #inserted = new Map<string, Node>();
  /** The tool log of each chain that this request is extending, by its leaf's slot. */
  readonly #logs = new Map<number, ToolLog>();
  /** Each agent's last sidechain message in this request. */
  readonly #agentLeaves = new Map<string, Node>();

  constructor(private readonly draft: Draft) {}

  /** Inserts messages after checking, in one read, that their ids are free. */
  async insertAll(
    messages: readonly Message[],
    fieldOf: (index: number) => string,
    optionsOf?: (message: Message) => InsertOptions,
  ): Promise<MessageRecord[]> {
    const ids = messages.map(({ id }) => id).filter(Boolean);
    const taken =
      ids.length > 0 ? (await this.draft.tree.findMany(ids, true)).find(Boolean)?.node.id : undefined;
    const records: MessageRecord[] = [];
    for (const [index, message] of messages.entries()) {
      if (message.id === taken || this.#inserted.has(message.id))
        throw messageExists(fieldOf(index), message.id);
      if (index > 0) await this.draft.reader.pause();
      records.push(await this.insert(fieldOf(index), message, optionsOf?.(message)));
    }
    return records;
  }

  /** For a message that names its place, or is on a sidechain. */
  async #parentOf(field: string, { parentId, newRoot, agentId }: Message): Promise<Node | undefined> {
    const { head, tree } = this.draft;
    if (newRoot) return undefined;
    if (parentId === head.leaf?.id) return head.leaf;
    if (parentId)
      return this.#inserted.get(parentId) ?? (await tree.require(`${field}.parent_id`, parentId)).node;
    const tip = this.#agentLeaves.get(agentId);
    const slot = tip || !agentId ? undefined : await this.draft.agentLeaf(agentId);
    return tip ?? (slot ? (await tree.at(slot)).node : head.leaf);
  }

  #nextSeq(field: string, given: bigint): number {
    const { lastSeq } = this.draft.head;
    if (given === 0n) return lastSeq + 1;
    if (given > lastSeq && given < 2 ** 48) return Number(given);
    throw invalid(
      `${field}.seq`,
      `must be above ${lastSeq}, the one before it, and below 2^48; leave it out`,
    );
  }

  async insert(field: string, given: Message, options: InsertOptions = {}): Promise<MessageRecord> {
    const draft = this.draft;
    const { head } = draft;
    const namesPlace = given.parentId || given.newRoot || given.sidechain;
    const parent = namesPlace ? await this.#parentOf(field, given) : head.leaf;
    if (parent && !given.sidechain) checkMainParent(field, parent);

    const slot = ++head.lastSlot;
    head.lastSeq = this.#nextSeq(field, options.keepSeq ? given.seq : 0n);
    const message = copyMessage(given);
    message.id ||= serverMessageId(randomText(5, "hex"), slot);
    message.seq = BigInt(head.lastSeq);
    message.parentId = parent?.id ?? "";
    message.status ||= MessageStatus.COMPLETE;
    message.createTime ??= timestampOfMs(draft.now);
    message.newRoot = false;
    message.nextDeltaIndex = 0;
    const node = nodeUnder(parent, slot, message.id, message);
    let log = this.#logs.get(node.parent);
    if (entersLog(node, message)) {
      log ??= new ToolLog(draft.tree, node.toolsBefore);
      message.parts = await log.enter(
        node,
        message,
        (part) => options.resultField ?? `${field}.parts[${part}].tool_result`,
      );
    }
    if (log) this.#logs.set(slot, log).delete(node.parent);

    if (message.usage && !node.streaming && !options.counted)
      message.usage = draft.addUsage(message.model, message.usage, { time: message.createTime });
    const record = MessageRecord.of(node, message);
    checkBytes(field, record.size, limits.messageBytes);
    this.#write(field, record);
    return record;
  }

  #write(field: string, record: MessageRecord): void {
    const { node, message } = record;
    const draft = this.draft;
    const { head } = draft;
    const { id, slot } = node;
    draft.putMessage(treeKeys.message(head.tree, slot), { field, record });
    if (slotNamedBy(id) !== slot) draft.put(treeKeys.messageId(head.tree, id), pointerTo(slot));
    const place = placeKey(head.tree, node);
    if (place) draft.put(place, NOTHING);
    this.#inserted.set(id, node);
    head.messageUs = draft.attempt.stamp;
    if (!message.sidechain) head.leaf = node;
    else {
      this.#agentLeaves.set(message.agentId, node);
      if (message.agentId) draft.put(treeKeys.agentLeaf(head.tree, message.agentId), pointerTo(slot));
    }
  }
}

function checkMainParent(field: string, parent: Node): void {
  if (parent.sideDepth > 0) {
    throw invalid(
      `${field}.parent_id`,
      `${quote(parent.id)} is on a sidechain; set sidechain on this message too`,
    );
  }
  if (parent.streaming) {
    const problem = `message ${quote(parent.id)} is still streaming; finish it first, or append a sidechain`;
    throw fieldError(ErrorReason.MESSAGE_STREAMING, field, problem);
  }
}
