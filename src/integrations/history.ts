import {
  ErrorReason,
  type Format,
  type GetChainResponse,
  hasReason,
  type Turnstore,
} from "../client/index.js";

/** The settings that a conversation gets if a write creates it: `userId`, `title`, `ttl`… */
export type CreateSettings = Parameters<Turnstore["createConversation"]>[0]["conversation"];

interface ChainRequest {
  conversationId: string;
  leafId?: string;
  limit?: number;
  format?: Format;
  includeSiblings?: boolean;
}

/** A call's answer, or undefined if its conversation does not exist. */
export async function unlessMissing<T>(call: Promise<T>): Promise<T | undefined> {
  try {
    return await call;
  } catch (error) {
    if (hasReason(error, ErrorReason.CONVERSATION_NOT_FOUND)) return undefined;
    throw error;
  }
}

/** The pages of one chain, newest first. A conversation that does not exist has none. */
export async function* chainPages(
  client: Turnstore,
  request: ChainRequest,
): AsyncGenerator<GetChainResponse, void> {
  let page = await unlessMissing(client.getChain(request));
  while (page) {
    yield page;
    if (!page.nextPageToken) return;
    page = await client.getChain({ ...request, pageToken: page.nextPageToken });
  }
}

/** Where a write goes to follow a message. An empty id stands for the place before the first. */
export const under = (parentId: string): { parentId: string; newRoot: boolean } => ({
  parentId,
  newRoot: parentId === "",
});

/** Reads and decides again for as long as another writer gets in between. */
export async function retryOnConflict<T>(attempt: () => Promise<T>): Promise<T> {
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (!hasReason(error, ErrorReason.CONFLICT)) throw error;
    }
  }
}
