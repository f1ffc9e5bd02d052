import type { UIMessage, UIMessageChunk } from "ai";
import { durationFromMs, ErrorReason, hasReason, IfBusy, Role, type Turnstore } from "../../client/index.js";
import { pages } from "../../common/pages.js";
import { type CreateSettings, unlessMissing } from "../history.js";
import type { Generate, GenerateContext } from "./answer.js";
import { answersIn, checkApprovals, claimApprovals, stale, withStoppedCallsClosed } from "./approvals.js";
import { isFile, type LoadOptions, loadingFiles, relinkMessages } from "./files.js";
import { AS_UI, holdersOf, messagesIn, readFrom, save, storedFrom } from "./messages.js";
import { type ResumeOptions, resume } from "./resume.js";
import type { StoredMessage } from "./stopped.js";
import { streamAnswer } from "./stream.js";
import { applySubmission, checkSubmission, type Submission } from "./submission.js";

export interface SaveOptions {
  /** The conversation's settings, if this call creates it. */
  create?: CreateSettings;
}

export interface ChatReplyOptions extends SaveOptions {
  /**
   * What to do while another reply is being written. Default: fail with RUN_IN_PROGRESS. An approval never
   * cancels a reply.
   */
  ifBusy?: IfBusy;
  /** How soon after this process dies its reply is marked interrupted. Default 60,000. */
  leaseMs?: number;
  /** Gets a promise for the reply's end, on a host that stops work once the response has closed. */
  waitUntil?: (stored: Promise<void>) => void;
  /** Gets a failure that came after the stream began, and may return what the browser is told. */
  onError?: (error: unknown) => string | undefined;
}

/** The versions of a message, for "2 of 3". */
export interface Alternatives {
  /** For `select`, oldest first. These are not UI message ids, which an edit does not change. */
  ids: string[];
  /** Which of them is on the active chain. */
  index: number;
}

/** `continues`: the page answers a call. Another tab may be acting on that call, so its run is left alone. */
function runRequest(
  conversationId: string,
  { create, ifBusy, leaseMs }: ChatReplyOptions,
  continues: boolean,
) {
  const lease = leaseMs === undefined ? undefined : durationFromMs(leaseMs);
  return { conversationId, create, lease, ifBusy: continues ? IfBusy.UNSPECIFIED : ifBusy };
}

function busyAsStale(error: unknown): unknown {
  return hasReason(error, ErrorReason.RUN_IN_PROGRESS)
    ? stale("Another page is continuing the answer")
    : error;
}

/** The chats of an AI SDK app. A chat's id is its conversation's. */
export class TurnstoreChats<Ui extends UIMessage = UIMessage> {
  readonly #client: Turnstore;

  constructor({ client }: { client: Turnstore }) {
    this.#client = client;
  }

  /** All the messages of the active chain, a reply in progress too. An unknown chat has none. */
  async load(chatId: string, options?: LoadOptions): Promise<StoredMessage<Ui>[]> {
    return this.#withFiles((await readFrom(this.#client, chatId)).messages, options);
  }

  /** The newest messages, or those before an earlier page. `limit` counts each step of an answer. */
  async loadPage(
    chatId: string,
    { limit = 100, pageToken, ...options }: LoadOptions & { limit?: number; pageToken?: string } = {},
  ): Promise<{ messages: StoredMessage<Ui>[]; nextPageToken: string }> {
    const request = { conversationId: chatId, limit, pageToken, ...AS_UI };
    const page = await unlessMissing(this.#client.getChain(request));
    const messages = await this.#withFiles(page ? messagesIn(page) : [], options);
    return { messages, nextPageToken: page?.nextPageToken ?? "" };
  }

  /** Only for messages that were read from the store: a posted one could name anybody's attachment. */
  #withFiles(stored: readonly UIMessage[], options?: LoadOptions): Promise<Ui[]> {
    return relinkMessages(stored as Ui[], loadingFiles(this.#client, options));
  }

  /**
   * Makes the active chain end with `messages`. If the first of them is already on the chain, earlier
   * messages are kept. Messages replaced by an edit or a regeneration stay in the tree as alternatives.
   */
  save(chatId: string, messages: readonly Ui[], { create }: SaveOptions = {}): Promise<void> {
    return save(this.#client, { conversationId: chatId, create }, messages);
  }

  /**
   * Applies what a page sent to the stored history, then stores the answer while it streams. Fails with CONFLICT,
   * and changes nothing, if the page is stale. The answer goes on to its end if the returned stream is
   * cancelled, as by a reload; `stop` ends it.
   */
  async send(
    chatId: string,
    submission: Submission<Ui>,
    generate: (context: GenerateContext, history: Ui[]) => ReturnType<Generate>,
    options: ChatReplyOptions = {},
  ): Promise<ReadableStream<UIMessageChunk>> {
    checkSubmission(submission);
    const client = this.#client;
    const { message } = submission;
    const continues = message.role === "assistant";
    for (;;) {
      // Check before the run starts, so that a stale page neither cancels a reply nor creates the chat.
      const recent = await readFrom(client, chatId, submission.parentId || message.id, 100);
      await applySubmission(client, chatId, recent.messages, submission);
      const expected = { expectedHeadId: recent.headId, expectedUid: recent.uid };
      let started = false;
      let saved = false;
      try {
        return await streamAnswer(client, {
          ...options,
          request: { ...runRequest(chatId, options, continues), ...expected },
          async prepare({ runId }) {
            started = true;
            const target = { conversationId: chatId, runId };
            const { messages } = await readFrom(client, chatId);
            const history = await applySubmission(client, chatId, messages, submission);
            await claimApprovals(client, target, history);
            await save(client, target, history.slice(-2));
            saved = true;
            // The posted files are references now.
            return message.parts.some(isFile) ? (await readFrom(client, chatId)).messages : history;
          },
          generate: async (context, history) =>
            generate(context, withStoppedCallsClosed(await this.#withFiles(history))),
        });
      } catch (error) {
        if (!saved && hasReason(error, ErrorReason.RUN_CANCELLED))
          throw stale("Another page took over the chat");
        const headMoved = !started && hasReason(error, ErrorReason.CONFLICT);
        if (!headMoved) throw continues ? busyAsStale(error) : error;
      }
    }
  }

  /**
   * As `send`, but saves `messages` whatever the store holds, so it suits a history that the server has built.
   * Only a second answer to an approval request is refused.
   */
  async reply(
    chatId: string,
    messages: readonly Ui[],
    generate: Generate,
    options: ChatReplyOptions = {},
  ): Promise<ReadableStream<UIMessageChunk>> {
    const client = this.#client;
    const continues = answersIn(messages).length > 0;
    // Check before the run starts too, so that a refused page does not cancel a reply.
    await checkApprovals(client, chatId, messages);
    return streamAnswer(client, {
      ...options,
      request: runRequest(chatId, options, continues),
      async prepare({ runId }) {
        const target = { conversationId: chatId, runId };
        await checkApprovals(client, chatId, messages);
        await claimApprovals(client, target, messages);
        await save(client, target, messages);
        return messages;
      },
      generate: (context) => generate(context),
    }).catch((error: unknown) => {
      throw continues ? busyAsStale(error) : error;
    });
  }

  /** The reply in progress, from its start and in any process, or null if there is none. */
  resume(chatId: string, options: ResumeOptions = {}): Promise<ReadableStream<UIMessageChunk> | null> {
    return resume(this.#client, chatId, options);
  }

  /** Stops the reply in progress, from any process, and keeps what it has. False if there was none. */
  async stop(chatId: string): Promise<boolean> {
    return (await unlessMissing(this.#client.cancelRun({ conversationId: chatId })))?.cancelled ?? false;
  }

  /**
   * The ids under which a message of the active chain is stored, for `updateMessage` and `redactMessage`. Those on
   * the chain come first, then the copies that an answer left when it was written again, after an approval say.
   */
  async storedIds(chatId: string, messageId: string): Promise<string[]> {
    const holders = await holdersOf(this.#client, { conversationId: chatId }, messageId);
    const ids = new Set(holders.map(({ id }) => id));
    // A user's message shares its group with its edits, which are alternatives and not copies.
    if (holders[0]?.role !== Role.ASSISTANT) return [...ids];
    const request = { conversationId: chatId, groupId: messageId, sidechain: false, mediaByReference: true };
    for await (const page of pages((pageToken) => this.#client.listMessages({ ...request, pageToken }))) {
      for (const { id } of page.messages) ids.add(id);
    }
    return [...ids];
  }

  /** The edits or regenerations of a message of the active chain, itself included. */
  async alternatives(chatId: string, messageId: string): Promise<Alternatives> {
    const [{ id, parentId }] = await storedFrom(this.#client, { conversationId: chatId }, messageId);
    // An answer that was written again, after an approval say, is still one alternative.
    const versions = new Map<string, string>();
    const request = { conversationId: chatId, parentId, sidechain: false, mediaByReference: true };
    for await (const page of pages((pageToken) => this.#client.listMessages({ ...request, pageToken }))) {
      for (const sibling of page.messages) {
        const key = (sibling.role === Role.ASSISTANT && sibling.groupId) || sibling.id;
        if (versions.get(key) !== id) versions.set(key, sibling.id);
      }
    }
    const ids = [...versions.values()];
    return { ids, index: ids.indexOf(id) };
  }

  /** Makes an alternative active, with the newest messages that followed it. */
  async select(chatId: string, alternativeId: string): Promise<void> {
    await this.#client.setHead({ conversationId: chatId, messageId: alternativeId, latestDescendant: true });
  }
}
