import type { Head } from "../domain/records.js";
import { type Address, dueEntry, Index, indexEntry, type Scope } from "../storage/layout.js";

const TENANT: Scope = {};

/** Where a watcher may be listening for a conversation of this user. */
export const watchScopes = (userId: string): Scope[] => (userId ? [TENANT, { userId }] : [TENANT]);

function listScopes({ userId, sessionId }: Head): Scope[] {
  return sessionId ? [...watchScopes(userId), { sessionId }] : watchScopes(userId);
}

/** Each kind of index entry that a head has, with the fields that it depends on besides the uid and user. */
const KINDS: { fields: (keyof Head)[]; entries(address: Address, head: Head): string[] }[] = [
  {
    fields: ["messageUs"],
    entries: (address, head) =>
      listScopes(head).map((scope) => indexEntry(Index.activity, address, scope, head.messageUs)),
  },
  {
    fields: ["tree"],
    entries: (address, head) =>
      listScopes(head).map((scope) =>
        indexEntry(Index.creation, address, scope, head.createUs, `/${head.tree}`),
      ),
  },
  {
    fields: ["version"],
    entries: (address, { userId, changedMs, uid, version }) =>
      watchScopes(userId).map((scope) =>
        indexEntry(Index.changes, address, scope, changedMs, `/${uid}/${version}`),
      ),
  },
  {
    fields: ["dueMs"],
    entries: ({ tenant, id }, { dueMs }) => (dueMs ? [dueEntry(dueMs, tenant, "conversation", id)] : []),
  },
];

/** The index entries of `head`, less the kinds in which it cannot differ from `other`. */
export function entriesOf(address: Address, head: Head | undefined, other?: Head): string[] {
  if (!head) return [];
  const comparable = other?.uid === head.uid && other.userId === head.userId;
  return KINDS.flatMap(({ fields, entries }) =>
    comparable && fields.every((field) => head[field] === other[field]) ? [] : entries(address, head),
  );
}
