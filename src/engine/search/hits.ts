// The index only proposes. Each hit is read from the store, and must pass the whole search again.

import { create } from "@bufbuild/protobuf";
import { Role, type SearchHit, SearchHitSchema } from "../../common/api.js";
import { timestampOfMicros } from "../../domain/time.js";
import { conversationAddress } from "../../storage/layout.js";
import { tryRead } from "../conversations/read.js";
import { ignoringDamage } from "../records/salvage.js";
import type { Services } from "../services.js";
import { Tree } from "../tree/tree.js";
import type { View } from "../tree/view.js";
import type { Candidate, Criteria } from "./database/finder.js";
import { labelDigests } from "./database/writer.js";
import { floorMs, searchedText } from "./text/content.js";
import { snippetOf } from "./text/snippet.js";

async function hitIn(view: View, slot: number, criteria: Criteria): Promise<SearchHit | undefined> {
  const { userId, createUs } = view.head;
  if (criteria.userId !== undefined && criteria.userId !== userId) return undefined;
  const [{ title, tags }, record] = await Promise.all([view.settings(), new Tree(view).inSlot(slot)]);
  const message = record?.message;
  const text = slot === 0 ? title : message && searchedText(message);
  const { id: messageId, role = Role.UNSPECIFIED, createTime = timestampOfMicros(createUs) } = message ?? {};
  const labels = labelDigests(message?.labels ?? {});
  const passes =
    (!criteria.tag || tags.includes(criteria.tag)) &&
    (!criteria.role || criteria.role === role) &&
    criteria.labels.every((label) => labels.includes(label)) &&
    floorMs(createTime) >= criteria.startMs &&
    floorMs(createTime) < criteria.endMs;
  if (!passes || text === undefined) return undefined;
  const found = await snippetOf(text, criteria.phrases, () => view.reader.pause());
  const conversationId = view.address.id;
  return (
    found && create(SearchHitSchema, { ...found, conversationId, messageId, title, role, createTime, userId })
  );
}

/** Undefined if the candidate is no hit after all, or its conversation is damaged. */
export function loadHit(
  services: Services,
  criteria: Criteria,
  { conversationId, slot }: Candidate,
  signal: AbortSignal,
): Promise<SearchHit | undefined> {
  const address = conversationAddress(criteria.tenant, conversationId);
  return ignoringDamage(() => tryRead(services, address, { signal }, (view) => hitIn(view, slot, criteria)));
}
