import {
  type Conversation,
  ErrorReason,
  EventKind,
  hasReason,
  type Message,
  type ReplyDeltas,
  type SubscribeOptions,
} from "../../client/index.js";
import { applyDelta } from "../../common/deltas.js";
import { connection, isMissing } from "./connection.js";
import { Observable, throttled } from "./observable.js";
import { MessageTree } from "./tree.js";

const firstPage = 100;
const laterPages = 500;
const withKin = { includeSidechains: true, includeSiblings: true };

/** A conversation as it is now: its newest messages at first, and others as the views ask for them. */
export class LiveConversation extends Observable {
  conversation: Conversation | undefined;
  tree = new MessageTree();
  headId = "";
  /** Every message has been read. */
  isWhole = false;
  absence: "missing" | "deleted" | "expired" | undefined;
  error: unknown;
  /** Empty when the conversation must be read afresh. */
  #cursor = "";
  /** The reads that this tree has asked for, so that none is made twice. */
  #reads = new Map<string, Promise<void>>();
  /** The last main-chain message that an event added. All its children will come by event too. */
  #lastAdded: string | undefined;

  constructor(private readonly conversationId: string) {
    super();
  }

  get isDamaged(): boolean {
    return hasReason(this.error, ErrorReason.DATA_LOSS);
  }

  /** Keeps up with the conversation, and its successors under the same id. A later call resumes. */
  async follow(signal: AbortSignal): Promise<void> {
    const error = await connection.stream(signal, async (options, caughtUp) => {
      while (!signal.aborted) {
        try {
          if (!this.#cursor) await this.#open(signal);
          await this.#subscribe(options, caughtUp);
        } catch (error) {
          if (!isMissing(error) && !hasReason(error, ErrorReason.CURSOR_EXPIRED)) throw error;
          this.#cursor = "";
          if (isMissing(error)) await this.#awaitCreation(options, caughtUp);
        }
      }
    });
    if (error) this.#fail(error);
  }

  /** Reads the page of a chain that ends at this message. */
  readChain(leafId: string, limit = laterPages): void {
    if (!leafId) return;
    this.#readOnce(`${limit} up to ${leafId}`, async (tree) => {
      const request = { conversationId: this.conversationId, leafId, limit, ...withKin };
      const page = await connection.client.getChain(request, { retryMs: Infinity });
      tree.addPage(page.messages, page.siblings);
    });
  }

  readAll(): Promise<void> {
    return this.#readOnce("all", async (tree) => {
      const pages = [];
      let pageToken = "";
      do {
        const request = { conversationId: this.conversationId, pageSize: 5000, pageToken };
        const page = await connection.client.listMessages(request, { retryMs: Infinity });
        pages.push(page.messages);
        pageToken = page.nextPageToken;
      } while (pageToken);
      tree.addPage(pages.flat());
      if (tree === this.tree) this.isWhole = true;
    });
  }

  #readOnce(name: string, read: (tree: MessageTree) => Promise<void>): Promise<void> {
    const { tree } = this;
    const outcome =
      this.#reads.get(name) ??
      read(tree).then(
        () => this.changed(),
        (error) => {
          if (tree === this.tree) this.#fail(error);
        },
      );
    this.#reads.set(name, outcome);
    return outcome;
  }

  async #open(signal: AbortSignal): Promise<void> {
    const { conversationId } = this;
    const options = { signal, retryMs: Infinity };
    const page = await connection.client.getChain({ conversationId, limit: firstPage, ...withKin }, options);
    // Read second, so that it is no older than the cursor.
    const { conversation } = await connection.client.getConversation({ conversationId }, options);
    this.conversation = conversation;
    this.tree = new MessageTree();
    this.tree.addPage(page.messages, page.siblings);
    this.headId = page.headId;
    this.isWhole = false;
    this.absence = undefined;
    this.error = undefined;
    this.#cursor = page.cursor;
    this.#reads = new Map();
    this.#lastAdded = undefined;
    this.changed();
  }

  async #subscribe(options: SubscribeOptions, caughtUp: () => void): Promise<void> {
    const request = { conversationId: this.conversationId, cursor: this.#cursor };
    for await (const { frame } of connection.client.subscribe(request, options)) {
      this.changed();
      if (frame.case === "reply") this.tree.put(frame.value);
      else if (frame.case === "deltas") this.#extend(frame.value);
      else if (frame.case === "caughtUp") {
        caughtUp();
        this.#refreshSettings();
      } else if (frame.case === "event") {
        const { kind, messages, headId, cursor } = frame.value;
        if (kind === EventKind.DELETED) this.absence = "deleted";
        if (kind === EventKind.EXPIRED) this.absence = "expired";
        if (this.absence || kind === EventKind.ERASED) {
          this.#cursor = "";
          return;
        }
        for (const message of messages) this.#take(message);
        this.headId = headId;
        this.#cursor = cursor;
        this.#refreshSettings();
      }
    }
  }

  async #awaitCreation(options: SubscribeOptions, caughtUp: () => void): Promise<void> {
    this.absence ??= "missing";
    this.changed();
    const request = { conversationId: this.conversationId, wait: true };
    for await (const { frame } of connection.client.subscribe(request, options)) {
      const isWaiting = (frame.case === "caughtUp" || frame.case === "heartbeat") && !frame.value.cursor;
      if (!isWaiting) return;
      caughtUp();
    }
  }

  #take(message: Message): void {
    if (!message.sidechain && !this.tree.get(message.id)) {
      // It may have older siblings, which only the server can name.
      if (!this.isWhole && message.parentId !== this.#lastAdded) this.readChain(message.id, 1);
      this.#lastAdded = message.id;
    }
    this.tree.put(message);
  }

  #extend({ messageId, index, deltas }: ReplyDeltas): void {
    const message = this.tree.get(messageId);
    if (!message) return;
    const parts = [...message.parts];
    for (const delta of deltas) applyDelta(parts, delta);
    this.tree.put({ ...message, parts, nextDeltaIndex: index + deltas.length });
  }

  /** Events do not carry the totals, the run or the expiry. */
  readonly #refreshSettings = throttled(async () => {
    // The subscription reports what makes this fail, and asks again when it is back.
    const read = await connection.client
      .getConversation({ conversationId: this.conversationId })
      .catch(() => {});
    if (read && read.conversation?.uid === this.conversation?.uid) this.conversation = read.conversation;
    this.changed();
  }, 200);

  #fail(error: unknown): void {
    this.error = error;
    this.changed();
  }
}
