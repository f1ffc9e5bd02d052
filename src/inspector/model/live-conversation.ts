import { unless } from "../../client/errors.js";
import {
  type Conversation,
  ErrorReason,
  type Event,
  EventKind,
  type GetChainResponse,
  hasReason,
  type Message,
  type ReplyDeltas,
  RunState,
  type SubscribeOptions,
} from "../../client/index.js";
import { withDeltas } from "../../common/deltas.js";
import { pages } from "../../common/pages.js";
import { connection } from "./connection.js";
import { isMissing } from "./errors.js";
import { LiveModel } from "./live-model.js";
import { throttled } from "./observable.js";
import { MessageTree } from "./tree.js";

const firstPage = 100;
const laterPages = 500;
const stopLabels: Partial<Record<RunState, string>> = {
  [RunState.CANCELLED]: "cancelled",
  [RunState.LAPSED]: "interrupted",
};
const withRelated = { includeSidechains: true, includeSiblings: true };

/** A conversation kept up to date by a subscription. Older messages are loaded on demand. */
export class LiveConversation extends LiveModel {
  conversation: Conversation | undefined;
  tree = new MessageTree();
  headId = "";
  /** Whether every message has been loaded. */
  isFullyLoaded = false;
  absence: "missing" | "deleted" | "expired" | undefined;
  /** How runs were stopped, by the message that was the head at the time. */
  stoppedRuns = new Map<string, string>();
  readonly #lifetime = new AbortController();
  /** Empty when the conversation must be reloaded. */
  #cursor = "";
  /** The reads made for the current tree, so that none is repeated. */
  #reads = new Map<string, Promise<void>>();
  /** The last main-chain message that an event added. All its children will come by event too. */
  #lastAdded: string | undefined;

  /** What every read of messages begins with. Attachments are fetched when they are seen. */
  readonly #base: { conversationId: string; mediaByReference: true };

  constructor(private readonly conversationId: string) {
    super();
    this.#base = { conversationId, mediaByReference: true };
  }

  get isDamaged(): boolean {
    return hasReason(this.error, ErrorReason.DATA_LOSS);
  }

  /** Follows the conversation, even if its id is deleted and created again. A later call resumes. */
  follow(signal: AbortSignal): Promise<void> {
    return this.stream(signal, async (options, caughtUp) => {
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
  }

  /** Ends the reads that are under way. */
  close(): void {
    this.#lifetime.abort();
  }

  /** Reads the page of a chain that ends at this message. */
  readChain(leafId: string, limit = laterPages): void {
    if (!leafId) return;
    this.#readOnce(`${limit} up to ${leafId}`, async (tree, signal) => {
      const request = { ...this.#base, leafId, limit, ...withRelated };
      this.#addChainPage(tree, await connection.client.getChain(request, { signal }));
    });
  }

  readAll(): Promise<void> {
    return this.#readOnce("all", async (tree, signal) => {
      tree.addPage(await this.#listMessages(signal));
      if (tree === this.tree) this.isFullyLoaded = true;
    });
  }

  /** Reads every sidechain message, including those under messages that are not loaded. */
  readSidechains(): void {
    if (this.isFullyLoaded) return;
    this.#readOnce("sidechains", async (tree, signal) =>
      tree.addPage(await this.#listMessages(signal, true)),
    );
  }

  /** Fills `stoppedRuns` from the event log. A run that stops between two messages marks neither of them. */
  readStoppedRuns(): void {
    this.#readOnce("stopped runs", async (tree, signal) => {
      const request = { ...this.#base, fromBeginning: true, stopWhenCaughtUp: true, skipDeltas: true };
      let headId = "";
      for await (const { frame } of connection.client.subscribe(request, { signal })) {
        if (tree !== this.tree) return;
        if (frame.case !== "event") continue;
        this.#noteStoppedRun(frame.value, headId);
        headId = frame.value.headId;
      }
    });
  }

  #noteStoppedRun({ runs }: Event, headBefore: string): void {
    const label = runs.map(({ state }) => stopLabels[state]).find(Boolean);
    if (label) this.stoppedRuns = new Map(this.stoppedRuns).set(headBefore, label);
  }

  async #listMessages(signal: AbortSignal, sidechain?: boolean): Promise<Message[]> {
    const request = { ...this.#base, sidechain, pageSize: 5000 };
    const read = (pageToken: string) => connection.client.listMessages({ ...request, pageToken }, { signal });
    const messages: Message[] = [];
    for await (const page of pages(read)) messages.push(...page.messages);
    return messages;
  }

  #addChainPage(tree: MessageTree, { messages, siblings, nextPageToken }: GetChainResponse): void {
    tree.addPage(messages, siblings);
    // A sub-agent called here may continue an older sidechain. The page then has a message without its
    // parent or, if that sidechain is under an alternative, a gap in seq.
    const span = Number((messages.at(-1)?.seq ?? 0n) - (messages[0]?.seq ?? 0n)) + 1;
    const hasGap = nextPageToken !== "" && span > messages.length;
    if (hasGap || messages.some((message) => this.#isDetachedSidechain(message))) this.readSidechains();
  }

  #isDetachedSidechain({ sidechain, parentId }: Message): boolean {
    return sidechain && parentId !== "" && !this.tree.get(parentId);
  }

  #readOnce(name: string, read: (tree: MessageTree, signal: AbortSignal) => Promise<void>): Promise<void> {
    const { tree } = this;
    const { signal } = this.#lifetime;
    const attempt = () =>
      read(tree, signal).catch((error) => {
        // After a reload, the failure no longer matters.
        if (tree === this.tree) throw error;
      });
    const outcome = this.#reads.get(name) ?? this.load(name, signal, attempt);
    this.#reads.set(name, outcome);
    return outcome;
  }

  async #open(signal: AbortSignal): Promise<void> {
    const { conversationId } = this;
    const options = { signal };
    const page = await connection.client.getChain(
      { ...this.#base, limit: firstPage, ...withRelated },
      options,
    );
    // Read second, so that it is no older than the cursor.
    const { conversation } = await connection.client.getConversation({ conversationId }, options);
    this.conversation = conversation;
    this.tree = new MessageTree();
    this.headId = page.headId;
    this.isFullyLoaded = false;
    this.absence = undefined;
    this.stoppedRuns = new Map();
    this.errors.clear();
    this.#cursor = page.cursor;
    this.#reads = new Map();
    this.#lastAdded = undefined;
    this.#addChainPage(this.tree, page);
    this.changed();
  }

  async #subscribe(options: SubscribeOptions, caughtUp: () => void): Promise<void> {
    const request = { ...this.#base, cursor: this.#cursor };
    for await (const { frame } of connection.client.subscribe(request, options)) {
      this.changed();
      if (frame.case === "reply") this.tree.put(frame.value);
      else if (frame.case === "deltas") this.#applyDeltas(frame.value);
      else if (frame.case === "caughtUp") {
        caughtUp();
        this.#refreshConversation();
      } else if (frame.case === "event") {
        const { kind, messages, messageId, headId, cursor } = frame.value;
        if (kind === EventKind.DELETED) this.absence = "deleted";
        if (kind === EventKind.EXPIRED) this.absence = "expired";
        if (this.absence || kind === EventKind.ERASED) {
          this.#cursor = "";
          return;
        }
        for (const message of messages) {
          if (message.id === messageId) this.tree.revise(message);
          else this.#addFromEvent(message);
        }
        this.#noteStoppedRun(frame.value, this.headId);
        this.headId = headId;
        this.#cursor = cursor;
        this.#refreshConversation();
      }
    }
  }

  async #awaitCreation(options: SubscribeOptions, caughtUp: () => void): Promise<void> {
    this.absence ??= "missing";
    this.changed();
    const request = { ...this.#base, wait: true };
    for await (const { frame } of connection.client.subscribe(request, options)) {
      const isWaiting = (frame.case === "caughtUp" || frame.case === "heartbeat") && !frame.value.cursor;
      if (!isWaiting) return;
      caughtUp();
    }
  }

  #addFromEvent(message: Message): void {
    if (!message.sidechain && !this.tree.get(message.id)) {
      // It may have older siblings, which only the server can name.
      if (!this.isFullyLoaded && message.parentId !== this.#lastAdded) this.readChain(message.id, 1);
      this.#lastAdded = message.id;
    }
    if (this.#isDetachedSidechain(message)) this.readSidechains();
    this.tree.put(message);
  }

  #applyDeltas(frame: ReplyDeltas): void {
    const held = this.tree.get(frame.messageId);
    const grown = held && withDeltas(held, frame);
    if (grown) this.tree.put(grown);
  }

  /** Events do not carry the totals, the run or the expiry. */
  readonly #refreshConversation = throttled(() => {
    const { signal } = this.#lifetime;
    return this.load("conversation", signal, async () => {
      // The subscription reports a deletion.
      const read = await connection.client
        .getConversation({ conversationId: this.conversationId }, { signal })
        .catch(unless(ErrorReason.CONVERSATION_NOT_FOUND));
      if (read && read.conversation?.uid === this.conversation?.uid) this.conversation = read.conversation;
    });
  }, 200);
}
