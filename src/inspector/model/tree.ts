import { type Message, MessageStatus, type Siblings } from "../../client/index.js";
import { groupSidechains, type SidechainRun } from "./sidechains.js";

export const isStreaming = (message: Message): boolean => message.status === MessageStatus.STREAMING;

/** The messages of a conversation that have been read so far. The parent of a root is "". */
export class MessageTree {
  /** Incremented on every change, except when a live reply grows. */
  structureVersion = 0;
  readonly #messages = new Map<string, Message>();
  readonly #children = new Map<string, string[]>();
  /** The ids of main-chain children by parent, as the server lists them. They may not be loaded. */
  readonly #siblingIds = new Map<string, string[]>();
  readonly #streaming = new Set<string>();
  readonly #streamed = new Set<string>();
  /** Revisions of messages that are not loaded. A page that is on its way may still hold the old content. */
  readonly #revised = new Map<string, Message>();
  /** Computed on demand, and dropped when the structure changes. */
  #runs: { byMessage: Map<string, SidechainRun>; byAnchor: Map<string, SidechainRun[]> } | undefined;

  /** Whether a reply is streaming, on any chain. */
  get isLive(): boolean {
    return this.#streaming.size > 0;
  }

  /** Whether this page has seen the message while it was streaming. */
  wasStreamed(id: string): boolean {
    return this.#streamed.has(id);
  }

  get(id: string): Message | undefined {
    return this.#messages.get(id);
  }

  /** In order of arrival, so a parent comes before its children. */
  all(): Message[] {
    return [...this.#messages.values()].sort(bySeq);
  }

  /** Adds a message, or updates a live reply. Only the subscription may update one. */
  put(message: Message): void {
    const known = this.get(message.id);
    if (known && !isStreaming(known)) return;
    this.#messages.set(message.id, message);
    if (isStreaming(message)) {
      this.#streaming.add(message.id);
      this.#streamed.add(message.id);
    } else this.#streaming.delete(message.id);
    if (!known) {
      const siblings = this.#children.get(message.parentId);
      if (siblings) siblings.push(message.id);
      else this.#children.set(message.parentId, [message.id]);
    }
    if (known && isStreaming(message)) return;
    this.structureVersion++;
    this.#runs = undefined;
  }

  /** Takes a message that was updated or redacted. */
  revise(message: Message): void {
    if (!this.#messages.has(message.id)) {
      this.#revised.set(message.id, message);
      return;
    }
    this.#messages.set(message.id, message);
    this.structureVersion++;
    this.#runs = undefined;
  }

  /** Adds a page. Known messages are kept, since the page may be older than the subscription's copy. */
  addPage(messages: Message[], siblings: Siblings[] = []): void {
    for (const message of messages)
      if (!this.get(message.id)) this.put(this.#revised.get(message.id) ?? message);
    for (const { messageId, ids } of siblings) {
      const message = this.get(messageId);
      if (message) this.#siblingIds.set(message.parentId, ids);
    }
    this.structureVersion++;
  }

  /** Oldest first. */
  children(id: string): Message[] {
    return (this.#children.get(id) ?? []).flatMap((child) => this.get(child) ?? []).sort(bySeq);
  }

  /** The ids of a main-chain message and its siblings, oldest first. */
  alternatives({ parentId }: Message): string[] {
    const read = this.children(parentId).flatMap((child) => (child.sidechain ? [] : child.id));
    return [...new Set([...(this.#siblingIds.get(parentId) ?? []), ...read])];
  }

  /** The loaded part of the path to a leaf. `unloadedId` is the message before it, if any. */
  chain(leafId: string): { messages: Message[]; unloadedId: string } {
    const messages: Message[] = [];
    let unloadedId = leafId;
    for (let message = this.get(unloadedId); message; message = this.get(unloadedId)) {
      messages.push(message);
      unloadedId = message.parentId;
    }
    return { messages: messages.reverse(), unloadedId };
  }

  /** The sub-agent runs that belong to a main-chain message, oldest first. */
  sidechainsUnder(id: string): SidechainRun[] {
    return this.#sidechainRuns().byAnchor.get(id) ?? [];
  }

  /** The main-chain message that a sidechain message belongs to. Any other id is returned as it is. */
  mainChainAnchor(id: string): string {
    return this.#sidechainRuns().byMessage.get(id)?.anchorId ?? id;
  }

  /** The newest main-chain message at or under this one. */
  latestUnder(id: string): string {
    const mainChildren = (parentId: string) => this.children(parentId).filter(({ sidechain }) => !sidechain);
    const found = mainChildren(id);
    for (const message of found) found.push(...mainChildren(message.id));
    return found.sort(bySeq).at(-1)?.id ?? id;
  }

  #sidechainRuns() {
    if (!this.#runs) {
      const byMessage = groupSidechains(this.all());
      const byAnchor = new Map<string, SidechainRun[]>();
      for (const run of new Set(byMessage.values())) {
        byAnchor.set(run.anchorId, [...(byAnchor.get(run.anchorId) ?? []), run]);
      }
      this.#runs = { byMessage, byAnchor };
    }
    return this.#runs;
  }
}

const bySeq = (a: Message, b: Message): number => Number(a.seq - b.seq);
