import { Code } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import { ErrorReason } from "../common/api.js";
import { type Channel, transportChannel } from "./channel.js";
import { TurnstoreError } from "./errors.js";
import { baseOf } from "./options.js";

export function fetchChannel(url: URL): Channel {
  const baseUrl = baseOf(url);
  const channel = transportChannel(createConnectTransport({ baseUrl, useBinaryFormat: true }), baseUrl);
  return {
    ...channel,
    stream(method, requests, attempt) {
      if (method.methodKind === "server_streaming") return channel.stream(method, requests, attempt);
      const message = `${method.name} streams its requests, which fetch cannot. Import the client from "turnstore/node"`;
      throw new TurnstoreError(Code.Unimplemented, message, { reason: ErrorReason.UNSUPPORTED });
    },
  };
}
