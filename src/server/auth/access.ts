import type { DescService } from "@bufbuild/protobuf";
import type { Caller } from "../../engine/types.js";
import { denied } from "../transport/errors.js";

const ranks = { public: 0, metrics: 0, read: 1, organize: 2, write: 3, admin: 4, operator: 5 } as const;

/**
 * Each role includes those before it. Only the operator reaches beyond one tenant. `metrics` stands apart:
 * the authenticator checks its token, which is no credential for anything else.
 */
export type Role = keyof typeof ranks;

export const DEFAULT_TENANT = "default";

export interface Credential extends Caller {
  readonly role: Role;
  /** For the log: a key's id, or the kind of credential. */
  readonly label: string;
  /** Rejects as UNAUTHENTICATED once the credential has expired or been revoked. */
  readonly recheck?: () => Promise<unknown>;
}

/** The caller of a route that belongs to no tenant, and any caller before its credential is checked. */
export const anyone: Credential = { tenant: "", role: "public", label: "none" };

/** Holds the operator token or, with auth off, is every caller. */
export const operator: Credential = { tenant: DEFAULT_TENANT, role: "operator", label: "operator" };

/** Who holds a token, and until when in Unix milliseconds. */
export type TokenHolder = Omit<Credential, "recheck"> & { readonly expiresAt: number };

export type AccessTable<Service extends DescService> = Record<keyof Service["method"], Role>;

/** The least role for each RPC. An RPC that is missing here does not compile. */
export const access = {
  conversations: {
    getConversation: "read",
    listConversations: "read",
    getChain: "read",
    batchGetChains: "read",
    getMessage: "read",
    listMessages: "read",
    listExchanges: "read",
    getContext: "read",
    subscribe: "read",
    watchConversations: "read",
    exportConversation: "read",
    createConversation: "write",
    // For anything but the title, tags and status, its handler asks for write.
    updateConversation: "organize",
    deleteConversation: "write",
    append: "write",
    appendDelta: "write",
    streamAppend: "write",
    startRun: "write",
    renewRun: "write",
    endRun: "write",
    cancelRun: "write",
    setHead: "write",
    replaceMessages: "write",
    updateMessage: "write",
    redactMessage: "write",
    branch: "write",
    importConversation: "write",
    // With `all`, its handler asks for admin.
    purge: "write",
    sweep: "admin",
  },
  state: {
    getState: "read",
    getSession: "read",
    listSessions: "read",
    updateState: "write",
    putSession: "write",
    deleteSession: "write",
  },
  documents: {
    getDocuments: "read",
    listDocuments: "read",
    listDocumentUsers: "read",
    writeDocuments: "write",
  },
  search: { searchMessages: "read" },
  usage: { getUsage: "read" },
  attachments: {
    uploadAttachment: "write",
    downloadAttachment: "read",
    getAttachment: "read",
    listUploads: "read",
  },
  admin: {
    check: "admin",
    reindex: "admin",
    createKey: "admin",
    listKeys: "admin",
    revokeKey: "admin",
    backup: "operator",
  },
} as const;

export function requireRole(credential: Credential, needed: Role, action: string): void {
  if (ranks[credential.role] >= ranks[needed]) return;
  throw denied(`${action} needs the ${needed} role, and this credential has ${credential.role}`);
}
