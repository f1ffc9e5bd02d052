import type {
  AdminService,
  AttachmentService,
  CheckResponse,
  Conversation,
  ConversationService,
  Damage,
  DocumentService,
  ExportConversationResponse,
  ImportConversationRequest,
  PurgeResponse,
  SearchService,
  StateService,
  SweepResponse,
  UsageService,
} from "../common/api.js";
import type { Head } from "../domain/records.js";
import type { Address, Due, Index } from "../storage/layout.js";
import type { Call, Caller, Handlers } from "./call.js";
import type { Draft } from "./conversations/draft.js";
import type { Reservation } from "./conversations/reservation.js";
import type { Loaded } from "./records/store.js";
import type { WriteBatch } from "./records/write-batch.js";
import type { View } from "./tree/view.js";

/** Every RPC that the engine serves, by its name in the generated service. */
export type EngineHandlers = Omit<Handlers<typeof ConversationService>, "streamAppend" | "batchGetChains"> &
  Handlers<typeof StateService> &
  Handlers<typeof AttachmentService> &
  Handlers<typeof SearchService> &
  Handlers<typeof DocumentService> &
  Handlers<typeof UsageService> &
  Pick<Handlers<typeof AdminService>, "check" | "reindex">;

/** Counts since the start, and current gauges. */
export interface EngineStats {
  readonly cacheHits: number;
  readonly cacheMisses: number;
  readonly cacheBytes: number;
  readonly subscribers: number;
  readonly watchers: number;
  readonly sweeps: number;
  readonly expiredConversations: number;
  readonly lapsedRuns: number;
  readonly freedRecords: number;
  readonly searchFailing: number;
  readonly searchLagSeconds: number;
  readonly searchIndexedTexts: number;
  readonly searchRepairs: number;
}

/**
 * Does a bounded piece of the work for one due entry, in guarded commits that move or remove the entry, so
 * that sweepers on several replicas need no coordination. True if more work may be due now.
 */
export type SweepTask = (due: Due, counts: SweepResponse) => Promise<boolean>;

export interface Purge {
  /** Whose data goes. Without a user, the whole tenant's. */
  readonly owner: Caller;
  readonly caller: Caller;
}

/** Records that belong to a tenant or a user. Purge and Check find them through an index. */
export interface OwnedRecords {
  /** Lists each record in its tenant's scope, and in its user's if it has one. */
  readonly index: Index;
  /** Deletes what an entry names. Without it, the feature needs `afterPurge`. */
  purge?(entry: string, purge: Purge, counts: PurgeResponse): Promise<void>;
  /** Reads all that an entry names, and fails with DataLoss if any of it is damaged. */
  check(entry: string, call: Call, counts: CheckResponse): Promise<void>;
  /** The field that names a damaged one in Check's report, unless a tenant has just one. */
  readonly idField?: Extract<keyof Damage, `${string}Id`>;
}

export interface NewConversation {
  readonly caller: Caller;
  /** Where the request has the conversation's settings. */
  readonly field: string;
  readonly settings: Conversation | undefined;
  readonly reservation: Reservation;
  /** It is a branch or an import. */
  readonly copied: boolean;
}

/** What one folder of the engine adds to it, besides its handlers. `features.ts` lists them all. */
export interface Feature {
  readonly owned?: OwnedRecords;
  /** By the kind of due entry. */
  readonly sweep?: Readonly<Record<string, SweepTask>>;
  /** Adds its part to the first frame of a conversation's export. */
  onExport?(view: View, frame: ExportConversationResponse): Promise<void>;
  /** The first step of an import of a conversation that does not exist yet. */
  beforeImport?(tenant: string, conversation: Conversation): Promise<void>;
  /** Takes its part from the first frame of an import, once the messages are in place. */
  onImport?(draft: Draft, frame: ImportConversationRequest): Promise<void>;
  /** The user that a conversation with these settings would get, if they name none. */
  impliedOwner?(view: View, settings: Conversation): Promise<string | undefined>;
  /** The last step of the write that creates a conversation. */
  onCreate?(draft: Draft, creation: NewConversation): Promise<void>;
  /** The last step of a write that has put messages which are large or refer to attachments. */
  onMessages?(draft: Draft, caller: Caller, reservation?: Reservation): Promise<void>;
  /** The last step of a write that gives a conversation to another user. */
  onOwnerChange?(draft: Draft): Promise<void>;
  /** A lease in the head has run out. The draft is the version that records it. */
  onLapse?(draft: Draft): Promise<void>;
  /** This process has written or deleted a head, and the commit is durable. */
  onCommit?(
    address: Address,
    before: Head | undefined,
    after: Loaded<Head> | undefined,
    batch?: WriteBatch,
  ): void;
  /** The last step of Purge, when all that the owner had is deleted. */
  afterPurge?(purge: Purge): Promise<void>;
  /** The last step of the Sweep RPC, for what is derived from the store. */
  onSweep?(tenant: string): Promise<void>;
  stats?(): Partial<EngineStats>;
  /** Stops its streams and background work. */
  close?(): Promise<void>;
}
