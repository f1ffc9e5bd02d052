import { unless } from "../client/errors.js";
import { ErrorReason, type GetChainResponse, hasReason, type Turnstore } from "../client/index.js";

/** The settings that a conversation gets if a write creates it: `userId`, `title`, `ttl`… */
export type CreateSettings = Parameters<Turnstore["createConversation"]>[0]["conversation"];

/** The conversation that a write goes to. */
export interface Target {
  conversationId: string;
  runId?: string;
  create?: CreateSettings;
}

/** A call's answer, or undefined if its conversation does not exist. */
export const unlessMissing = <T>(call: Promise<T>): Promise<T | undefined> =>
  call.catch(unless(ErrorReason.CONVERSATION_NOT_FOUND));

/** The pages of one chain, newest first. A conversation that does not exist has none. */
export async function* chainPages(
  client: Turnstore,
  request: Parameters<Turnstore["getChain"]>[0],
): AsyncGenerator<GetChainResponse, void> {
  let page = await unlessMissing(client.getChain(request));
  while (page) {
    yield page;
    if (!page.nextPageToken) return;
    page = await client.getChain({ ...request, pageToken: page.nextPageToken });
  }
}

/** The fields that place a new message under `parentId`. An empty id starts a new root. */
export const under = (parentId: string): { parentId: string; newRoot: boolean } => ({
  parentId,
  newRoot: parentId === "",
});

/** Repeats a read-then-write for as long as it conflicts with another writer. */
export async function retryOnConflict<T>(attempt: () => Promise<T>): Promise<T> {
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (!hasReason(error, ErrorReason.CONFLICT)) throw error;
    }
  }
}
