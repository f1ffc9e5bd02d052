import type { MessageInitShape } from "@bufbuild/protobuf";
import type { Message, Note, Part, UsageSchema } from "../common/api.js";
import type { BlockRules, BlockWriter } from "./block-writer.js";
import type { Input } from "./input.js";
import type { Json, JsonObject } from "./json.js";
import type { MediaRules } from "./media-rules.js";
import type { Steps } from "./pace.js";
import type { Place } from "./parts.js";
import type { Signer } from "./signatures.js";
import type { ToolFormat } from "./tool-definitions.js";

/** What a provider's response object holds. */
export interface ProviderResponse {
  messages: Message[];
  /** How many alternatives it offered. */
  choices?: number;
  id: Input;
  model: Input;
  finishReason: Input;
  rawUsage: Input;
  usage: MessageInitShape<typeof UsageSchema>;
}

/** The call or the result of one of the provider's built-in tools. Both are stored as opaque blocks. */
export interface HostedToolBlock {
  id: string;
  isResult: boolean;
  /** The provider resumes such a call by itself, so it may stay open until its turn ends. */
  resumes: boolean;
}

/** What a context must obey, beyond every call having its result right after it. */
export interface Rules {
  /** Default: any id. */
  callId?: RegExp;
  /** Default: any name. */
  toolName?: RegExp;
  /** A later step may use an earlier step's call id. */
  idsMayRepeat?: boolean;
  /** The list must begin with a user message, and should end with one. */
  userFirstAndLast?: boolean;
  /** Results stay in the order in which the model saw them. Default: they follow their calls' order. */
  keepsResultOrder?: boolean;
  /** A failed call's result may hold no media. */
  textOnlyErrors?: boolean;
  /** An image must be in an image block, and nothing else may be. */
  hasImageBlocks?: boolean;
  /** A user message may not follow a tool's result, so the writer puts a reply between them. */
  replyAfterResults?: boolean;
  /** A running call's later results stay where they came. Default: only the latest is sent, next to the call. */
  takesRunningResults?: boolean;
  /** Claude is rarely behind this format, so a context has a thinking mark only once it holds thinking. */
  thinkingIsRare?: boolean;
  /** Whether a part stands in for everything before it. */
  isCompaction?(part: Part): boolean;
  /** Whether it is a compaction block that must come first. The provider itself drops what is before any other. */
  isSignedCompaction?(part: Part): boolean;
  /** Updates the provider fields that repeat the ids of a message's calls. */
  withCallIds?(message: Message, ids: ReadonlyMap<Json | undefined, string>): Message;
  /** The key under which an opaque block refers to a call in the same message. */
  callKey?: string;
  /** Undefined for an opaque block that is not part of a pair. */
  hostedToolOf?(block: Input): HostedToolBlock | undefined;
  /** The result of a built-in tool that the caller ran, with a placeholder for its output. Undefined for other blocks. */
  clearHostedResult?(block: Input, placeholder: string): JsonObject | undefined;
  /** Whether this system message is moved into the request's system prompt, wherever it stands. */
  joinsSystemPrompt?(message: Message): boolean;
  /** The request fields that define tools. */
  toolFields: readonly string[];
  media: MediaRules;
}

/** One format: its reader, its writer and its provider's rules. */
export interface Dialect extends BlockRules {
  /** The request field that lists the messages. */
  readonly listKey: string;
  /** The spellings of the request field that holds the system prompt. */
  readonly systemKeys: readonly string[];
  /** The field in which the provider's SDKs take the prompt and the tools, if their requests differ from its API's. */
  readonly sdkOptionsKey?: string;
  /** The providers whose signatures it can carry. */
  readonly signers: readonly Signer[];
  /** Neighbouring messages that other formats keep apart and this one needs merged. */
  readonly joins: readonly ("calls" | "results" | "replies")[];
  readonly rules: Rules;
  /** Undefined if it cannot define tools in JSON. */
  readonly tools: ToolFormat | undefined;
  /** For detection: whether a body, an entry of its list or a content block can only be of this format. */
  readonly recognizes: Partial<Record<"body" | "entry" | "block", (input: Input) => boolean>>;

  /** Undefined if `body` is not a response object. */
  readResponse(body: Input): ProviderResponse | undefined;
  /** Undefined if the field holds no prompt. It is then kept with the request's other fields. */
  readSystem?(prompt: Input, key: string): Message | Message[] | undefined;
  readEntry(entry: Input): Message[];
  /** Adjusts a stored reply before a context is made of it. The parts that stay must keep their `kind` objects. */
  prepare?(reply: Message, notes: Note[]): Message;
  /** Whether it can write this text, reasoning, media or opaque block in that place. */
  accepts(part: Part, place: Place, strict: boolean): boolean;
  /** The messages hold only parts that it accepts. */
  write(messages: readonly Message[], out: BlockWriter): Steps<JsonObject>;
}
