import { Code } from "@connectrpc/connect";
import {
  ErrorReason,
  type Event,
  EventKind,
  type Message,
  MessageStatus,
  type SubscribeResponse,
} from "../common/api.js";
import { withDeltas } from "../common/deltas.js";
import type { Calls } from "./calls.js";
import { hasReason, invalid, TurnstoreError } from "./errors.js";
import { pageBefore, readChain } from "./history.js";
import { checkKeys } from "./options.js";
import { endsConversation, type SubscribeOptions } from "./subscribe.js";

export interface FollowOptions extends SubscribeOptions {
  /** Hold only the newest so many messages. `loadOlder` raises it. Default: all. */
  limit?: number;
  /** Show a missing conversation as empty and wait for it, after a deletion too. */
  wait?: boolean;
  /** Give large inline media as an attachment's id and size, without its bytes. */
  mediaByReference?: boolean;
}

/** The active chain at one moment. It never changes; a message that did not change is the same object. */
export interface ChainSnapshot {
  /** Oldest first. A live reply is there as far as it has come. */
  readonly messages: readonly Message[];
  /** How many messages of the chain come before these. */
  readonly older: number;
  /** Empty while the conversation does not exist. */
  readonly uid: string;
  readonly version: bigint;
  /** The frame that produced this snapshot. Unset if it came from a read. */
  readonly frame?: SubscribeResponse["frame"];
}

const missing: ChainSnapshot = { messages: [], older: 0, uid: "", version: 0n };

/** A conversation's active chain, kept current for as long as a `for await` reads it. */
export class ChainView implements AsyncIterable<ChainSnapshot> {
  readonly #calls: Calls;
  /** The fields of every read and subscription. */
  readonly #source: { conversationId: string; mediaByReference?: boolean };
  #options: FollowOptions;
  #limit: number;
  #current = missing;
  /** How many events have changed a stored message. */
  #revisions = 0;

  constructor(calls: Calls, conversationId: string, options: FollowOptions = {}) {
    checkKeys(options, [
      "limit",
      "wait",
      "mediaByReference",
      "signal",
      "headers",
      "retryMs",
      "silenceMs",
      "onDisconnect",
    ]);
    this.#calls = calls;
    this.#source = { conversationId, mediaByReference: options.mediaByReference };
    this.#options = options;
    this.#limit = options.limit ?? Number.POSITIVE_INFINITY;
    if (!(this.#limit >= 1)) throw invalid("limit", "expected 1 or more");
  }

  get current(): ChainSnapshot {
    return this.#current;
  }

  /** Adds up to `count` older messages. Later snapshots have them too. */
  async loadOlder(count = 100): Promise<ChainSnapshot> {
    if (!(count >= 1)) throw invalid("count", "expected 1 or more");
    const { signal, headers } = this.#options;
    for (;;) {
      const { messages, older, uid } = this.#current;
      const first = messages[0];
      if (!first || older === 0) return this.#current;
      const request = { ...this.#source, pageToken: pageBefore(first) };
      const revisions = this.#revisions;
      const page = await readChain(this.#calls, request, count, { signal, headers });
      const now = this.#current;
      if (page.uid !== uid) return now;
      // The page may be from before a change whose event has gone by.
      if (now.messages[0]?.id !== first.id || revisions !== this.#revisions) continue;
      this.#limit += page.messages.length;
      const all = [...page.messages, ...now.messages];
      this.#current = { ...now, messages: all, older: now.older - page.messages.length, frame: undefined };
      return this.#current;
    }
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<ChainSnapshot, void> {
    const { wait, signal } = this.#options;
    for (let again = true; again && !signal?.aborted; ) {
      try {
        again = yield* this.#followUntilDeleted();
      } catch (error) {
        if (signal?.aborted || (error instanceof TurnstoreError && error.code === Code.Canceled)) return;
        const deletedMeanwhile =
          this.#current.uid !== "" && hasReason(error, ErrorReason.CONVERSATION_NOT_FOUND);
        if (!deletedMeanwhile && !hasReason(error, ErrorReason.CURSOR_EXPIRED)) throw error;
        if (deletedMeanwhile && !wait) {
          this.#current = missing;
          yield missing;
          return;
        }
      }
    }
  }

  /** Follows the conversation until it is deleted or replaced. Returns whether to start over. */
  async *#followUntilDeleted(): AsyncGenerator<ChainSnapshot, boolean> {
    const { wait = false } = this.#options;
    const cursor = await this.#read();
    this.#options = { ...this.#options, retryMs: this.#options.retryMs ?? Number.POSITIVE_INFINITY };
    yield this.#current;
    const request = { ...this.#source, cursor, fromBeginning: cursor === "", wait };
    for await (const { frame } of this.#calls.subscribe(request, this.#options)) {
      if (frame.case === "heartbeat") continue;
      if (frame.case === "event" && endsConversation(frame.value.kind)) {
        this.#current = { ...missing, frame };
        yield this.#current;
        return wait;
      }
      if (frame.case === "event" && frame.value.messageId) this.#revisions++;
      const uid = frame.case === "event" ? frame.value.uid : this.#current.uid;
      const folded = fold(this.#current, frame, this.#limit);
      if (folded) this.#current = folded;
      else await this.#read();
      if (this.#current.uid !== uid) return true;
      this.#current = { ...this.#current, frame };
      yield this.#current;
    }
    return false;
  }

  /** Reads the chain and returns its cursor, or "" while waiting for the conversation to be created. */
  async #read(): Promise<string> {
    try {
      const read = await readChain(this.#calls, this.#source, this.#limit, this.#options);
      const { messages, chainLength, uid, version } = read;
      this.#current = { messages, older: chainLength - messages.length, uid, version };
      return read.cursor;
    } catch (error) {
      if (!this.#options.wait || !hasReason(error, ErrorReason.CONVERSATION_NOT_FOUND)) throw error;
      this.#current = missing;
      return "";
    }
  }
}

/** Applies a frame to the chain. Undefined if that needs messages that are not loaded. */
function fold(
  chain: ChainSnapshot,
  frame: SubscribeResponse["frame"],
  limit: number,
): ChainSnapshot | undefined {
  switch (frame.case) {
    case "event":
      // A read in between may have got ahead of the stream.
      return frame.value.version <= chain.version ? chain : foldEvent(chain, frame.value, limit);
    case "reply":
      return withReply(chain, frame.value.id, (held) => newer(held, frame.value));
    case "deltas":
      return withReply(chain, frame.value.messageId, (held) => withDeltas(held, frame.value));
    default:
      return chain;
  }
}

function foldEvent(chain: ChainSnapshot, event: Event, limit: number): ChainSnapshot | undefined {
  const held = event.kind === EventKind.ERASED ? [] : chain.messages;
  const brought = new Map(event.messages.map((message) => [message.id, message]));
  const added: Message[] = [];
  let id = event.headId;
  for (let message = brought.get(id); message; message = brought.get(id)) {
    added.push(message);
    id = message.parentId;
  }
  const kept = id === "" ? 0 : held.findLastIndex((message) => message.id === id) + 1;
  if (id !== "" && kept === 0 && held[0]?.parentId !== id) return undefined;
  const messages = held
    .slice(0, kept)
    .map((message) => brought.get(message.id) ?? message)
    .concat(added.reverse());
  const older = id === "" ? 0 : chain.older;
  if (older > 0 && messages.length < limit) return undefined;
  const excess = Math.max(0, messages.length - limit);
  return { messages: messages.slice(excess), older: older + excess, uid: event.uid, version: event.version };
}

/** On the main chain only the head can be streaming. */
function withReply(
  chain: ChainSnapshot,
  id: string,
  change: (held: Message) => Message | undefined,
): ChainSnapshot | undefined {
  const held = chain.messages.at(-1);
  if (held?.id !== id || held.status !== MessageStatus.STREAMING) return chain;
  const changed = change(held);
  return changed && { ...chain, messages: chain.messages.with(-1, changed) };
}

function newer(held: Message, sent: Message): Message {
  return sent.status === MessageStatus.STREAMING && sent.nextDeltaIndex < held.nextDeltaIndex ? held : sent;
}
