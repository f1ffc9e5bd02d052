// BatchGetChains is the server's, not the engine's, because each read in it is rate-limited and can fail alone.
import { create } from "@bufbuild/protobuf";
import {
  BatchGetChainsResponseSchema,
  ChainResultSchema,
  type ConversationService,
  type GetChainRequest,
  GetChainResponseSchema,
} from "../common/api.js";
import { limits } from "../common/limits.js";
import { checkCount, sizeText } from "../domain/checks.js";
import { overLimit } from "../domain/errors.js";
import { Encoded } from "../engine/records/encoded.js";
import type { Engine } from "../engine/types.js";
import { encode } from "../wire/index.js";
import type { ServerCall } from "./admission/call.js";
import type { Gateway } from "./admission/gateway.js";
import { bytesOf, type ServerHandlers } from "./transport/endpoint.js";
import { toWireError } from "./transport/errors.js";

export function batchGetChains(
  engine: Engine,
  gateway: Gateway,
): ServerHandlers<typeof ConversationService>["batchGetChains"] {
  async function resultOf(request: GetChainRequest, index: number, call: ServerCall): Promise<Uint8Array> {
    try {
      // The call itself has paid for the first.
      const refusal = index > 0 && gateway.rateLimit.take(call.caller.tenant);
      if (refusal) throw refusal;
      const page = bytesOf(GetChainResponseSchema, await engine.handlers.getChain(request, call));
      if (page.length <= limits.batchedPageBytes)
        return Encoded.ofField(ChainResultSchema, ChainResultSchema.field.chain, [page]).bytes;
      const limit = sizeText(limits.batchedPageBytes);
      throw overLimit(`requests[${index}]`, `gives a page of over ${limit}; read it with GetChain`);
    } catch (error) {
      call.throwIfStopped();
      gateway.report(error, call.route);
      const result = { case: "error", value: toWireError(error) } as const;
      return encode(ChainResultSchema, create(ChainResultSchema, { result }));
    }
  }

  return async ({ requests }, call) => {
    checkCount("requests", requests.length, limits.chainsPerBatch);
    const results = await Promise.all(requests.map((request, index) => resultOf(request, index, call)));
    const schema = BatchGetChainsResponseSchema;
    return Encoded.ofField(schema, schema.field.results, results);
  };
}
