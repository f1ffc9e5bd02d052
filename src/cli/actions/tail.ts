import { toJsonString } from "@bufbuild/protobuf";
import {
  ErrorReason,
  type Event,
  EventKind,
  hasReason,
  type Message,
  MessageSchema,
  MessageStatus,
  type SubscribeResponse,
  SubscribeResponseSchema,
  type Turnstore,
} from "../../client/node.js";
import { withDeltas } from "../../common/deltas.js";
import { type Io, print, printJson, printNote, screenOf } from "../terminal.js";
import { Transcript } from "../view/transcript.js";
import { readChain } from "./read-chain.js";

interface TailOptions {
  limit: number;
  full?: boolean;
  json?: boolean;
}

/** Follows a conversation until it is deleted or expires. */
export async function tail(
  client: Turnstore,
  conversationId: string,
  options: TailOptions,
  io: Io,
): Promise<void> {
  for (;;) {
    try {
      return await follow(client, conversationId, options, io);
    } catch (error) {
      if (!hasReason(error, ErrorReason.CURSOR_EXPIRED)) throw error;
      printNote(io, "The history was rewritten. Reading it afresh.");
    }
  }
}

async function follow(
  client: Turnstore,
  conversationId: string,
  options: TailOptions,
  io: Io,
): Promise<void> {
  const view = new LiveView(new Transcript(screenOf(io), Boolean(io.stdout.isTTY) && !options.full));
  const { messages, cursor } = await readChain(client, conversationId, options.limit).catch((error) => {
    if (!hasReason(error, ErrorReason.CONVERSATION_NOT_FOUND)) throw error;
    printNote(io, `Waiting for ${conversationId} to be created.`);
    return { messages: [], cursor: "" };
  });
  for (const message of messages) {
    if (options.json) await printJson(io.stdout, `{"message":${toJsonString(MessageSchema, message)}}`);
    else await print(io.stdout, view.message(message));
  }

  let connected = true;
  const onDisconnect = () => {
    if (connected) printNote(io, "Lost the server. Trying again.");
    connected = false;
  };
  const request = { conversationId, cursor, wait: !cursor, fromBeginning: !cursor };
  for await (const response of client.subscribe(request, { onDisconnect })) {
    if (!connected) printNote(io, "Connected again.");
    connected = true;
    if (response.frame.case === "heartbeat") continue;
    if (options.json) await printJson(io.stdout, toJsonString(SubscribeResponseSchema, response));
    else await print(io.stdout, view.frame(response.frame));
  }
}

/** Turns frames into text. A streaming reply arrives in several frames, and only its new text is printed. */
class LiveView {
  readonly #streaming = new Map<string, Message>();
  #lastSeq = 0n;

  constructor(private readonly transcript: Transcript) {}

  frame(frame: SubscribeResponse["frame"]): string {
    if (frame.case === "event") return this.#event(frame.value);
    if (frame.case === "reply") return this.#draw(frame.value);
    if (frame.case !== "deltas") return "";
    const held = this.#streaming.get(frame.value.messageId);
    const grown = held && withDeltas(held, frame.value);
    return grown ? this.#draw(grown) : "";
  }

  message(message: Message): string {
    return message.seq > this.#lastSeq || this.#streaming.has(message.id) ? this.#draw(message) : "";
  }

  #event(event: Event): string {
    if (event.kind === EventKind.ERASED) this.#lastSeq = 0n;
    const remark = remarkOn(event);
    const opening = remark ? this.transcript.remark(remark) : "";
    return opening + event.messages.map((message) => this.message(message)).join("");
  }

  #draw(message: Message): string {
    if (message.seq > this.#lastSeq) this.#lastSeq = message.seq;
    if (message.status === MessageStatus.STREAMING) this.#streaming.set(message.id, message);
    else this.#streaming.delete(message.id);
    return this.transcript.message(message);
  }
}

function remarkOn({
  kind,
  headId,
  messageId,
  updateMask,
  stateChanges,
  documents,
}: Event): string | undefined {
  switch (kind) {
    case EventKind.UPDATED:
      return `changed: ${updateMask?.paths.join(", ")}`;
    case EventKind.STATE_CHANGED:
      return `working state: ${stateChanges.map(({ change }) => change.case).join(", ")}`;
    case EventKind.DOCUMENTS_CHANGED:
      return `documents: ${[...(documents?.keys ?? []), ...(documents?.deletedPrefixes ?? []).map((prefix) => `${prefix}…`)].join(", ")}`;
    case EventKind.HEAD_SET:
      return headId ? `the head moved to ${headId}` : "the head was cleared";
    case EventKind.REPLACED:
      return "the history was replaced";
    case EventKind.ERASED:
      return "the history was erased and replaced";
    case EventKind.MESSAGE_UPDATED:
      return `message ${messageId} was updated`;
    case EventKind.MESSAGE_REDACTED:
      return `message ${messageId} was redacted`;
    case EventKind.DELETED:
      return "the conversation was deleted";
    case EventKind.EXPIRED:
      return "the conversation expired";
    default:
      return undefined;
  }
}
