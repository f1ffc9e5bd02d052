import type { MessageInitShape } from "@bufbuild/protobuf";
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

export function callsOf(dispatcher: Dispatcher, cacheBytes = 32 * 1024 * 1024): Calls {
  const conversations = rpcsOf(dispatcher, ConversationService);
  const cache = new ChainCache(conversations.getChain, cacheBytes);
  return {
    ...conversations,
    getChain:
      cacheBytes > 0 ? (request, options) => cache.getChain(request, options) : conversations.getChain,
    ...rpcsOf(dispatcher, StateService),
    ...rpcsOf(dispatcher, UsageService),
    ...rpcsOf(dispatcher, SearchService),
    ...rpcsOf(dispatcher, DocumentService),
    subscribe: (request, options) => subscribe(dispatcher, request, options),
    watchConversations: (request, options) => watchConversations(dispatcher, request, options),
  };
}
