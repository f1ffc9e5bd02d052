import { unless } from "../../client/errors.js";
import { readChain } from "../../client/history.js";
import { ErrorReason, type Message, type Turnstore } from "../../client/index.js";
import { pages } from "../../common/pages.js";

/** A list with many gaps has a span for each. After this many, one read of the whole tree is cheaper. */
const MOST_CHAIN_READS = 8;

/** Reads the messages of spans, each message once. */
export class Chains {
  readonly #client: Turnstore;
  readonly #conversationId: string;
  readonly #messages = new Map<string, Message>();
  #reads = 0;

  constructor(client: Turnstore, conversationId: string) {
    this.#client = client;
    this.#conversationId = conversationId;
  }

  /** The last `count` messages of the chain of `leafId`, oldest first. */
  async read(leafId: string, count: number): Promise<Message[]> {
    if (!this.#held(leafId, count) && ++this.#reads === MOST_CHAIN_READS) await this.#readTree();
    if (!this.#held(leafId, count)) await this.#readChain(leafId, count);
    const messages = this.#held(leafId, count);
    if (messages) return messages;
    throw new Error(
      `The messages of thread ${JSON.stringify(this.#conversationId)} were erased, and its checkpoints were not. Delete the thread`,
    );
  }

  #held(leafId: string, count: number): Message[] | undefined {
    const chain: Message[] = [];
    for (let id = leafId; chain.length < count; ) {
      const message = this.#messages.get(id);
      if (!message) return undefined;
      chain.push(message);
      id = message.parentId;
    }
    return chain.reverse();
  }

  async #readChain(leafId: string, count: number): Promise<void> {
    const request = { conversationId: this.#conversationId, leafId };
    const chain = await readChain(this.#client, request, count).catch(unless(ErrorReason.MESSAGE_NOT_FOUND));
    for (const message of chain?.messages ?? []) this.#messages.set(message.id, message);
  }

  async #readTree(): Promise<void> {
    const conversationId = this.#conversationId;
    for await (const page of pages((pageToken) => this.#client.listMessages({ conversationId, pageToken })))
      for (const message of page.messages) this.#messages.set(message.id, message);
  }
}
