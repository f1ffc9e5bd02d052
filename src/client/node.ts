import { createClient, type Turnstore } from "./client.js";
import { GrpcChannel } from "./node/grpc-channel.js";
import type { TurnstoreOptions } from "./options.js";

export * from "./index.js";

/** A client that speaks gRPC over HTTP/2, to either port. It connects on first use. */
export function createTurnstore(options: TurnstoreOptions = {}): Turnstore {
  return createClient(options, (url) => new GrpcChannel(url));
}
