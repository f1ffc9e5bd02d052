import type { Message, Turnstore } from "../../client/node.js";
import { limits } from "../../common/limits.js";
import { pages } from "../../common/pages.js";

/** The last `limit` messages of a chain, with their sidechains, in order of arrival. */
export async function readChain(client: Turnstore, conversationId: string, limit: number, leafId?: string) {
  const messages: Message[] = [];
  /** "2 of 3", for each message that has alternatives. */
  const alternatives = new Map<string, string>();
  let cursor: string | undefined;
  let older: number | undefined;
  let wanted = limit;
  const request = { conversationId, leafId, includeSidechains: true, includeSiblings: true };
  // To the server, a limit of 0 means its default.
  const pageSize = () => Math.min(Math.max(wanted, 1), limits.messagesPerRequest);
  for await (const page of pages((pageToken) =>
    client.getChain({ ...request, pageToken, limit: pageSize() }),
  )) {
    cursor ??= page.cursor;
    older ??= Math.max(0, page.chainLength - limit);
    if (wanted === 0) break;
    for (const message of page.messages) messages.push(message);
    for (const { messageId, ids } of page.siblings) {
      alternatives.set(messageId, `alternative ${ids.indexOf(messageId) + 1} of ${ids.length}`);
    }
    wanted -= page.messages.filter((message) => !message.sidechain).length;
    if (wanted <= 0) break;
  }
  return { messages: messages.sort((a, b) => Number(a.seq - b.seq)), alternatives, cursor, older };
}
