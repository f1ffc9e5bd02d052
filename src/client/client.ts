import { AdminService } from "../common/api.js";
import { Caller } from "./caller.js";
import { type Calls, callsOf } from "./calls.js";
import { type Channel, transportChannel } from "./channel.js";
import { ChainView, type FollowOptions } from "./follow.js";
import { checkOptions, serverUrl, type TurnstoreOptions } from "./options.js";
import { type Rpcs, rpcsOf } from "./rpc.js";

/** Every RPC under its own name, and the helpers that are built on them. */
export interface Turnstore extends Calls {
  readonly admin: Rpcs<typeof AdminService>;
  /** The active chain, again after each change. */
  follow(conversationId: string, options?: FollowOptions): ChainView;
  /** Ends subscriptions, waits for the answers to calls in flight, and closes the connections. */
  close(): Promise<void>;
}

export function createClient(options: TurnstoreOptions, connect: (url: URL) => Channel): Turnstore {
  checkOptions(options);
  const channel = options.transport ? transportChannel(options.transport) : connect(serverUrl(options.url));
  const caller = new Caller(channel, options);
  const calls = callsOf(caller);
  return {
    ...calls,
    admin: rpcsOf(caller, AdminService),
    follow: (conversationId, options) => new ChainView(calls, conversationId, options),
    close: () => caller.close(),
  };
}
