import { type Message, MessageStatus, type Siblings } from "../../client/index.js";

export const isStreaming = (message: Message): boolean => message.status === MessageStatus.STREAMING;

/** The messages of a conversation that have been read so far. The parent of a root is "". */
export class MessageTree {
  /** Rises with every change, except more text in a live reply. */
  shape = 0;
  readonly #messages = new Map<string, Message>();
  readonly #children = new Map<string, string[]>();
  /** Main-chain children that the server has named, which need not have been read. */
  readonly #named = new Map<string, string[]>();
  readonly #streaming = new Set<string>();

  /** A reply is being written, on any chain. */
  get isLive(): boolean {
    return this.#streaming.size > 0;
  }

  get(id: string): Message | undefined {
    return this.#messages.get(id);
  }

  /** In order of arrival, so a parent comes before its children. */
  all(): Message[] {
    return [...this.#messages.values()].sort(bySeq);
  }

  /** Takes a message from the subscription, which alone may change a live reply. */
  put(message: Message): void {
    const known = this.get(message.id);
    if (known && !isStreaming(known)) return;
    this.#messages.set(message.id, message);
    if (isStreaming(message)) this.#streaming.add(message.id);
    else this.#streaming.delete(message.id);
    if (!known) {
      const siblings = this.#children.get(message.parentId);
      if (siblings) siblings.push(message.id);
      else this.#children.set(message.parentId, [message.id]);
    }
    if (!known || !isStreaming(message)) this.shape++;
  }

  /** Takes a page, which may be older or newer than what the subscription has sent. */
  addPage(messages: Message[], siblings: Siblings[] = []): void {
    for (const message of messages) if (!this.get(message.id)) this.put(message);
    for (const { messageId, ids } of siblings) {
      const message = this.get(messageId);
      if (message) this.#named.set(message.parentId, ids);
    }
    this.shape++;
  }

  /** Oldest first. */
  children(id: string): Message[] {
    return (this.#children.get(id) ?? []).flatMap((child) => this.get(child) ?? []).sort(bySeq);
  }

  /** The ids of a main-chain message and its siblings, oldest first. */
  alternatives({ parentId }: Message): string[] {
    const read = this.children(parentId).flatMap((child) => (child.sidechain ? [] : child.id));
    return [...new Set([...(this.#named.get(parentId) ?? []), ...read])];
  }

  /** The path to a leaf as far back as it has been read. `unread` is the message before that, if any. */
  chain(leafId: string): { messages: Message[]; unread: string } {
    const messages: Message[] = [];
    let unread = leafId;
    for (let message = this.get(unread); message; message = this.get(unread)) {
      messages.push(message);
      unread = message.parentId;
    }
    return { messages: messages.reverse(), unread };
  }

  /** The sub-agents' work that hangs under a main-chain message, oldest first. */
  sidechainsUnder(id: string): Message[] {
    return this.#descendants(id, true).sort(bySeq);
  }

  /** The id itself or, for a sidechain message, the main-chain message that it hangs under. */
  hostOf(id: string): string {
    let host = id;
    for (let message = this.get(host); message?.sidechain; message = this.get(host)) host = message.parentId;
    return host;
  }

  /** The newest main-chain message at or under this one. */
  latestUnder(id: string): string {
    return this.#descendants(id, false).sort(bySeq).at(-1)?.id ?? id;
  }

  #descendants(id: string, sidechain: boolean): Message[] {
    const found: Message[] = [];
    const visit = (parentId: string) => {
      for (const child of this.children(parentId)) if (child.sidechain === sidechain) found.push(child);
    };
    visit(id);
    for (const message of found) visit(message.id);
    return found;
  }
}

const bySeq = (a: Message, b: Message): number => Number(a.seq - b.seq);
