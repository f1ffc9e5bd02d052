// Works out, from the store, the next step that brings one conversation's part of the index up to date.

import type { Message } from "../../common/api.js";
import { checkpointOf } from "../../domain/checkpoint.js";
import type { Head } from "../../domain/records.js";
import { stampOf } from "../events/consumer.js";
import { isInHistory } from "../records/checkpoints.js";
import { chunked } from "../records/chunked.js";
import { ancestorsOf, holderOf } from "../tree/lineage.js";
import { overlaidSlots } from "../tree/overlays.js";
import { maxBytesOf, readSize } from "../tree/read-size.js";
import { Tree } from "../tree/tree.js";
import type { View } from "../tree/view.js";
import {
  type IndexWriter,
  joinTags,
  labelDigests,
  type Progress,
  type SourceChanges,
  type Span,
  sourceName,
  type Text,
  UNFINISHED,
  type Update,
} from "./database/writer.js";
import { floorMs, searchedText } from "./text/content.js";
import { readTerms } from "./text/words.js";

/** The most messages, and the most versions, that one step reads. */
const STEP_SIZE = 256;
/** A step covers at most this many messages, since those that another branch has indexed need no reading. */
const SHARED_STEP_SIZE = 8192;

const stepSizeOf = (head: Head): number => Math.min(readSize(head), STEP_SIZE);

/** About the most that the next step can read. */
export function stepBytes(head: Head, resumed: Progress | undefined): number {
  const changes = resumed ? head.version - resumed.version : 0;
  const unread = Math.max(0, head.lastSlot - (resumed?.indexed ?? 0) + changes);
  return maxBytesOf(head, Math.min(unread, stepSizeOf(head)));
}

async function textOf(
  view: View,
  slot: number,
  text: string,
  createMs: number,
  message?: Message,
): Promise<Text> {
  return {
    tenant: view.address.tenant,
    userId: view.head.userId,
    terms: await readTerms(text, () => view.reader.pause()),
    labels: labelDigests(message?.labels ?? {}),
    role: message?.role ?? 0,
    slot,
    createMs,
  };
}

/** False if what the index has is from another owner or history: the store went back, or the id was used again. */
export async function canResume({ records, head }: View, progress: Progress): Promise<boolean> {
  return progress.userId === head.userId && (await isInHistory(records.store, head, progress)) === true;
}

/** It only reads, because a read of a conversation may run twice. */
export async function planUpdate(
  view: View,
  index: IndexWriter,
  resumed: Progress | undefined,
): Promise<Update> {
  const { head, address } = view;
  const { userId } = head;
  const tree = new Tree(view);
  const stepSize = stepSizeOf(head);
  const before = resumed ?? { ...checkpointOf(head), indexed: 0, settingsVersion: -1, tags: "" };

  const [ancestors, overlays] = [await ancestorsOf(view), await overlaidSlots(view)];
  const names = new Map<string, string>();
  const nameOf = (holder: string) =>
    names.get(holder) ?? (names.set(holder, sourceName(holder, userId)).get(holder) as string);
  const ownSource = nameOf(head.tree);
  const overlaySource = sourceName(head.tree, userId, true);
  const storedIn = (slot: number) => nameOf(holderOf(ancestors, slot) ?? head.tree);
  const bySource = new Map<string, SourceChanges>();
  const changesTo = (source: string): SourceChanges => {
    const inherited = source !== ownSource && source !== overlaySource;
    const changes = bySource.get(source) ?? { gained: [], read: [], texts: [], inherited };
    bySource.set(source, changes);
    return changes;
  };
  const sourceOf = (slot: number) => (overlays.has(slot) ? overlaySource : storedIn(slot));

  let { tags } = before;
  if (before.settingsVersion !== head.settingsVersion) {
    const settings = await view.settings();
    const changes = changesTo(ownSource);
    tags = joinTags(settings.tags);
    if (!resumed) changes.gained.push(0);
    changes.read.push(0);
    if (settings.title)
      changes.texts.push(await textOf(view, 0, settings.title, Math.floor(head.createUs / 1000)));
  }

  // Messages that are indexed already, and that have since been finished, updated or redacted.
  const version = Math.min(head.version, before.version + stepSize);
  const log = await view.logEntries(before.version + 1, version);
  const [lastIndexed = 0] =
    before.indexed > 0 ? await tree.slotsAt({ from: before.indexed, to: before.indexed }) : [];
  const changed = new Set(log.flatMap(({ ended }) => ended).filter((slot) => slot <= lastIndexed));

  // A message can be rewritten in place only until it has a branch. So what one branch indexed, others can trust.
  const slots = await tree.slotsAt({
    from: before.indexed + 1,
    to: Math.min(tree.size, before.indexed + (head.base ? SHARED_STEP_SIZE : stepSize)),
  });
  const trusted = new Map<string, Span[]>();
  const unread: number[] = [];
  let { indexed } = before;
  for (const slot of slots) {
    if (unread.length === stepSize) break;
    const source = sourceOf(slot);
    const changes = changesTo(source);
    if (changes.inherited && !trusted.has(source))
      trusted.set(source, await index.inheritedSpans(source, { low: slot, high: slots.at(-1) ?? slot }));
    if (!trusted.get(source)?.some(({ low, high }) => low <= slot && slot <= high)) unread.push(slot);
    changes.gained.push(slot);
    indexed++;
  }

  for (const some of chunked([...changed, ...unread], stepSize)) {
    for (const { node, message } of await tree.stored(some)) {
      const changes = changesTo(sourceOf(node.slot));
      changes.read.push(node.slot);
      const text = searchedText(message);
      if (text !== undefined)
        changes.texts.push(await textOf(view, node.slot, text, floorMs(message.createTime), message));
    }
  }

  const finished = version === head.version && indexed === tree.size;
  const stamp = stampOf(address, head) + (finished ? "" : UNFINISHED);
  const nonce = log.at(-1)?.nonce ?? before.nonce;
  return {
    name: address.id,
    isFirst: !resumed,
    progress: {
      tree: head.tree,
      version,
      nonce,
      userId,
      stamp,
      settingsVersion: head.settingsVersion,
      indexed,
      tags,
    },
    bySource,
    overlaid: [...changed]
      .filter((slot) => overlays.has(slot))
      .map((slot) => ({ slot, from: storedIn(slot), to: overlaySource })),
  };
}
