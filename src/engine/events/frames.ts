import { create } from "@bufbuild/protobuf";
import { LRUCache } from "lru-cache";
import { DeltaSchema, EventSchema, ReplyDeltasSchema, SubscribeResponseSchema } from "../../common/api.js";
import { type LiveReply, type LogEntry, LogEntrySchema } from "../../domain/records.js";
import { encode, withEncoded } from "../../wire/index.js";
import { type MediaForm, recordIn, sizeIn } from "../attachments/inline.js";
import { Encoded } from "../records/encoded.js";
import { PageBudget, tokenOf } from "../records/paging.js";
import { ignoringDamage } from "../records/salvage.js";
import { deltasFrom } from "../tree/live-deltas.js";
import type { MessageRecord } from "../tree/message-record.js";
import { readSize } from "../tree/read-size.js";
import { Tree } from "../tree/tree.js";
import type { View } from "../tree/view.js";

const CACHE_BYTES = 8 * 1024 * 1024;
const { field } = SubscribeResponseSchema;

/** One frame of a subscription, and where the next of the same event or reply begins, if there is one. */
export interface Frame {
  readonly encoded: Encoded<typeof SubscribeResponseSchema>;
  readonly next?: number;
  /** On an event: its version's nonce, and that of the version before. */
  readonly nonce?: number;
  readonly previousNonce?: number;
  /** On deltas: the index of the first. */
  readonly index?: number;
}

const frameOf = (name: "event" | "reply" | "deltas", bytes: Uint8Array): Frame["encoded"] =>
  Encoded.ofField(SubscribeResponseSchema, field[name], [bytes]);

/** Puts the next events and their messages in the cache, so that catching up takes few reads. */
export async function readAhead(view: View, from: number): Promise<number> {
  const most = readSize(view.head);
  const to = Math.min(view.head.version, from + Math.ceil(most / 4) - 1);
  // Damage further on must not hold back the events before it.
  await ignoringDamage(async () => {
    const entries = await view.logEntries(from, to);
    const first = (entries[0]?.after ?? 0) + 1;
    const count = entries.reduce((sum, { added }) => sum + added, 0);
    const tree = new Tree(view);
    await tree.stored(await tree.slotsAt({ from: first, to: first + Math.min(count, most) - 1 }));
  });
  return to;
}

async function* messagesOf(
  tree: Tree,
  { ended, after, added }: LogEntry,
  skipped: number,
): AsyncGenerator<MessageRecord> {
  for (const slot of ended.slice(skipped)) yield await tree.at(slot);
  const from = after + 1 + Math.max(0, skipped - ended.length);
  for await (const records of tree.readStored({ from, to: after + added })) yield* records;
}

async function idAt(tree: Tree, position: number): Promise<string> {
  const [slot = 0] = await tree.slotsAt({ from: position, to: position });
  return (await tree.at(slot)).node.id;
}

async function eventFrame(view: View, version: number, skipped: number, form: MediaForm): Promise<Frame> {
  const { uid, tree } = view.head;
  const [entry = create(LogEntrySchema)] = await view.logEntries(version, version);
  const { nonce, previousNonce } = entry;
  const name = { uid, version: BigInt(version) };
  const event = entry.event ?? create(EventSchema);
  const last = encode(EventSchema, {
    ...event,
    ...name,
    headId: entry.addedHead ? await idAt(new Tree(view), entry.after + entry.added) : event.headId,
    cursor: tokenOf({ tree, version, nonce }, version),
  });
  const budget = new PageBudget();
  const messages: Uint8Array[] = [];
  let whole = true;
  for await (const record of messagesOf(new Tree(view), entry, skipped)) {
    whole = budget.take(sizeIn(form, record));
    if (!whole) break;
    messages.push((await recordIn(form, view, record)).bytes);
  }
  // The other fields are mostly tiny. When they are not, they get a frame of their own.
  whole &&= last.length < 2048 || budget.take(last.length);
  const rest = whole ? last : encode(EventSchema, create(EventSchema, { ...name, more: true }));
  const encoded = frameOf("event", withEncoded(rest, EventSchema.field.messages, messages));
  return { encoded, nonce, previousNonce, next: whole ? undefined : skipped + messages.length };
}

/** Deltas from a chunk on. `next` counts those sent, where they do not all fit. */
async function deltasFrame(view: View, reply: LiveReply, fromChunk: number, skipped: number): Promise<Frame> {
  const all = await deltasFrom(view, reply, fromChunk);
  const budget = new PageBudget();
  const unsent = all.slice(skipped);
  const fitting = unsent.findIndex((delta) => !budget.takeMessage(DeltaSchema, delta));
  const deltas = fitting < 0 ? unsent : unsent.slice(0, fitting);
  const message = create(ReplyDeltasSchema, {
    messageId: reply.id,
    index: reply.nextIndex - unsent.length,
    deltas,
  });
  const encoded = frameOf("deltas", encode(ReplyDeltasSchema, message));
  return { encoded, index: message.index, next: fitting < 0 ? undefined : skipped + fitting };
}

/** Deltas take no version, so the chunk count alone could repeat after the store has lost some. */
const stateOf = ({ slot, chunks, nextIndex, lastDeltaMs }: LiveReply): string =>
  `${slot}/${chunks}/${nextIndex}/${lastDeltaMs}`;

/** Builds the frames of subscriptions from the stored log, each once however many read it. */
export class Frames {
  readonly #built = new LRUCache<string, Frame>({
    maxSize: CACHE_BYTES,
    sizeCalculation: ({ encoded }) => encoded.bytes.length + 2048,
  });
  readonly #building = new Map<string, Promise<Frame>>();

  event(view: View, version: number, skipped: number, form: MediaForm): Promise<Frame> {
    // An event that opened a live reply shows the finished message once the reply has ended.
    const live = view.head.replies.map(({ slot }) => slot);
    return this.#shared(view, `e${version}/${skipped}/${live}/${form}`, () =>
      eventFrame(view, version, skipped, form),
    );
  }

  reply(view: View, reply: LiveReply, form: MediaForm): Promise<Frame> {
    return this.#shared(view, `r${stateOf(reply)}/${form}`, async () => {
      const { bytes } = await recordIn(form, view, await new Tree(view).live(reply));
      return { encoded: frameOf("reply", bytes) };
    });
  }

  deltas(view: View, reply: LiveReply, fromChunk: number, skipped: number): Promise<Frame> {
    const key = `d${stateOf(reply)}/${fromChunk}/${skipped}`;
    return this.#shared(view, key, () => deltasFrame(view, reply, fromChunk, skipped));
  }

  async #shared(view: View, name: string, build: () => Promise<Frame>): Promise<Frame> {
    const key = (await view.cachePrefix()) + name;
    const known = this.#built.get(key) ?? this.#building.get(key);
    if (known) return known;
    const building = build()
      .then((frame) => {
        this.#built.set(key, frame);
        return frame;
      })
      .finally(() => this.#building.delete(key));
    this.#building.set(key, building);
    return building;
  }
}
