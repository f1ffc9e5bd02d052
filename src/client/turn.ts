import { isMessage } from "@bufbuild/protobuf";
import {
  ConversationSchema,
  ErrorReason,
  Format,
  type GetContextRequest,
  type Message,
  OpenCalls,
  Role,
} from "../common/api.js";
import type { ProviderFormat } from "../common/formats.js";
import { fromBedrockJson, toBedrockJson } from "./bedrock.js";
import type { Calls } from "./calls.js";
import { checked } from "./check.js";
import { copy } from "./copy.js";
import type { Dispatcher } from "./dispatcher.js";
import { invalid, unless } from "./errors.js";
import type { HandleOptions } from "./handle.js";
import { readChain } from "./history.js";
import { jsonText } from "./json.js";
import { type Messages, messageList } from "./messages.js";
import { checkId, checkKeys } from "./options.js";
import type { EventOf, PipeOptions, ProviderStream } from "./provider-stream.js";
import { type ReplyRequest, startReply } from "./reply.js";
import { uniqueId } from "./rpc.js";
import { streamTurn } from "./streamed-turn.js";

export interface TurnOptions extends HandleOptions {
  /** Fail with CONFLICT if the chain changed during the model's call. Default: add the turn after the change. */
  exclusive?: boolean;
  signal?: AbortSignal;
}

/** The fields of GetContext that a turn passes on. */
const CONTEXT_KEYS = [
  "maxTokens",
  "maxMessages",
  "keepThinking",
  "keepToolResults",
  "maxToolResultTokens",
  "pinnedMessageIds",
  "cacheBreakpoints",
  "target",
  "convertTools",
] as const;

type ContextOptions = Partial<Pick<GetContextRequest, (typeof CONTEXT_KEYS)[number]>>;

/** `maxTokens` bounds the history and the input together, and `maxMessages` the history. */
export interface ProviderTurnOptions extends TurnOptions, ContextOptions {
  format: Format;
}

export interface StreamedTurnOptions<Event = unknown>
  extends ProviderTurnOptions,
    PipeOptions<Event>,
    Pick<ReplyRequest, "message" | "ifBusy" | "lease"> {
  stream: true;
}

type Id = string | null | undefined;
type Body = Record<string, unknown>;

/**
 * Loads the history, calls the model with it and the input, and commits input and output together, only if
 * the call succeeds. Returns what `callModel` returned. With no id, the store is never called.
 */
export interface Turn {
  /** With typed messages. A string is a user message going in, an assistant message coming out. */
  <Output extends Messages>(
    id: Id,
    input: Messages,
    callModel: (messages: Message[]) => Output | Promise<Output>,
    options?: TurnOptions,
  ): Promise<Output>;
  /** With a stream, which is recorded as a live reply from its first event on. Returns the reply's messages. */
  <Stream extends ProviderStream, Request = Body>(
    id: Id,
    input: string | object,
    callModel: (body: Request, context: { signal: AbortSignal }) => Stream | PromiseLike<Stream>,
    options: StreamedTurnOptions<EventOf<Stream>>,
  ): Promise<Message[]>;
  /** In a provider's format: `callModel` gets request-body fields, and returns the response or its messages. */
  <Output extends string | object, Request = Body>(
    id: Id,
    input: string | object,
    callModel: (body: Request) => Output | Promise<Output>,
    options: ProviderTurnOptions,
  ): Promise<Output>;
}

/** Where a format's request holds its messages, and how it writes one of plain text. */
interface Shape {
  list: string;
  say(role: "user" | "assistant", text: string): object;
}

const plain: Shape["say"] = (role, content) => ({ role, content });

const shapes: Record<ProviderFormat, Shape> = {
  [Format.OPENAI_CHAT]: { list: "messages", say: plain },
  [Format.OPENAI_RESPONSES]: { list: "input", say: plain },
  [Format.ANTHROPIC]: { list: "messages", say: plain },
  [Format.AI_SDK]: { list: "messages", say: plain },
  [Format.BEDROCK]: { list: "messages", say: (role, text) => ({ role, content: [{ text }] }) },
  [Format.AI_SDK_UI]: {
    list: "messages",
    say: (role, text) => ({ id: uniqueId(), role, parts: [{ type: "text", text }] }),
  },
  [Format.GEMINI]: {
    list: "contents",
    say: (role, text) => ({ role: role === "user" ? role : "model", parts: [{ text }] }),
  },
};

const typedHints = {
  user: "Append the message first and give [] as the input, or use `reply`",
  assistant: "Return the provider's response, or leave `format` out",
};

export function turnOf(dispatcher: Dispatcher, calls: Calls): Turn {
  async function turn(
    id: Id,
    input: unknown,
    callModel: (history: never, context?: { signal: AbortSignal }) => unknown,
    options: Partial<StreamedTurnOptions> = {},
  ): Promise<unknown> {
    const { format, exclusive, signal } = options;
    const formatKeys = format === undefined ? [] : ([...CONTEXT_KEYS, "stream"] as const);
    const streamKeys = format && options.stream ? (["onEvent", "message", "ifBusy", "lease"] as const) : [];
    checkKeys(options, ["create", "exclusive", "signal", "format", ...formatKeys, ...streamKeys]);
    const create = options.create && checked(ConversationSchema, options.create, "create");
    const side = format === undefined ? typedSide(calls, input) : providerSide(calls, input, format, options);
    let write: ReplyRequest | undefined;
    if (id !== undefined && id !== null) {
      checkId(id, "id");
      const read = await side.read(id, signal).catch(unless(ErrorReason.CONVERSATION_NOT_FOUND));
      const expected = exclusive && { expectedHeadId: read?.headId ?? "", expectedUid: read?.uid ?? "" };
      write = { conversationId: id, create, ...expected };
    }
    if (format && options.stream) {
      const { message, ifBusy, lease, onEvent } = options;
      const request = write && { ...write, ...side.commit([]), message, ifBusy, lease };
      const open = request && (() => startReply(dispatcher, calls, request, { signal }));
      return streamTurn((context) => callModel(side.prompt() as never, context), open, {
        format,
        onEvent,
        signal,
      });
    }
    const output = await callModel(side.prompt() as never);
    if (write) await calls.append({ ...write, ...side.commit(output) }, { signal });
    return output;
  }
  return turn as Turn;
}

/** What differs between typed messages and a provider's. */
interface Side {
  read(conversationId: string, signal?: AbortSignal): Promise<{ uid: string; headId: string }>;
  /** What has been read, then the input. The model's caller may change it freely. */
  prompt(): unknown;
  commit(output: unknown): { messages: Message[] } | { provider: { format: Format; json: string } };
}

function typedSide(calls: Calls, input: unknown): Side {
  const added = messageList(input as Messages, Role.USER, "input");
  let history: Message[] = [];
  return {
    async read(conversationId, signal) {
      const chain = await readChain(calls, { conversationId }, Number.POSITIVE_INFINITY, { signal });
      history = chain.messages;
      return chain;
    },
    prompt: () => history.concat(copy(added)),
    commit: (output) => ({
      messages: added.concat(messageList(output as Messages, Role.ASSISTANT, "output")),
    }),
  };
}

function providerSide(calls: Calls, input: unknown, format: Format, options: ContextOptions): Side {
  const shape = typeof format === "number" && format && shapes[format];
  if (!shape) throw invalid("format", "expected a Format, such as Format.OPENAI_CHAT");
  const items = (value: unknown, role: "user" | "assistant", name: string): Body[] => {
    if (typeof value === "string") return [{ ...shape.say(role, value) }];
    if (typeof value !== "object" || value === null)
      throw invalid(name, "expected a string or the provider's JSON");
    if ([value].flat().some((item) => isMessage(item)))
      throw invalid(
        name,
        `holds a typed message, but with \`format\` it is text or the provider's JSON. ${typedHints[role]}`,
      );
    if (role === "assistant" && isStream(value))
      throw invalid(
        name,
        "is a stream, or a response that is unread. Pass `stream: true`, or return its JSON",
      );
    // Some SDKs return their response as an instance of a class.
    const plain = Array.isArray(value) ? value : format === Format.AI_SDK ? aiSdkFields(value) : { ...value };
    return [JSON.parse(format === Format.BEDROCK ? toBedrockJson(plain) : jsonText(plain, name))].flat();
  };
  const added = items(input, "user", "input");
  const withInput = (history: Body) =>
    JSON.stringify({ ...history, [shape.list]: [history[shape.list] ?? [], added].flat() });
  let json: string | undefined;
  return {
    async read(conversationId, signal) {
      const context: ContextOptions = Object.fromEntries(CONTEXT_KEYS.map((key) => [key, options[key]]));
      // The SDK runs a call whose approval is in the input, so that call must stay open.
      const openCalls = added.some(answersCall) ? OpenCalls.KEEP : OpenCalls.ANSWER;
      const request = { ...context, conversationId, format, openCalls };
      const maxMessages = context.maxMessages && context.maxMessages + added.length;
      const whole = await calls
        .getContext({ ...request, maxMessages, input: { json: JSON.stringify(added) } }, { signal })
        .catch(unless(ErrorReason.CONTEXT_DOES_NOT_FIT));
      // The budgets never refuse an input: one that does not fit comes on top of them.
      const read = whole ?? (await calls.getContext(request, { signal }));
      json = whole ? read.json : withInput(JSON.parse(read.json));
      return read;
    },
    prompt: () => (format === Format.BEDROCK ? fromBedrockJson : JSON.parse)(json ?? withInput({})),
    commit: (output) => ({
      provider: { format, json: JSON.stringify(added.concat(items(output, "assistant", "output"))) },
    }),
  };
}

const isStream = (value: object): boolean =>
  value instanceof Response ||
  [value, (value as Body).stream].some((each) => Symbol.asyncIterator in Object(each));

/** A result of `generateText` has its messages behind getters, beside much that is not JSON. */
function aiSdkFields(value: object): Body {
  if (!("steps" in value)) return { ...value };
  const { response, responseMessages, totalUsage, finishReason } = value as Body;
  const { id, modelId, messages } = (response ?? {}) as Body;
  return { response: { id, modelId, messages: responseMessages ?? messages }, totalUsage, finishReason };
}

/** Whether a provider's message holds a tool result, in any format. */
function answersCall(item: Body | null): boolean {
  if (item?.role === "tool" || item?.functionResponse || item?.function_response) return true;
  if (item?.toolResult || item?.type === "tool_result" || String(item?.type).endsWith("_call_output"))
    return true;
  const blocks = item?.content ?? item?.parts;
  return Array.isArray(blocks) && blocks.some(answersCall);
}
