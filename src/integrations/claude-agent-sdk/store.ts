import { createHash } from "node:crypto";
import type {
  SessionKey,
  SessionStore,
  SessionStoreEntry,
  SessionSummaryEntry,
} from "@anthropic-ai/claude-agent-sdk";
import { timestampMs } from "@bufbuild/protobuf/wkt";
import { unless } from "../../client/errors.js";
import { ConversationOrder, ErrorReason, type Turnstore } from "../../client/index.js";
import { pages } from "../../common/pages.js";
import type { CreateSettings } from "../history.js";
import { FRAMEWORK } from "./entries.js";
import { Transcript } from "./transcript.js";

export interface TurnstoreSessionStoreOptions {
  client: Turnstore;
  /** Whose sessions these are. The store sees no others. */
  userId?: string;
  /** Further settings for new conversations: `tags`, `ttl`… */
  create?: CreateSettings;
}

const CALLS_AT_ONCE = 16;

/** Stands for names of any length and any characters where an id is needed. */
const digest = (...names: string[]): string =>
  createHash("sha256").update(JSON.stringify(names)).digest("hex").slice(0, 32);

/**
 * Keeps transcripts in the same layout as the Python store, so either can resume the other's. Sub-agents'
 * transcripts are gathered in a Turnstore session with the main one's id.
 */
export class TurnstoreSessionStore implements SessionStore {
  readonly #client: Turnstore;
  readonly #userId: string;
  readonly #create: CreateSettings;

  constructor({ client, userId, create }: TurnstoreSessionStoreOptions) {
    this.#client = client;
    this.#userId = userId || create?.userId || "";
    this.#create = create;
  }

  /** The id of the conversation that holds a transcript. */
  conversationId({ projectKey, sessionId, subpath }: SessionKey): string {
    if (subpath === "")
      throw new TypeError("subpath must not be empty; leave it out for the main transcript");
    return `${sessionId}@${digest(this.#userId, projectKey, subpath ?? "")}`;
  }

  async append(key: SessionKey, entries: SessionStoreEntry[]): Promise<void> {
    const place = key.subpath
      ? { sessionId: this.#mainId(key), assistant: key.subpath }
      : { tags: [...(this.#create?.tags ?? []), this.#tag(key.projectKey)] };
    await this.#transcript(key).append(entries, { ...this.#create, userId: this.#userId, ...place });
  }

  async load(key: SessionKey): Promise<SessionStoreEntry[] | null> {
    return this.#transcript(key).load();
  }

  async listSessions(projectKey: string): Promise<{ sessionId: string; mtime: number }[]> {
    const filter = { userId: this.#userId, tag: this.#tag(projectKey), order: ConversationOrder.CREATION };
    const sessions = [];
    for await (const page of pages((pageToken) => this.#client.listConversations({ ...filter, pageToken }))) {
      for (const { id, updateTime } of page.conversations) {
        const sessionId = id.slice(0, id.lastIndexOf("@"));
        // A branch has the tag too.
        if (updateTime && id === this.#mainId({ projectKey, sessionId }))
          sessions.push({ sessionId, mtime: timestampMs(updateTime) });
      }
    }
    return sessions;
  }

  async listSessionSummaries(projectKey: string): Promise<SessionSummaryEntry[]> {
    const sessions = await this.listSessions(projectKey);
    const summaries: SessionSummaryEntry[] = [];
    for (let at = 0; at < sessions.length; at += CALLS_AT_ONCE) {
      const reads = sessions.slice(at, at + CALLS_AT_ONCE).map(async (session) => ({
        ...session,
        data: await this.#transcript({ projectKey, sessionId: session.sessionId }).summary(),
      }));
      summaries.push(...(await Promise.all(reads)));
    }
    return summaries;
  }

  async delete(key: SessionKey): Promise<void> {
    const conversationId = this.conversationId(key);
    if (!key.subpath) await this.#client.deleteSession({ sessionId: conversationId });
    await this.#client.deleteConversation({ conversationId, allowMissing: true });
  }

  async listSubkeys(key: { projectKey: string; sessionId: string }): Promise<string[]> {
    const response = await this.#client
      .getSession({ sessionId: this.#mainId(key) })
      .catch(unless(ErrorReason.SESSION_NOT_FOUND));
    return response?.session?.assistants.map(({ assistant }) => assistant) ?? [];
  }

  #transcript(key: SessionKey): Transcript {
    return new Transcript(this.#client, key, this.conversationId(key));
  }

  #mainId({ projectKey, sessionId }: SessionKey): string {
    return this.conversationId({ projectKey, sessionId });
  }

  #tag(projectKey: string): string {
    return `${FRAMEWORK}@${digest(this.#userId, projectKey)}`;
  }
}
