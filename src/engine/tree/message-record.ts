import { type Message, MessageSchema } from "../../common/api.js";
import { hasAttachments } from "../../domain/attachments.js";
import { type Node, NodeSchema } from "../../domain/records.js";
import { decodeRecord, encodeRecord } from "../records/codec.js";

const LENGTH_BYTES = 3;

/** A stored message: the length of its node, the node, then the message in wire form. Each decodes on use. */
export class MessageRecord {
  readonly #messageAt: number;
  #node: Node | undefined;
  #message: Message | undefined;

  constructor(readonly payload: Uint8Array) {
    this.#messageAt =
      LENGTH_BYTES + (((payload[0] ?? 0) << 16) | ((payload[1] ?? 0) << 8) | (payload[2] ?? 0));
  }

  static of(given: Node, message: Message): MessageRecord {
    const refers = hasAttachments(message);
    const node = refers === given.hasAttachments ? given : { ...given, hasAttachments: refers };
    const nodeBytes = encodeRecord(NodeSchema, node);
    const messageBytes = encodeRecord(MessageSchema, message);
    const payload = Buffer.allocUnsafe(LENGTH_BYTES + nodeBytes.length + messageBytes.length);
    payload.writeUIntBE(nodeBytes.length, 0, LENGTH_BYTES);
    payload.set(nodeBytes, LENGTH_BYTES);
    payload.set(messageBytes, LENGTH_BYTES + nodeBytes.length);
    const record = new MessageRecord(payload);
    record.#node = node;
    record.#message = message;
    return record;
  }

  get node(): Node {
    this.#node ??= decodeRecord(NodeSchema, this.payload.subarray(LENGTH_BYTES, this.#messageAt));
    return this.#node;
  }

  /** Shared: do not change it. */
  get message(): Message {
    this.#message ??= decodeRecord(MessageSchema, this.bytes);
    return this.#message;
  }

  get bytes(): Uint8Array {
    return this.payload.subarray(this.#messageAt);
  }

  get size(): number {
    return this.payload.length - this.#messageAt;
  }
}

export const sizeOf = (records: readonly MessageRecord[]): number =>
  records.reduce((sum, { size }) => sum + size, 0);
