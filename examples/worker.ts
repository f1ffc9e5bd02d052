// Prints every finished turn of every conversation as a line of JSON, across its own restarts. A turn that
// it handled just before a crash comes again, so real work should be keyed by the message id.
//
//   npx tsx examples/worker.ts progress.json
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import {
  createTurnstore,
  ErrorReason,
  hasReason,
  type Message,
  MessageStatus,
  Role,
  textOf,
  toolCallsOf,
} from "turnstore/node";

interface Place {
  uid: string;
  cursor: string;
  /** A streamed reply is in two events, the one that opens it and the one that ends it. */
  lastSeq: number;
}

const file = process.argv[2] ?? "progress.json";
const saved = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : {};
const places = new Map<string, Place>(saved.places);
let watchCursor: string = saved.watchCursor ?? "";

function save(): void {
  writeFileSync(`${file}.new`, JSON.stringify({ watchCursor, places: [...places] }), { flush: true });
  renameSync(`${file}.new`, file);
}

function endsTurn(message: Message): boolean {
  const complete = message.role === Role.ASSISTANT && message.status === MessageStatus.COMPLETE;
  return complete && !message.sidechain && toolCallsOf(message).length === 0;
}

const client = createTurnstore({ url: process.env.TURNSTORE_URL, token: process.env.TURNSTORE_TOKEN });

async function catchUp(conversationId: string): Promise<void> {
  let place = places.get(conversationId) ?? { uid: "", cursor: "", lastSeq: 0 };
  const { cursor } = place;
  const request = {
    conversationId,
    cursor,
    fromBeginning: !cursor,
    stopWhenCaughtUp: true,
    skipDeltas: true,
  };
  try {
    for await (const { frame } of client.subscribe(request, { retryMs: Number.POSITIVE_INFINITY })) {
      if (frame.case !== "event") continue;
      const { uid, messages } = frame.value;
      place = { uid, cursor: frame.value.cursor, lastSeq: uid === place.uid ? place.lastSeq : 0 };
      for (const message of messages.filter((each) => endsTurn(each) && each.seq > place.lastSeq)) {
        console.log(JSON.stringify({ conversationId, messageId: message.id, text: textOf(message) }));
        place.lastSeq = Number(message.seq);
      }
      places.set(conversationId, place);
    }
  } catch (error) {
    if (hasReason(error, ErrorReason.CURSOR_EXPIRED)) {
      places.set(conversationId, { ...place, cursor: "" });
      await catchUp(conversationId);
    } else if (hasReason(error, ErrorReason.DATA_LOSS)) console.error(error.message);
    else if (!hasReason(error, ErrorReason.CONVERSATION_NOT_FOUND)) throw error;
  }
}

async function watch(): Promise<void> {
  for await (const { notices, cursor } of client.watchConversations({
    cursor: watchCursor,
    fromBeginning: !watchCursor,
  })) {
    for (const { conversationId, uid, gone } of notices) {
      // The id may be in use again by now, and its new life needs reading from the start.
      const known = places.get(conversationId);
      if (known && gone && known.uid === uid) places.delete(conversationId);
      else if (known && !gone && known.uid !== uid) known.cursor = "";
      if (!gone) await catchUp(conversationId);
    }
    watchCursor = cursor;
    save();
  }
}

await watch().catch((error: unknown) => {
  if (!hasReason(error, ErrorReason.CURSOR_EXPIRED)) throw error;
  // Away for over a day: look at every conversation, each from its own cursor.
  watchCursor = "";
  return watch();
});
