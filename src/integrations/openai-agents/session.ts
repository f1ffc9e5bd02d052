import { base64Encode } from "@bufbuild/protobuf/wire";
import type {
  AgentInputItem,
  SessionHistoryRewriteArgs,
  SessionHistoryRewriteAwareSession,
  SessionHistoryTransactionArgs,
  SessionHistoryTransactionAwareSession,
} from "@openai/agents-core";
import {
  Code,
  change,
  ErrorReason,
  hasReason,
  type Message,
  type MessageInit,
  type Turnstore,
  TurnstoreError,
} from "../../client/index.js";
import { limits } from "../../common/limits.js";
import { type CreateSettings, chainPages, retryOnConflict, under, unlessMissing } from "../history.js";
import { canonicalJson, commonPrefix, sameJson } from "../json.js";
import { inlineAttachments } from "../media.js";
import { opaqueMessage, toItems, toMessage } from "./items.js";

export interface TurnstoreSessionOptions {
  client: Turnstore;
  /** The conversation's id. Default: a new one. */
  sessionId?: string;
  /** The conversation's settings, if this session creates it. */
  create?: CreateSettings;
}

/** The newest items of a history, oldest first, each beside the message that holds it. */
interface Tail {
  headId: string;
  items: AgentInputItem[];
  holders: Message[];
}

/** Changes whenever the session is cleared, so that earlier operation ids can be used again. */
const EPOCH = "openai-agents.epoch";
const LAST_OPERATION = "openai-agents.last-operation";

async function digest(value: unknown): Promise<string> {
  const hash = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(canonicalJson(value)));
  return base64Encode(new Uint8Array(hash), "url");
}

/** The messages of a rewritten history. A result whose call the rewrite took away is kept opaque. */
function rewritten(history: AgentInputItem[], from: number): MessageInit[] {
  const openCalls = new Map<string, number>();
  return history.flatMap((item, index) => {
    let orphan = false;
    if (item.type === "function_call" || item.type === "function_call_result") {
      const open = (openCalls.get(item.callId) ?? 0) + (item.type === "function_call" ? 1 : -1);
      orphan = open < 0;
      if (!orphan) openCalls.set(item.callId, open);
    }
    if (index < from) return [];
    return orphan ? opaqueMessage(item) : toMessage(item);
  });
}

/** An OpenAI Agents SDK session whose history is one conversation's active chain. */
export class TurnstoreSession
  implements SessionHistoryTransactionAwareSession, SessionHistoryRewriteAwareSession
{
  readonly #client: Turnstore;
  readonly #conversationId: string;
  /** The fields of a write that may create the conversation. */
  readonly #target: { conversationId: string; create: CreateSettings };

  constructor({ client, sessionId = crypto.randomUUID(), create }: TurnstoreSessionOptions) {
    // To Append, an empty id means a new conversation each time.
    if (!sessionId) throw new TypeError("sessionId is empty; give the conversation's id, or leave it out");
    this.#client = client;
    this.#conversationId = sessionId;
    this.#target = { conversationId: sessionId, create };
  }

  async getSessionId(): Promise<string> {
    return this.#conversationId;
  }

  async getItems(limit = Number.POSITIVE_INFINITY): Promise<AgentInputItem[]> {
    return limit >= 1 ? (await this.#tail(limit)).items.slice(-limit) : [];
  }

  async addItems(items: AgentInputItem[]): Promise<void> {
    if (items.length > 0) await this.#append(items);
  }

  /** Takes the newest item off the chain. It stays in the tree. */
  popItem(): Promise<AgentInputItem | undefined> {
    return retryOnConflict(async () => {
      const tail = await this.#tail(1);
      if (tail.items.length > 0) await this.#replaceFrom(tail, tail.items.length - 1, []);
      return tail.items.at(-1);
    });
  }

  /** Erases every message, those that were popped or replaced too. The conversation's settings stay. */
  async clearSession(): Promise<void> {
    await unlessMissing(
      this.#client.replaceMessages({
        conversationId: this.#conversationId,
        mustExist: true,
        erase: true,
        stateChanges: [change.setVariable(EPOCH, crypto.randomUUID())],
      }),
    );
  }

  /** Starts a new chain in one commit. What was compacted stays in the tree. */
  async replaceHistoryWithCompaction(items: AgentInputItem[]): Promise<void> {
    await this.#client.replaceMessages({ ...this.#target, messages: rewritten(items, 0) });
  }

  async applyHistoryMutations({ mutations }: SessionHistoryRewriteArgs): Promise<void> {
    await retryOnConflict(async () => {
      const tail = await this.#tail(Number.POSITIVE_INFINITY);
      let history = tail.items;
      for (const { callId, replacement } of mutations) {
        const isTarget = (item: AgentInputItem) => item.type === "function_call" && item.callId === callId;
        const first = history.findIndex(isTarget);
        history = history.flatMap((item, index) =>
          index === first ? replacement : isTarget(item) ? [] : item,
        );
      }
      const kept = commonPrefix(tail.items, history);
      if (kept < tail.items.length) await this.#replaceFrom(tail, kept, rewritten(history, kept));
    });
  }

  async applyHistoryTransaction({ operationId, transaction }: SessionHistoryTransactionArgs): Promise<void> {
    if (!operationId?.trim()) throw new TypeError("operationId is empty; give one that a retry will repeat");
    const { state } = await this.#client.getState({ conversationId: this.#conversationId });
    const epoch = state?.variables.find(({ name }) => name === EPOCH)?.valueJson;
    const requestId = await digest([epoch, operationId]);
    if (transaction.type === "append_items" && transaction.items.length > 0) {
      return this.#append(transaction.items, requestId);
    }
    // The write below includes the current head, so a retry would not be an identical request. It therefore
    // uses an id derived from the whole transaction, and a separate write ties the operation id to that
    // transaction.
    const transactionId = await digest([requestId, transaction]);
    const changes = [change.setVariable(LAST_OPERATION, transactionId)];
    const bindOperation = () => this.#client.updateState({ ...this.#target, requestId, changes });
    if (transaction.type === "append_items") return void (await bindOperation());
    const { expectedSuffix, replacement } = transaction;
    const messages = replacement.map(toMessage);
    await retryOnConflict(async () => {
      const tail = await this.#tail(Math.max(1, expectedSuffix.length));
      if (await this.#wasApplied(transactionId)) return;
      const from = tail.items.length - expectedSuffix.length;
      if (from < 0 || !sameJson(tail.items.slice(from), expectedSuffix)) {
        const problem = "The session's history no longer ends with the transaction's expectedSuffix";
        throw new TurnstoreError(Code.FailedPrecondition, problem);
      }
      await bindOperation();
      await this.#replaceFrom(tail, from, messages, transactionId);
    });
  }

  /** Looks a request id up with a write that must fail: the server checks request ids before preconditions. */
  async #wasApplied(requestId: string): Promise<boolean> {
    try {
      await this.#client.setHead({ conversationId: this.#conversationId, requestId, expectedVersion: 0n });
    } catch (error) {
      if (hasReason(error, ErrorReason.REQUEST_ID_REUSED)) return true;
      if (!hasReason(error, ErrorReason.CONFLICT, ErrorReason.CONVERSATION_NOT_FOUND)) throw error;
    }
    return false;
  }

  async #append(items: AgentInputItem[], requestId?: string): Promise<void> {
    const messages = items.map(toMessage);
    await this.#client.append({ ...this.#target, requestId, messages });
  }

  /** Puts `replacement` in place of the items from `from` on, unless the head has moved since the read. */
  async #replaceFrom(
    tail: Tail,
    from: number,
    replacement: MessageInit[],
    requestId?: string,
  ): Promise<void> {
    const holder = tail.holders[from];
    // Another writer's message may hold several items, and those before the cut stay.
    const kept = holder ? tail.items.slice(tail.holders.indexOf(holder), from) : [];
    const [first, ...others] = [...kept.map(toMessage), ...replacement];
    const parentId = holder?.parentId ?? tail.headId;
    const write = { conversationId: this.#conversationId, requestId, expectedHeadId: tail.headId };
    await (first
      ? this.#client.append({ ...write, messages: [{ ...first, ...under(parentId) }, ...others] })
      : this.#client.setHead({ ...write, messageId: parentId }));
  }

  /** At least `count` items, if there are so many. */
  async #tail(count: number): Promise<Tail> {
    const tail: Tail = { headId: "", items: [], holders: [] };
    const limit = Math.min(Math.ceil(count), limits.messagesPerRequest);
    const request = { conversationId: this.#conversationId, limit };
    for await (const { messages, headId } of chainPages(this.#client, request)) {
      for (const { parts } of messages) await inlineAttachments(this.#client, parts);
      const held = messages.flatMap((holder) => toItems(holder).map((item) => ({ item, holder })));
      tail.headId ||= headId;
      tail.items = held.map(({ item }) => item).concat(tail.items);
      tail.holders = held.map(({ holder }) => holder).concat(tail.holders);
      nameResults(tail.items);
      if (tail.items.length >= count && !tail.items.slice(-count).some(lacksName)) break;
    }
    return tail;
  }
}

const lacksName = (item: AgentInputItem): boolean => item.type === "function_call_result" && item.name === "";

/** Most providers' results do not repeat their tool's name, which the SDK's do. */
function nameResults(items: AgentInputItem[]): void {
  const names = new Map<string, string>();
  for (const item of items) {
    if (item.type === "function_call") names.set(item.callId, item.name);
    if (item.type === "function_call_result") item.name ||= names.get(item.callId) ?? "";
  }
}
