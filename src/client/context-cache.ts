import type { MessageInitShape } from "@bufbuild/protobuf";
import type { LRUCache } from "lru-cache";
import type { GetContextRequestSchema, GetContextResponse } from "../common/api.js";
import type { CallOptions } from "./options.js";

type GetContext = (
  request: MessageInitShape<typeof GetContextRequestSchema>,
  options?: CallOptions,
) => Promise<GetContextResponse>;

interface HeldContext {
  contextId: string;
  pieces: string[];
}

/** A GetContext that keeps the pieces of each conversation's last context, and is sent only those that are new. */
export function cachingContexts(getContext: GetContext, held: LRUCache<string, object>): GetContext {
  return async (request, options) => {
    if (!request || request.previousContextId !== undefined) return getContext(request, options);
    // An id holds no control character, so no chain has this key.
    const key = `${request.conversationId}\n${request.agentId ?? ""}\n${request.format}`;
    const previous = held.get(key) as HeldContext | undefined;
    const response = await getContext({ ...request, previousContextId: previous?.contextId ?? "" }, options);
    const { contextId } = response;
    if (!contextId) return response;
    const pieces: string[] = [];
    for (const { json, copyFrom, copyCount } of response.pieces) {
      if (copyCount === 0) pieces.push(json);
      else
        for (const piece of previous?.pieces.slice(copyFrom, copyFrom + copyCount) ?? []) pieces.push(piece);
    }
    const json = pieces.join("");
    held.set(key, { contextId, pieces }, { size: json.length });
    return { ...response, json, pieces: [], contextId: "" };
  };
}
