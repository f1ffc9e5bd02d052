import type { MessageInitShape } from "@bufbuild/protobuf";
import { LRUCache } from "lru-cache";
import {
  ConversationService,
  DocumentService,
  SearchService,
  StateService,
  type SubscribeRequestSchema,
  type SubscribeResponse,
  UsageService,
  type WatchConversationsRequestSchema,
  type WatchConversationsResponse,
} from "../common/api.js";
import { ChainCache } from "./chain-cache.js";
import { cachingContexts } from "./context-cache.js";
import type { Dispatcher } from "./dispatcher.js";
import { type Rpcs, rpcsOf } from "./rpc.js";
import { type SubscribeOptions, subscribe, watchConversations } from "./subscribe.js";

/** Every RPC but AdminService's. */
export interface Calls
  extends Omit<Rpcs<typeof ConversationService>, "subscribe" | "watchConversations">,
    Rpcs<typeof SearchService>,
    Rpcs<typeof StateService>,
    Rpcs<typeof UsageService>,
    Rpcs<typeof DocumentService> {
  /**
   * A conversation's frames, across lost connections and restarts: each event whole, once and in order.
   * After each reconnection a caught-up mark comes again, and so does a reply in progress.
   */
  subscribe(
    request: MessageInitShape<typeof SubscribeRequestSchema>,
    options?: SubscribeOptions,
  ): AsyncGenerator<SubscribeResponse, void>;
  /** Which conversations changed or were deleted, across lost connections and restarts. */
  watchConversations(
    request?: MessageInitShape<typeof WatchConversationsRequestSchema>,
    options?: SubscribeOptions,
  ): AsyncGenerator<WatchConversationsResponse, void>;
}

/** The reads that ask only for what is new. They share one cache. */
function cachedReads(
  { getChain, getContext }: Rpcs<typeof ConversationService>,
  bytes: number,
): Pick<Calls, "getChain" | "getContext"> {
  const cache = new LRUCache<string, object>({
    maxSize: Math.min(Math.ceil(bytes), Number.MAX_SAFE_INTEGER),
  });
  const chains = new ChainCache(getChain, cache);
  return {
    getChain: (request, options) => chains.getChain(request, options),
    getContext: cachingContexts(getContext, cache),
  };
}

export function callsOf(dispatcher: Dispatcher, cacheBytes = 32 * 1024 * 1024): Calls {
  const conversations = rpcsOf(dispatcher, ConversationService);
  return {
    ...conversations,
    ...(cacheBytes > 0 && cachedReads(conversations, cacheBytes)),
    ...rpcsOf(dispatcher, StateService),
    ...rpcsOf(dispatcher, UsageService),
    ...rpcsOf(dispatcher, SearchService),
    ...rpcsOf(dispatcher, DocumentService),
    subscribe: (request, options) => subscribe(dispatcher, request, options),
    watchConversations: (request, options) => watchConversations(dispatcher, request, options),
  };
}
