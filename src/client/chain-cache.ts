import type { MessageInitShape } from "@bufbuild/protobuf";
import type { LRUCache } from "lru-cache";
import {
  ErrorReason,
  type GetChainRequest,
  GetChainRequestSchema,
  type GetChainResponse,
  type Message,
  MessageStatus,
} from "../common/api.js";
import { limits } from "../common/limits.js";
import { checked } from "./check.js";
import { copy, copyMessage } from "./copy.js";
import { hasReason } from "./errors.js";
import { pageBefore } from "./history.js";
import type { CallOptions } from "./options.js";

type GetChain = (request: GetChainRequest, options?: CallOptions) => Promise<GetChainResponse>;

interface CachedMessage {
  message: Message;
  bytes: number;
}

/** The newest messages of a chain. Immutable, so that concurrent reads can each extend it. */
interface CachedChain {
  entries: readonly CachedMessage[];
  cursor: string;
  /** The largest `limit` that this entry can answer. */
  limit: number;
}

const defaultLimit = 1_000;
/**
 * Larger chains are not cached: with their open tool calls they might exceed a page, and only the server can
 * tell where that page would end.
 */
const windowBytes = (limits.pageBytes * 3) / 4;
const entryBytes = 512;

/** GetChain that remembers the chains it has read, and asks the server only for what follows them. */
export class ChainCache {
  constructor(
    private readonly read: GetChain,
    private readonly cache: LRUCache<string, object>,
  ) {}

  async getChain(
    init: MessageInitShape<typeof GetChainRequestSchema>,
    options?: CallOptions,
  ): Promise<GetChainResponse> {
    const request = checked(GetChainRequestSchema, init);
    if (!isPlain(request)) return this.read(request, options);
    // Ids hold no line breaks, so this key cannot be another conversation's.
    const id = request.conversationId + (request.mediaByReference ? "\nby reference" : "");
    const limit = request.limit || defaultLimit;
    const window = this.cache.get(id) as CachedChain | undefined;
    let response: GetChainResponse | undefined;
    if (window && (window.limit >= limit || !window.entries[0]?.message.parentId)) {
      try {
        response = await this.read({ ...request, cursor: window.cursor }, options);
      } catch (error) {
        this.cache.delete(id);
        if (!hasReason(error, ErrorReason.CURSOR_EXPIRED)) throw error;
      }
      if (response && !response.reset) {
        if (this.#extend(id, window, response, limit)) return response;
        response = undefined;
      }
    }
    response ??= await this.read(request, options);
    response.reset = false;
    this.cache.delete(id);
    this.#keep(id, [], response, limit);
    return response;
  }

  /** Caches the newest `limit` of these entries and the response's messages. Undefined if they are too few or too large. */
  #keep(id: string, older: readonly CachedMessage[], response: GetChainResponse, limit: number) {
    const added = response.messages.map((message) => ({ message, bytes: sizeOf(message) }));
    const entries = older.concat(added).slice(-limit);
    const bytes = entries.reduce((sum, each) => sum + each.bytes, entryBytes);
    // The cache can be one message short if the head moved back past a streaming reply.
    if (bytes > windowBytes || entries.length < Math.min(limit, response.chainLength)) return undefined;
    // Not `copyMessage`: if some of its copies lived long, V8 would allocate all of them in old space.
    for (const entry of added) entry.message = copy(entry.message);
    this.cache.set(id, { entries, cursor: response.cursor, limit }, { size: bytes });
    return entries;
  }

  /** Adds the cached messages to a response that holds only new ones. False if the two do not join up. */
  #extend(id: string, window: CachedChain, response: GetChainResponse, limit: number): boolean {
    const lastIsResent = window.entries.at(-1)?.message.status === MessageStatus.STREAMING;
    const kept = lastIsResent ? window.entries.slice(0, -1) : window.entries;
    const expectedParentId = kept.at(-1)?.message.id ?? window.entries[0]?.message.parentId ?? "";
    if ((response.messages[0]?.parentId ?? response.headId) !== expectedParentId) return false;
    const entries = this.#keep(id, kept, response, Math.max(limit, window.limit));
    if (!entries) return false;
    response.messages = entries.slice(-limit).map(({ message }) => copyMessage(message));
    const first = response.messages[0];
    response.nextPageToken = first?.parentId ? pageBefore(first) : "";
    return true;
  }
}

function isPlain(request: GetChainRequest): boolean {
  const { pageToken, leafId, cursor, includeSidechains, includeSiblings, format } = request;
  return !(pageToken || leafId || cursor || includeSidechains || includeSiblings || format);
}

const beyondAscii = /[\u0080-\uffff]/;
const fieldBytes = 12;

/** An upper bound on the encoded size, which also approximates the size in memory. */
function sizeOf(value: unknown): number {
  if (typeof value === "string") return fieldBytes + value.length * (beyondAscii.test(value) ? 3 : 1);
  if (typeof value !== "object" || value === null) return fieldBytes;
  if (value instanceof Uint8Array) return fieldBytes + value.length;
  let size = fieldBytes;
  for (const child of Object.values(value)) size += sizeOf(child);
  return size;
}
