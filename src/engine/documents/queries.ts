import { create } from "@bufbuild/protobuf";
import {
  type GetDocumentsRequest,
  type GetDocumentsResponse,
  GetDocumentsResponseSchema,
  type ListDocumentsRequest,
  type ListDocumentsResponse,
  ListDocumentsResponseSchema,
  ListDocumentUsersResponseSchema,
} from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { checkCount, pageSize } from "../../domain/checks.js";
import { Index, parseEntry, scopePrefix, under } from "../../storage/layout.js";
import type { Call } from "../call.js";
import type { KeyQueue } from "../records/key-queue.js";
import { badToken } from "../records/paging.js";
import { firstPage } from "../records/store.js";
import type { Handler, Services } from "../services.js";
import { checkKey, checkKeyPart, checkScope } from "./checks.js";
import { decodeKey, encodeKey } from "./keys.js";
import { readScope } from "./read.js";

/** After writes on other replicas have overtaken a list this often, it halves its page, down to one key. */
const ATTEMPTS_AT_FULL_SIZE = 8;

export async function getDocuments(
  services: Services,
  queue: KeyQueue,
  { scope, keys, pageToken }: GetDocumentsRequest,
  call: Call,
): Promise<GetDocumentsResponse> {
  const checked = checkScope(call.caller, scope);
  checkCount("keys", keys.length, limits.documentsPerRequest);
  for (const [index, key] of keys.entries()) checkKey(`keys[${index}]`, key);
  const from = Number(pageToken);
  if (pageToken && !(/^[1-9]\d*$/.test(pageToken) && from < keys.length)) throw badToken("page_token");
  const wanted = keys.slice(from);
  const { page, ...position } = await readScope(services, queue, call, checked, async (reader) => {
    const found = await reader.byKeys(wanted);
    return found && { ...found, singleKey: wanted.length === 1 };
  });
  const next = page ? from + page.covered : keys.length;
  const nextPageToken = next < keys.length ? String(next) : "";
  return create(GetDocumentsResponseSchema, { ...position, documents: page?.documents, nextPageToken });
}

/** A token is the direction of its list, and the last key that its page covered. */
const tokenOf = (reverse: boolean, key: string): string => `${reverse ? "r" : "f"}.${encodeKey(key)}`;

function keyOfToken({ pageToken, reverse }: ListDocumentsRequest): string | undefined {
  if (!pageToken) return undefined;
  const key = /^[fr]\.[\w-]{2,1366}$/.test(pageToken) && decodeKey(pageToken.slice(2));
  if (!key || tokenOf(reverse, key) !== pageToken) throw badToken("page_token");
  return key;
}

export async function listDocuments(
  services: Services,
  queue: KeyQueue,
  request: ListDocumentsRequest,
  call: Call,
): Promise<ListDocumentsResponse> {
  const { prefix, startKey, endKey, reverse, keysOnly } = request;
  const scope = checkScope(call.caller, request.scope);
  checkKeyPart("prefix", prefix);
  checkKeyPart("start_key", startKey);
  checkKeyPart("end_key", endKey);
  const range = { prefix, startKey, endKey, reverse, resumeAfter: keyOfToken(request) };
  const limit = pageSize(request.pageSize, 100, 1000);
  const { page, ...position } = await readScope(services, queue, call, scope, async (reader, conflicts) => {
    const halvings = Math.max(0, conflicts - ATTEMPTS_AT_FULL_SIZE);
    const size = Math.ceil(limit / 2 ** halvings);
    const found = await reader.inRange(range, size, keysOnly);
    return found && { ...found, singleKey: halvings > 0 && size === 1 };
  });
  const nextPageToken = page?.resumeAfter && tokenOf(reverse, page.resumeAfter);
  return create(ListDocumentsResponseSchema, { ...position, documents: page?.documents, nextPageToken });
}

export const listDocumentUsers: Handler<"listDocumentUsers"> = async ({ store }, request, { caller }) => {
  const { pageToken } = request;
  if (pageToken && !/^0{14}\/[!-~]{1,400}$/.test(pageToken)) throw badToken("page_token");
  const prefix = scopePrefix(Index.documents, caller.tenant, caller);
  const limit = pageSize(request.pageSize, 100, 1000);
  // One more tells whether a page follows, and another stands in for the tenant's own entry.
  const entries = await firstPage(store.entries({ ...under(prefix), after: prefix + pageToken }, limit + 2));
  const users = entries.filter((entry) => parseEntry(entry).id);
  return create(ListDocumentUsersResponseSchema, {
    userIds: users.slice(0, limit).map((entry) => parseEntry(entry).id),
    nextPageToken: users.length > limit ? users[limit - 1]?.slice(prefix.length) : "",
  });
};
