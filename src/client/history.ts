import { type ConversationService, ErrorReason, type GetChainResponse, type Message } from "../common/api.js";
import { limits } from "../common/limits.js";
import { unless } from "./errors.js";
import type { CallOptions } from "./options.js";
import type { Rpcs } from "./rpc.js";

/** The page token for the messages before this one on its chain. */
export function pageBefore(message: Message): string {
  return `before:${message.id}`;
}

/** The newest `count` messages of a chain, however many pages they take. Other fields are the first page's. */
export async function readChain(
  calls: Pick<Rpcs<typeof ConversationService>, "getChain">,
  request: { conversationId: string; leafId?: string; pageToken?: string; mediaByReference?: boolean },
  count: number,
  options?: CallOptions,
): Promise<GetChainResponse> {
  const read = (pageToken: string | undefined, wanted: number) =>
    calls.getChain({ ...request, pageToken, limit: Math.min(wanted, limits.messagesPerRequest) }, options);
  const chain = await read(request.pageToken, count);
  while (chain.nextPageToken && chain.messages.length < count) {
    const older = await read(chain.nextPageToken, count - chain.messages.length).catch(
      unless(ErrorReason.CURSOR_EXPIRED, ErrorReason.MESSAGE_NOT_FOUND),
    );
    // The conversation was erased, or made anew, between two pages.
    if (older?.uid !== chain.uid) return readChain(calls, request, count, options);
    chain.messages = older.messages.concat(chain.messages);
    chain.nextPageToken = older.nextPageToken;
  }
  return chain;
}
