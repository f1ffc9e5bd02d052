import { create } from "@bufbuild/protobuf";
import {
  type SearchHit,
  type SearchMessagesRequest,
  type SearchMessagesResponse,
  SearchMessagesResponseSchema,
} from "../../common/api.js";
import { pageSize } from "../../domain/checks.js";
import { conversationAddress } from "../../storage/layout.js";
import type { Call } from "../call.js";
import { currentHead } from "../conversations/read.js";
import type { ChangeConsumer } from "../events/consumer.js";
import type { Services } from "../services.js";
import { type Candidate, type Criteria, findCandidates, type Start } from "./database/finder.js";
import type { ManagedDatabase } from "./database/managed.js";
import { loadHit } from "./hits.js";
import { criteriaOf, pageTokenOf, startOf } from "./request.js";

/** How long a search waits for the index to take in the latest writes. */
const CATCH_UP_MS = 1000;
/** Candidates beyond a page, for those that turn out to be no hit. With more of them than this, a page is short. */
const SPARE_CANDIDATES = 50;
const LOADED_AT_ONCE = 10;
/** The most that are tried for a conversation's one hit. */
const CANDIDATES_PER_CONVERSATION = 100;

interface Parts {
  readonly services: Services;
  readonly database: ManagedDatabase;
  readonly consumer: ChangeConsumer;
}

/** A search of one conversation is one of its owner's, which is faster. Undefined if there can be no hit. */
async function narrowed(services: Services, criteria: Criteria): Promise<Criteria | undefined> {
  if (!criteria.conversationId || criteria.userId !== undefined) return criteria;
  const head = await currentHead(services, conversationAddress(criteria.tenant, criteria.conversationId));
  return head && { ...criteria, userId: head.userId };
}

function candidatesFor(
  { database }: Parts,
  criteria: Criteria,
  start: Start,
  limit: number,
  signal: AbortSignal,
): Promise<Candidate[]> {
  return database.read(async (sql) =>
    signal.aborted ? [] : findCandidates(sql, database.dialect, criteria, start, limit),
  );
}

/**
 * PostgreSQL proposes a long message that has a phrase's words apart. If that stands for its whole conversation,
 * the conversation's other candidates are tried in its place.
 */
async function hitFor(
  parts: Parts,
  criteria: Criteria,
  candidate: Candidate,
  signal: AbortSignal,
): Promise<SearchHit | undefined> {
  const first = await loadHit(parts.services, criteria, candidate, signal);
  const hasPhrase = criteria.phrases.some(({ terms }) => terms.length > 1);
  if (first || !criteria.onePerConversation || !hasPhrase) return first;
  const within = { ...criteria, conversationId: candidate.conversationId, onePerConversation: false };
  for (const other of await candidatesFor(parts, within, 0, CANDIDATES_PER_CONVERSATION, signal)) {
    const hit = other.slot !== candidate.slot && (await loadHit(parts.services, criteria, other, signal));
    if (hit) return hit;
  }
  return undefined;
}

export async function searchMessages(
  parts: Parts,
  request: SearchMessagesRequest,
  { caller, signal }: Call,
): Promise<SearchMessagesResponse> {
  const { services, database, consumer } = parts;
  const asked = criteriaOf(request, caller);
  const start = startOf(asked, request.pageToken);
  const limit = pageSize(request.pageSize, 20, 100);
  const response = create(SearchMessagesResponseSchema);
  const onlyPunctuation = asked.phrases.length === 0 && request.query.trim() !== "";
  const criteria = onlyPunctuation ? undefined : await narrowed(services, asked);
  if (!criteria) return response;

  const { repairs } = database;
  const current = await consumer.isCurrent(caller.tenant, { userId: criteria.userId }, CATCH_UP_MS);
  const most = limit + SPARE_CANDIDATES;
  const candidates = await candidatesFor(parts, criteria, start, most + 1, signal);
  signal.throwIfAborted();
  response.indexBehind = !current || database.repairs !== repairs;

  let examined = 0;
  while (response.hits.length < limit && examined < Math.min(most, candidates.length)) {
    const count = Math.min(LOADED_AT_ONCE, limit - response.hits.length, most - examined);
    const some = candidates.slice(examined, examined + count);
    const hits = await Promise.all(some.map((candidate) => hitFor(parts, criteria, candidate, signal)));
    response.hits.push(...hits.filter((hit) => hit !== undefined));
    examined += some.length;
  }
  if (examined < candidates.length) {
    const next = criteria.bestFirst ? Number(start) + examined : (candidates[examined - 1] as Candidate);
    response.nextPageToken = pageTokenOf(asked, next);
  }
  return response;
}
