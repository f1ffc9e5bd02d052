import { create, type MessageInitShape } from "@bufbuild/protobuf";
import {
  type AppendRequest,
  type AppendRequestSchema,
  type AppendResponse,
  ConversationSchema,
  ErrorReason,
  type Message,
  MessageSchema,
  type OpenToolCall,
  type PartSchema,
  Role,
  type StateChangeResult,
  type UsageTotals,
  UsageTotalsSchema,
  type WorkingState,
  WorkingStateSchema,
} from "../common/api.js";
import type { Calls } from "./calls.js";
import { type ChangeMethods, changeMethods, type StateChangeInit } from "./changes.js";
import { checked } from "./check.js";
import { copy } from "./copy.js";
import { unless } from "./errors.js";
import { readChain } from "./history.js";
import { type Messages, messageList } from "./messages.js";
import { checkId, checkKeys } from "./options.js";

export interface HandleOptions {
  /** The settings to use if a write creates the conversation. */
  create?: MessageInitShape<typeof ConversationSchema>;
}

/** A conversation at one version. One that does not exist is empty, at version 0. */
export interface LoadedConversation {
  /** The whole active chain, oldest first. */
  messages: Message[];
  openToolCalls: OpenToolCall[];
  state: WorkingState;
  usage: UsageTotals;
  uid: string;
  version: bigint;
  headId: string;
}

interface Snapshot {
  loaded: LoadedConversation;
  /** Of the read that gave the messages. */
  cursor: string;
}

type AppendFields = Omit<
  Exclude<MessageInitShape<typeof AppendRequestSchema>, AppendRequest>,
  "conversationId" | "messages" | "provider"
>;

type Content = string | MessageInitShape<typeof PartSchema>[];

export interface MessageChanges {
  parts?: Content;
  metadataJson?: string;
  labels?: Record<string, string>;
}

const MESSAGE_CHANGES = ["parts", "metadataJson", "labels"] as const;

const partsOf = (content: Content | undefined) =>
  typeof content === "string" ? [{ kind: { case: "text" as const, value: content } }] : content;

/** One conversation, which the first write creates. */
export interface ConversationHandle extends ChangeMethods {
  readonly id: string;
  /**
   * A snapshot, kept until this handle writes or is invalidated, or until anyone updates or redacts a message.
   * Others' appends and state changes are not seen before then.
   */
  load(): Promise<LoadedConversation>;
  invalidate(): void;
  /** A string is a user message. */
  append(messages: Messages, fields?: AppendFields): Promise<AppendResponse>;
  /** Replaces the fields that are given, empty ones too. A string is one text part. */
  updateMessage(messageId: string, changes: MessageChanges): Promise<Message | undefined>;
  /** Replaces a message's content for good, in every branch too. With no replacement, deletes the message. */
  redactMessage(messageId: string, replacement?: Content): Promise<Message | undefined>;
  /** Applies several changes, all or none. */
  update(changes: StateChangeInit[]): Promise<StateChangeResult[]>;
  /** A variable's value, from the snapshot of `load()`; undefined if it is not set. */
  getVariable(name: string): Promise<unknown>;
}

/** The run that a handle's writes belong to. */
export interface RunContext {
  runId: string;
  retryMs: number;
  write<T>(send: () => Promise<T>): Promise<T>;
}

export function conversationHandle(
  calls: Calls,
  conversationId: string,
  options: HandleOptions = {},
  run?: RunContext,
): ConversationHandle {
  checkId(conversationId, "conversationId");
  checkKeys(options, ["create"]);
  const settings = options.create && checked(ConversationSchema, options.create, "create");
  const common = { create: settings, runId: run?.runId };
  const callOptions = run && { retryMs: run.retryMs };
  let cached: Promise<Snapshot> | undefined;

  const invalidate = () => {
    cached = undefined;
  };

  async function write<T>(send: () => Promise<T>): Promise<T> {
    try {
      return await (run ? run.write(send) : send());
    } finally {
      // Also after a failure: the write may have been applied, or may have failed because the cache is stale.
      invalidate();
    }
  }

  function snapshot(): Promise<Snapshot> {
    const reading: Promise<Snapshot> =
      cached ??
      read(calls, conversationId).catch((error: unknown) => {
        if (cached === reading) invalidate();
        throw error;
      });
    cached = reading;
    return reading;
  }

  async function load(): Promise<LoadedConversation> {
    // A read that began before this call may have missed a redaction, even if it has not ended yet.
    const earlier = cached;
    if (earlier && (await isRevised(calls, conversationId, await earlier)) && cached === earlier)
      invalidate();
    return copy((await snapshot()).loaded);
  }

  async function update(changes: StateChangeInit[]): Promise<StateChangeResult[]> {
    return (await write(() => calls.updateState({ ...common, conversationId, changes }, callOptions)))
      .results;
  }

  return {
    ...changeMethods(update),
    id: conversationId,
    load,
    invalidate,
    update,
    async append(input, fields) {
      const messages = messageList(input, Role.USER, "messages");
      return write(() => calls.append({ ...common, ...fields, conversationId, messages }, callOptions));
    },
    async updateMessage(id, changes) {
      checkKeys(changes, MESSAGE_CHANGES);
      const given = MESSAGE_CHANGES.filter((name) => changes[name] !== undefined);
      const updateMask = { paths: given.map((name) => MessageSchema.field[name].name) };
      const message = { ...changes, id, parts: partsOf(changes.parts) };
      return (await write(() => calls.updateMessage({ conversationId, message, updateMask }, callOptions)))
        .message;
    },
    async redactMessage(messageId, replacement) {
      const request = { conversationId, messageId, parts: partsOf(replacement) };
      return (await write(() => calls.redactMessage(request, callOptions))).message;
    },
    // Uses a read, because the state change of this name would raise the version.
    async lookUpFormField(name) {
      checkId(name, "name");
      const { state } = await calls.getState({ conversationId });
      return state?.formFields.find((field) => field.name === name)?.callId ?? "";
    },
    async getVariable(name) {
      const variable = (await snapshot()).loaded.state.variables.find((each) => each.name === name);
      return variable && JSON.parse(variable.valueJson);
    },
  };
}

const unlessGone = unless(
  ErrorReason.CONVERSATION_NOT_FOUND,
  ErrorReason.MESSAGE_NOT_FOUND,
  ErrorReason.CURSOR_EXPIRED,
);

/** Whether a snapshot's messages may have been updated, redacted or removed. If not, the server sends none. */
async function isRevised(
  calls: Calls,
  conversationId: string,
  { loaded, cursor }: Snapshot,
): Promise<boolean> {
  if (loaded.headId === "") return false;
  const request = { conversationId, leafId: loaded.headId, cursor, limit: 1, mediaByReference: true };
  const page = await calls.getChain(request).catch(unlessGone);
  return !page || page.reset;
}

async function read(calls: Calls, conversationId: string): Promise<Snapshot> {
  const chainTo = (leafId?: string) =>
    readChain(calls, { conversationId, leafId }, Number.POSITIVE_INFINITY).catch(unlessGone);
  for (;;) {
    const [working, newest] = await Promise.all([calls.getState({ conversationId }), chainTo()]);
    const { uid, version, headId } = working;
    // A write may have come between the two reads. The state's head says which chain goes with it.
    const chain = headId === "" ? undefined : newest?.headId === headId ? newest : await chainTo(headId);
    if (headId !== "" && chain?.uid !== uid) continue;
    const loaded = {
      messages: chain?.messages ?? [],
      openToolCalls: chain?.openToolCalls ?? [],
      state: create(WorkingStateSchema, working.state),
      usage: create(UsageTotalsSchema, working.usage),
      uid,
      version,
      headId,
    };
    return { loaded, cursor: chain?.cursor ?? "" };
  }
}
