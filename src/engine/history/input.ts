import { create } from "@bufbuild/protobuf";
import {
  ConversationSchema,
  FormatSchema,
  type Message,
  MessageStatus,
  type Note,
  type ProviderFields,
  type ProviderInput,
  Role,
} from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { checkCount, checkEnum } from "../../domain/checks.js";
import { bothGiven, invalid } from "../../domain/errors.js";
import { checkMessage } from "../../domain/messages.js";
import { checkProviderFieldsList } from "../../domain/settings.js";
import { atEntry, readProvider } from "../../formats/index.js";
import { checkReferenceFormat, withAttachmentIds } from "../attachments/reference-urls.js";
import type { Draft } from "../conversations/draft.js";
import { changeSettings } from "../conversations/settings.js";

/** The checked messages of a request, however it gave them. */
export interface Input {
  readonly messages: Message[];
  readonly fields?: ProviderFields | undefined;
  readonly notes: Note[];
  /** Where each message stands in the provider's JSON. Empty for typed messages. */
  readonly paths: readonly string[];
  fieldOf(index: number): string;
}

const typedField = (index: number): string => `messages[${index}]`;

function fromProvider(provider: ProviderInput): Input {
  const { format, json, parentId, newRoot, sidechain, agentId } = provider;
  checkEnum("provider.format", FormatSchema, format, true);
  checkReferenceFormat("provider.", provider);
  const read = readProvider(format, json, limits.messagesPerRequest);
  const messages = read.messages.map((message, index) => ({
    ...(provider.mediaByReference ? withAttachmentIds(message) : message),
    ...(index === 0 && { parentId, newRoot }),
    sidechain,
    agentId: agentId || message.agentId,
  }));
  return { ...read, messages, fieldOf: (index) => read.paths[index] ?? "provider.json" };
}

function withReply(input: Input, reply: Message): Input {
  if (reply.status && reply.status !== MessageStatus.STREAMING)
    throw invalid("reply.status", "can only be streaming; put a whole message in `messages`");
  const opened = { ...reply, role: reply.role || Role.ASSISTANT, status: MessageStatus.STREAMING };
  const fieldOf = (index: number) => (index < input.messages.length ? input.fieldOf(index) : "reply");
  return { ...input, messages: [...input.messages, opened], fieldOf };
}

export function inputOf(request: { messages: Message[]; provider?: ProviderInput; reply?: Message }): Input {
  const { messages, provider, reply } = request;
  if (provider && messages.length > 0) throw bothGiven("provider", "messages");
  const given = provider ? fromProvider(provider) : { messages, notes: [], paths: [], fieldOf: typedField };
  const input = reply ? withReply(given, reply) : given;
  checkCount(provider ? "provider.json" : "messages", input.messages.length, limits.messagesPerRequest);
  try {
    for (const [index, message] of input.messages.entries()) checkMessage(input.fieldOf(index), message);
  } catch (error) {
    throw atEntry(input.paths, error);
  }
  return input;
}

/** Keeps what came beside the messages. Callers send the same tools with every turn, so mostly it is there. */
export async function keepProviderFields(draft: Draft, fields: ProviderFields): Promise<void> {
  const stored = (await draft.settings()).providerFields;
  const at = stored.findIndex(({ format }) => format === fields.format);
  if (stored[at]?.json === fields.json) return;
  const providerFields = at < 0 ? [...stored, fields] : stored.with(at, fields);
  checkProviderFieldsList("provider.json (beside the messages)", providerFields);
  await changeSettings(draft, create(ConversationSchema, { providerFields }), ["providerFields"]);
}
