import { create } from "@bufbuild/protobuf";
import {
  ErrorReason,
  type Event,
  type SubscribeRequest,
  type SubscribeResponse,
  SubscribeResponseSchema,
} from "../../common/api.js";
import { checkpointOf } from "../../domain/checkpoint.js";
import { bothGiven, hasReason } from "../../domain/errors.js";
import { type Head, type LiveReply, TombstoneSchema } from "../../domain/records.js";
import { type Address, parseEntry, tombstoneKey, uidOfTree } from "../../storage/layout.js";
import { formOf, type MediaForm } from "../attachments/inline.js";
import { type Call, type Caller, canAccess, type RpcResponse } from "../call.js";
import { addressOf, notFound, requireHead } from "../conversations/address.js";
import { cursorExpired, parseCursor, tokenOf } from "../records/paging.js";
import { ignoringDamage } from "../records/salvage.js";
import type { WriteBatch } from "../records/write-batch.js";
import type { Services } from "../services.js";
import { countOverlays } from "../tree/overlays.js";
import { View } from "../tree/view.js";
import type { Feed, Feeds } from "./feeds.js";
import { type Frame, type Frames, readAhead } from "./frames.js";
import type { Waiter } from "./waiter.js";

interface SubscribeParts {
  readonly services: Services;
  readonly feeds: Feeds;
  readonly frames: Frames;
  readonly heartbeatIntervalMs: number;
}

type Sent = RpcResponse<typeof SubscribeResponseSchema>;

const eventFrame = (value: Event): SubscribeResponse =>
  create(SubscribeResponseSchema, { frame: { case: "event", value } });

/** A deleted conversation's last event, from its tombstone. The uid may come from a cursor, so its owner is checked. */
async function deletionOf(
  services: Services,
  caller: Caller,
  address: Address,
  uid: string,
): Promise<{ tree: string; last: Event } | undefined> {
  const tombstone = (await ignoringDamage(() => services.store.load(TombstoneSchema, tombstoneKey(uid))))
    ?.value;
  const { tenant, id, userId = "" } = parseEntry(tombstone?.entries.at(-1) ?? "");
  const mine = tenant === address.tenant && id === address.id && canAccess(caller, { userId });
  return mine && tombstone?.lastEvent ? { tree: tombstone.tree, last: tombstone.lastEvent } : undefined;
}

/** One subscriber's place in a conversation's log, and the frames that bring it up to a head. */
class Subscription {
  /** The head that it last caught up with; none while it waits for the conversation to exist. */
  head: Head | undefined;
  version = 0;
  /** The nonce of `version`. Unset if it starts from the beginning and has had no event yet. */
  nonce: number | undefined;
  /** Each live reply as far as it has been sent, by slot. */
  #replies = new Map<number, LiveReply>();

  constructor(
    readonly parts: SubscribeParts,
    readonly address: Address,
    readonly skipDeltas: boolean,
    readonly form: MediaForm,
  ) {}

  bookmark(name: "caughtUp" | "heartbeat"): SubscribeResponse {
    const { head, version, nonce = 0 } = this;
    const cursor = head && tokenOf({ tree: head.tree, version, nonce }, version);
    const value = head ? { cursor, version: BigInt(version) } : {};
    return create(SubscribeResponseSchema, { frame: { case: name, value } });
  }

  /** With `deleted`, the head is a stand-in that only says how far the log goes. */
  async *catchUp(head: Head, written?: WriteBatch, deleted = false): AsyncGenerator<Sent> {
    const { services, frames } = this.parts;
    if (this.head && this.head.tree !== head.tree) {
      // Only a subscriber that has missed nothing can go on across an erase.
      if (this.version !== head.firstVersion - 1) throw cursorExpired("cursor");
      this.#replies.clear();
    }
    if (!this.head) this.version = head.firstVersion - 1;
    this.head = head;
    const view = new View(services, this.address, head, { uncommitted: written });
    for (let readTo = 0; this.version < head.version; this.version++) {
      const version = this.version + 1;
      if (version > readTo && head.version - version > 2) readTo = await readAhead(view, version);
      for (let skipped: number | undefined = 0; skipped !== undefined; ) {
        const frame: Frame = await frames.event(view, version, skipped, this.form);
        if (frame.previousNonce !== (this.nonce ?? frame.previousNonce)) throw cursorExpired("cursor");
        yield frame.encoded;
        skipped = frame.next;
        if (skipped === undefined) this.nonce = frame.nonce;
      }
    }
    if (deleted) return;
    // The store has lost versions that the subscriber has seen.
    if (this.version > head.version || this.nonce !== checkpointOf(head).nonce) throw cursorExpired("cursor");
    if (this.skipDeltas) return;
    for (const slot of this.#replies.keys())
      if (!head.replies.some((reply) => reply.slot === slot)) this.#replies.delete(slot);
    for (const reply of head.replies) {
      const sent = this.#replies.get(reply.slot);
      // If this fails half-way, the reply comes again as a whole.
      this.#replies.delete(reply.slot);
      const unsent = sent && sent.chunks >= reply.firstChunk && sent.chunks < reply.chunks;
      let frame = unsent ? await frames.deltas(view, reply, sent.chunks, 0) : undefined;
      // Send the whole reply if it is new, or its next deltas were merged into a snapshot or lost by the store.
      if (!sent || (frame?.index ?? reply.nextIndex) !== sent.nextIndex)
        frame = await frames.reply(view, reply, this.form);
      while (frame) {
        yield frame.encoded;
        frame =
          frame.next === undefined
            ? undefined
            : await frames.deltas(view, reply, sent?.chunks ?? 0, frame.next);
      }
      this.#replies.set(reply.slot, reply);
    }
  }

  /** After a deletion: the unsent events, if they have not been swept yet, and then the deletion's own. */
  async *finish(caller: Caller, head: Head): AsyncGenerator<Sent> {
    const ended = await deletionOf(this.parts.services, caller, this.address, head.uid);
    if (!ended) throw cursorExpired("cursor");
    const version = ended.tree === head.tree ? Number(ended.last.version) - 1 : head.version;
    try {
      // The unsent events may have changed messages.
      const overlays = await countOverlays(this.parts.services.store, head.tree);
      yield* this.catchUp(
        { ...head, version, revisedVersion: version, overlays, nonces: [], replies: [] },
        undefined,
        true,
      );
    } catch (error) {
      if (!hasReason(error, ErrorReason.DATA_LOSS)) throw error;
    }
    yield eventFrame(ended.last);
  }
}

async function* follow(
  subscription: Subscription,
  feed: Feed,
  waiter: Waiter,
  request: SubscribeRequest,
  caller: Caller,
): AsyncGenerator<Sent> {
  let caughtUp = false;
  for (;;) {
    if (feed.damage) throw feed.damage;
    const head = feed.loaded?.value;
    if (subscription.head && subscription.head.uid !== head?.uid)
      return yield* subscription.finish(caller, subscription.head);
    try {
      if (head) yield* subscription.catchUp(requireHead(caller, feed.address, head), feed.written);
    } catch (error) {
      if (!hasReason(error, ErrorReason.DATA_LOSS)) throw error;
      await feed.refresh();
      if (feed.loaded?.value === head) throw error;
      continue;
    }
    if (!caughtUp) {
      yield subscription.bookmark("caughtUp");
      if (request.stopWhenCaughtUp) return;
      caughtUp = true;
    } else if (waiter.silentFor(subscription.parts.heartbeatIntervalMs))
      yield subscription.bookmark("heartbeat");
    await waiter.woken();
  }
}

export async function* subscribe(
  parts: SubscribeParts,
  request: SubscribeRequest,
  { caller, signal }: Call,
): AsyncGenerator<Sent> {
  const address = addressOf(caller, request.conversationId);
  if (request.cursor && request.fromBeginning) throw bothGiven("from_beginning", "cursor");
  const cursor = request.cursor ? parseCursor(request.cursor) : undefined;
  const { feed, waiter } = parts.feeds.join(address, signal);
  waiter.skipsDeltas = request.skipDeltas;
  try {
    await feed.refresh();
    const head = feed.loaded && requireHead(caller, address, feed.loaded.value);
    const subscription = new Subscription(parts, address, request.skipDeltas, formOf(request));
    if (cursor) {
      const { version } = cursor;
      const uid = uidOfTree(cursor.tree);
      const ended = uid === head?.uid ? undefined : await deletionOf(parts.services, caller, address, uid);
      if (ended) return yield eventFrame(ended.last);
      if (cursor.tree !== head?.tree || version > head.version || version < head.firstVersion - 1)
        throw cursorExpired("cursor");
    } else if (!head && !request.wait) throw notFound(address);
    const start = cursor ?? (head && !request.fromBeginning ? checkpointOf(head) : undefined);
    subscription.head = head;
    subscription.version = start?.version ?? (head ? head.firstVersion - 1 : 0);
    subscription.nonce = start?.nonce;
    // A cursor comes before any reply, so that a reader whose connection drops between them misses nothing.
    const fromNow = !cursor && !request.fromBeginning && !request.stopWhenCaughtUp;
    if (fromNow && !request.skipDeltas && head?.replies.length) yield subscription.bookmark("heartbeat");

    for await (const frame of follow(subscription, feed, waiter, request, caller)) {
      waiter.throwIfClosed();
      waiter.sent();
      yield frame;
    }
  } finally {
    waiter.close();
  }
}
