import type { Conversation, ListConversationsRequest } from "../../client/index.js";
import { connection } from "./connection.js";
import { preview } from "./display.js";
import { LiveModel } from "./live-model.js";
import { throttled } from "./observable.js";

type Filters = Partial<Pick<ListConversationsRequest, "userId" | "sessionId" | "tag" | "status" | "order">>;

const pageSize = 200;
/** Previews of first user messages, by conversation uid. Any later version may have redacted one. */
const firstMessages = new Map<string, { version: bigint; text?: string }>();

/** The first pages of a listing, reloaded whenever the server reports a change. */
export class LiveList extends LiveModel {
  conversations: Conversation[] | undefined;
  damagedIds: string[] = [];
  hasMore = false;
  #wanted = pageSize;
  /** That of the latest `follow`. */
  #signal = AbortSignal.abort();
  readonly #refresh = throttled(() => this.load("list", this.#signal, () => this.#read()), 500);

  constructor(private readonly filters: Filters) {
    super();
  }

  follow(signal: AbortSignal): Promise<void> {
    this.#signal = signal;
    return this.stream(signal, async (options, caughtUp) => {
      // List after the watch's first frame, so that no change falls between the two.
      for await (const frame of connection.client.watchConversations({}, options)) {
        if (frame.notices.length > 0 || connection.status !== "live" || this.error) this.#refresh();
        caughtUp();
      }
    });
  }

  readMore(): void {
    if (!this.hasMore || !this.conversations) return;
    this.#wanted = this.conversations.length + this.damagedIds.length + pageSize;
    this.#refresh();
  }

  cachedFirstMessage({ uid }: Conversation): string | undefined {
    return firstMessages.get(uid)?.text;
  }

  /** Reads a preview of the first user message, which stands in for a missing title. */
  async readFirstMessage(conversation: Conversation, signal: AbortSignal): Promise<string | undefined> {
    const { id, uid, title, version, totalExchanges } = conversation;
    if (title || totalExchanges === 0) firstMessages.delete(uid);
    else if (firstMessages.get(uid)?.version !== version) {
      const { exchanges } = await connection.client.listExchanges(
        { conversationId: id, pageSize: 1, mediaByReference: true },
        { signal },
      );
      const first = exchanges[0]?.userMessage;
      firstMessages.set(uid, { version, text: first && preview(first) });
    }
    return this.cachedFirstMessage(conversation);
  }

  /** Reads one at a time, so that other requests still get a browser connection. */
  async readFirstMessages(signal: AbortSignal): Promise<void> {
    for (const conversation of this.conversations ?? []) {
      await this.readFirstMessage(conversation, signal).catch(() => {});
      if (signal.aborted) return;
      this.changed();
    }
  }

  async #read(): Promise<void> {
    const found = new Map<string, Conversation>();
    const damagedIds: string[] = [];
    let pageToken = "";
    do {
      const page = await connection.client.listConversations({ ...this.filters, pageSize, pageToken });
      for (const conversation of page.conversations) found.set(conversation.id, conversation);
      damagedIds.push(...page.damagedIds);
      pageToken = page.nextPageToken;
    } while (pageToken && found.size + damagedIds.length < this.#wanted);
    this.conversations = [...found.values()];
    this.damagedIds = damagedIds;
    this.hasMore = pageToken !== "";
  }
}
