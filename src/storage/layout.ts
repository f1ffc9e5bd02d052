// Every record key and index entry of the stored format. docs/architecture.md has the map.
import { hash } from "node:crypto";
import { crc32 } from "node:zlib";
import { SHARDS } from "./backend.js";

/** An id as one segment of a key: itself if it is plain, else `~` and its base64url. */
export function segment(id: string): string {
  return /^[\w.-]+$/.test(id) ? id : `~${Buffer.from(id).toString("base64url")}`;
}

function idOfSegment(text: string): string {
  return text.startsWith("~") ? Buffer.from(text.slice(1), "base64url").toString() : text;
}

/** A number whose text sorts as it does. */
export const ordinal = (value: number): string => value.toString(32).padStart(7, "0");

export const numberOf = (text: string): number => Number.parseInt(text, 32);

const HALF = 2 ** 28;
/** A time whose text sorts as it does, in hex. Two halves, because V8 prints small integers far faster. */
export const instant = (time: number): string =>
  (Math.floor(time / HALF) + HALF).toString(16).slice(1) + ((time % HALF) + HALF).toString(16).slice(1);

/** The bounds of everything that begins with a prefix. */
export function under(prefix: string): { after: string; before: string } {
  const next = String.fromCharCode(prefix.charCodeAt(prefix.length - 1) + 1);
  return { after: prefix, before: prefix.slice(0, -1) + next };
}

/** The key of a conversation's head, or of a session's record. */
export interface Address {
  readonly tenant: string;
  readonly id: string;
  readonly key: string;
}

function addressOf(kind: string, tenant: string, id: string): Address {
  const name = `${kind}/${segment(tenant)}/${segment(id)}`;
  return { tenant, id, key: `${(crc32(name) % SHARDS).toString(16)}:${name}` };
}

export const conversationAddress = (tenant: string, id: string): Address => addressOf("h", tenant, id);
export const sessionAddress = (tenant: string, id: string): Address => addressOf("s", tenant, id);

/** Where a replica asks to commit next to a conversation. It is in the head's shard. */
export const priorityKey = ({ key }: Address): string => `${key.slice(0, 2)}p${key.slice(3)}`;

export const FORMAT_KEY = "0:format";

/** A uid begins with its conversation's shard, and a tree's name with its uid. */
export const uidIn = (address: Address, random: string): string => address.key.charAt(0) + random;
export const treeAfterErase = (uid: string, version: number): string => `${uid}.${version}`;
export const uidOfTree = (tree: string): string => tree.split(".")[0] ?? tree;

const space = (name: string): string => `${name.charAt(0)}:${name.slice(1)}`;

/** A short id stays as it is, so that ids which count up are written next to each other. */
const requestSegment = (id: string): string =>
  /^[\w.-]{1,26}$/.test(id) ? id : `~${hash("sha256", id, "base64url").slice(0, 16)}`;

/** Records that last until the conversation is deleted. An erase keeps them. */
export const uidKeys = {
  all: (uid: string) => under(`${space(uid)}+`),
  settings: (uid: string) => `${space(uid)}+c`,
  state: (uid: string) => `${space(uid)}+s`,
  lostRun: (uid: string, runId: string) => `${space(uid)}+l${segment(runId)}`,
  outcome: (uid: string, requestId: string) => `${space(uid)}+r${requestSegment(requestId)}`,
  /** Each is followed by a document's encoded key. They sort after the uid's other records. */
  documents: (uid: string) => ({ documents: `${space(uid)}+x`, values: `${space(uid)}+y` }),
  allButDocuments: (uid: string) => ({ after: `${space(uid)}+`, before: `${space(uid)}+x` }),
};

/** Names a user's documents or, with no user, the tenant's. A hash, to leave room for a document's key. */
export function spaceName(tenant: string, userId: string): string {
  const digest = hash("sha256", JSON.stringify([tenant, userId]), "base64url").slice(0, 22);
  return (crc32(digest) % SHARDS).toString(16) + digest;
}

const inSpace = (name: string): string => `${name.charAt(0)}:doc/${name.slice(1)}/`;

/** Records of a user's or a tenant's documents. */
export const spaceKeys = {
  root: (name: string) => `${inSpace(name)}g`,
  stripe: (name: string, stripe: number) => `${inSpace(name)}g${stripe.toString(16)}`,
  outcomes: (name: string) => under(`${inSpace(name)}r`),
  outcome: (name: string, requestId: string) => `${inSpace(name)}r${requestSegment(requestId)}`,
  documents: (name: string) => ({ documents: `${inSpace(name)}x`, values: `${inSpace(name)}y` }),
};

/** Records of one tree. Those that sort from `m` on are read by its branches too, and outlive it while pinned. */
export const treeKeys = {
  record: space,
  all: (tree: string) => under(`${space(tree)}/`),
  unshared: (tree: string) => ({ after: `${space(tree)}/`, before: `${space(tree)}/m` }),
  agentLeaf: (tree: string, agentId: string) => `${space(tree)}/a${segment(agentId)}`,
  /** Marks a stopped reply whose writer has reported its usage since. */
  lateUsage: (tree: string, slot: number) => `${space(tree)}/b${ordinal(slot)}`,
  /** Followed by the child's ordinal. Only main-chain children that are not in the slot after their parent. */
  children: (tree: string, parent: number) => `${space(tree)}/c${ordinal(parent)}/`,
  /** Followed by the ordinals of a sidechain message's slot, its parent's, and its anchor's slot and depth. */
  sidechains: (tree: string) => `${space(tree)}/h`,
  chunk: (tree: string, slot: number, chunk: number) => `${space(tree)}/d${ordinal(slot)}/${ordinal(chunk)}`,
  streamChunk: (tree: string, slot: number, chunk: number) =>
    `${space(tree)}/d${ordinal(slot)}/s${ordinal(chunk)}`,
  snapshot: (tree: string, slot: number) => `${space(tree)}/d${ordinal(slot)}`,
  event: (tree: string, version: number) => `${space(tree)}/e${ordinal(version)}`,
  overlays: (tree: string) => `${space(tree)}/f`,
  overlay: (tree: string, slot: number) => `${space(tree)}/f${ordinal(slot)}`,
  messages: (tree: string) => `${space(tree)}/m`,
  message: (tree: string, slot: number) => `${space(tree)}/m${ordinal(slot)}`,
  messageIds: (tree: string) => under(`${space(tree)}/n`),
  /** Only ids that do not name their own slot have one. */
  messageId: (tree: string, id: string) => `${space(tree)}/n${segment(id)}`,
  lineage: (tree: string) => `${space(tree)}/o`,
  /** Followed by the slot's ordinal, a slash and the branch's tree. */
  pins: (tree: string) => `${space(tree)}/p`,
  pin: (tree: string, slot: number, branch: string) => `${space(tree)}/p${ordinal(slot)}/${branch}`,
  /** Followed by an attachment's id, a dot, and the end of the key of a record that has referred to it. */
  markers: (tree: string) => `${space(tree)}/r`,
  marker: (recordKey: string, attachmentId: string) => recordKey.replace("/", `/r${attachmentId}.`),
};

export interface Marker {
  readonly id: string;
  readonly recordKey: string;
  readonly slot: number;
}

export function parseMarker(key: string): Marker {
  const [tree, rest = ""] = key.split("/");
  const [id = "", record = ""] = rest.split(".");
  return { id: id.slice(1), recordKey: `${tree}/${record}`, slot: numberOf(record.slice(1)) };
}

/** An attachment's id is `att_`, its shard and a hash. */
const attachmentKey = (id: string): string => `${id.charAt(4)}:att/${id.slice(5)}`;

export const attachmentAddress = (tenant: string, id: string): Address => ({
  tenant,
  id,
  key: attachmentKey(id),
});

/** The name of a blob or a release begins with its shard. */
export const attachmentKeys = {
  references: (id: string) => under(`${attachmentKey(id)}/r`),
  reference: (id: string, tree: string) => `${attachmentKey(id)}/r${tree}`,
  allReaders: (id: string) => under(`${attachmentKey(id)}/u`),
  /** The references by which one user may fetch it. */
  readers: (id: string, userId: string) => under(`${attachmentKey(id)}/u${segment(userId)}/`),
  reader: (id: string, userId: string, tree: string) => `${attachmentKey(id)}/u${segment(userId)}/${tree}`,
  looseBlob: (name: string) => `${name.charAt(0)}:blob/${name}`,
  chunk: (name: string, index: number) => `${name.charAt(0)}:blob/${name}/${ordinal(index)}`,
  release: (name: string) => `${name.charAt(0)}:release/${name}`,
};

/** The keys of all the trees that a conversation's erases have begun. */
export const treesAfterErases = (uid: string) => under(`${space(uid)}.`);
export const treeOfKey = (key: string): string => key.charAt(0) + key.slice(2).split("/")[0];

/** A redaction is named by the uid and the version at which it began. */
export const redactionKey = (name: string): string => `${name.charAt(0)}:x/${name}`;

export const tombstoneKey = (name: string): string => `${name.charAt(0)}:g/${name}`;

/** The part of an index that lists a session's records, a user's or, with neither named, the tenant's. */
export interface IndexScope {
  readonly userId?: string | undefined;
  readonly sessionId?: string | undefined;
}

/** Each entry is its scope's prefix, a time, an id, and what the comment adds, joined by slashes. */
export const Index = {
  activity: "a",
  /** Then the tree, so that a conversation whose head is damaged can still be freed. */
  creation: "c",
  /** Then the uid, the version and, on a tombstone, `gone`. */
  changes: "w",
  sessions: "s",
  /** Then its blob's name and `store` or `bucket`, so that one whose record is damaged can still be freed. */
  attachments: "f",
  /** The time is 0, and the id is the user's or, for the tenant's own documents, empty. */
  documents: "o",
  /** One entry for a tenant's spend, with no time and no id. */
  ledger: "u",
} as const;
export type Index = (typeof Index)[keyof typeof Index];

export const tenantPrefix = (index: Index, tenant: string): string => `${index}/${segment(tenant)}/`;

export function scopePrefix(index: Index, tenant: string, { userId, sessionId }: IndexScope): string {
  const scope = sessionId ? `s${segment(sessionId)}` : userId ? `u${segment(userId)}` : "t";
  return `${tenantPrefix(index, tenant)}${scope}/`;
}

export function indexEntry(
  index: Index,
  address: Address,
  scope: IndexScope,
  time: number,
  tail = "",
): string {
  return `${scopePrefix(index, address.tenant, scope)}${instant(time)}/${segment(address.id)}${tail}`;
}

export interface Entry {
  readonly index: string;
  readonly tenant: string;
  /** Set in a user's scope. */
  readonly userId: string | undefined;
  readonly time: number;
  readonly id: string;
  readonly tail: string[];
}

export function parseEntry(entry: string): Entry {
  const [index = "", tenant = "", scope = "", time = "", id = "", ...tail] = entry.split("/");
  const userId = scope.startsWith("u") ? idOfSegment(scope.slice(1)) : undefined;
  return {
    index,
    tenant: idOfSegment(tenant),
    userId,
    time: Number.parseInt(time, 16),
    id: idOfSegment(id),
    tail,
  };
}

/** The sweeper's work list, over all tenants, by the time at which each item is due. */
export const DUE = "d/";

export interface Due {
  readonly entry: string;
  readonly time: number;
  readonly tenant: string;
  /** Selects the feature's task. */
  readonly kind: string;
  readonly name: string;
}

export function dueEntry(time: number, tenant: string, kind: string, name: string): string {
  return `${DUE}${instant(time)}/${segment(tenant)}/${kind}/${segment(name)}`;
}

export function parseDue(entry: string): Due {
  const [, time = "", tenant = "", kind = "", name = ""] = entry.split("/");
  return {
    entry,
    time: Number.parseInt(time, 16),
    tenant: idOfSegment(tenant),
    kind,
    name: idOfSegment(name),
  };
}

/** In a due entry: work that any tenant's sweep takes on. No tenant has this name. */
export const EVERY_TENANT = "";

export const headsIn = (shard: number) => under(`${shard.toString(16)}:h/`);

export function addressOfHead(key: string): Address {
  const [, tenant = "", id = ""] = key.split("/");
  return { tenant: idOfSegment(tenant), id: idOfSegment(id), key };
}

/** Exists while the usage of format 1 is being entered in the ledgers. */
export const BACKFILL_KEY = "0:backfill/usage";

const userHash = (userId: string): string => ordinal(crc32(userId));
const ledgerDue = (tenant: string): string => `${DUE}${instant(0)}/${segment(tenant)}/usage/`;

/**
 * A ledger entry lies in its conversation's shard. Its due entry has the time 0, so that a tenant's are adjacent,
 * and its name begins with a hash of the user, so that a user's are too.
 */
export const ledgerEntries = {
  name: (userId: string, stamp: number, uid: string, random: string) =>
    `${userHash(userId)}.${instant(stamp)}.${uid.charAt(0)}${random}`,
  key: (name: string) => `${name.split(".")[2]?.charAt(0)}:spent/${name}`,
  due: (tenant: string, name: string) => ledgerDue(tenant) + name,
  dueBounds: (tenant: string, userId?: string) =>
    under(ledgerDue(tenant) + (userId === undefined ? "" : `${userHash(userId)}.`)),
  nameOfDue: (entry: string) => parseDue(entry).name,
};

/** Names one record of a ledger's sums. */
export interface Period {
  /** Undefined for the whole tenant's sums. Empty for usage of no user, or of a purged one. */
  readonly userId: string | undefined;
  /** 0 for the longest periods. */
  readonly level: number;
  readonly startMs: number;
}

/** A tenant's sums, which are all in the shard of their guard. */
export function ledgerKeys(tenant: string) {
  const address = addressOf("u", tenant, "ledger");
  const guard = address.key;
  const prefix = (level: number, userId: string | undefined): string =>
    `${guard}/${level}/${userId === undefined ? "t" : `u${segment(userId)}`}/`;
  return {
    guard,
    listing: indexEntry(Index.ledger, address, {}, 0),
    all: under(`${guard}/`),
    counted: (uid: string) => `${guard}/c/${hash("sha256", uid, "base64url").slice(0, 16)}`,
    level: (level: number, userId: string | undefined) => under(prefix(level, userId)),
    allUsers: (level: number) => under(`${guard}/${level}/u`),
    sums: ({ level, userId, startMs }: Period) => prefix(level, userId) + instant(startMs),
    periodOf(key: string): Period {
      const [level, scope = "", start = ""] = key.slice(guard.length + 1).split("/");
      const userId = scope === "t" ? undefined : idOfSegment(scope.slice(1));
      return { userId, level: Number(level), startMs: Number.parseInt(start, 16) };
    },
  };
}
export type LedgerKeys = ReturnType<typeof ledgerKeys>;
