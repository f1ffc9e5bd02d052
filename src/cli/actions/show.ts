import { toJsonString } from "@bufbuild/protobuf";
import {
  type Conversation,
  ConversationSchema,
  type Message,
  MessageSchema,
  type Turnstore,
} from "../../client/node.js";
import { pages } from "../../common/pages.js";
import { escapeControls, type Io, print, screenOf } from "../terminal.js";
import { pluralize } from "../view/format.js";
import { Transcript } from "../view/transcript.js";
import { renderTree } from "../view/tree.js";
import { readChain } from "./read-chain.js";

interface ShowOptions {
  tree?: boolean;
  leaf?: string;
  limit?: number;
  full?: boolean;
  json?: boolean;
}

export async function show(
  client: Turnstore,
  conversationId: string,
  options: ShowOptions,
  io: Io,
): Promise<void> {
  const { conversation } = await client.getConversation({ conversationId });
  if (!conversation) throw new Error("the server's answer holds no conversation");
  const screen = screenOf(io);
  const transcript = new Transcript(screen, Boolean(io.stdout.isTTY) && !options.full);

  if (options.tree) {
    const messages: Message[] = [];
    for await (const page of pages((pageToken) => client.listMessages({ conversationId, pageToken }))) {
      messages.push(...page.messages);
    }
    if (options.json) return printAsJson(conversation, messages, io);
    await print(io.stdout, `${transcript.heading(conversation)}\n`);
    for (const line of renderTree(messages, conversation.headId, screen)) await print(io.stdout, line);
    return;
  }

  const limit = options.limit ?? Number.POSITIVE_INFINITY;
  const { messages, alternatives, older } = await readChain(client, conversationId, limit, options.leaf);
  if (options.json) return printAsJson(conversation, messages, io);
  await print(io.stdout, transcript.heading(conversation));
  if (older) await print(io.stdout, transcript.remark(pluralize(older, "earlier message")));
  for (const message of messages)
    await print(io.stdout, transcript.message(message, alternatives.get(message.id)));
  await print(io.stdout, transcript.end());
}

async function printAsJson(conversation: Conversation, messages: Message[], { stdout }: Io): Promise<void> {
  await print(
    stdout,
    `{"conversation":${escapeControls(toJsonString(ConversationSchema, conversation))},"messages":[`,
  );
  for (const [index, message] of messages.entries()) {
    await print(stdout, (index > 0 ? "," : "") + escapeControls(toJsonString(MessageSchema, message)));
  }
  await print(stdout, "]}\n");
}
