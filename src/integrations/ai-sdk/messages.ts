import type { UIMessage } from "ai";
import {
  Format,
  type GetChainResponse,
  type Message,
  Role,
  type Turnstore,
  textOf,
} from "../../client/index.js";
import { chainPages, retryOnConflict, type Target, under } from "../history.js";
import { commonPrefix, sameJson } from "../json.js";
import { likeStored, referencedId, relinkMessages, storingFiles } from "./files.js";
import { callOf, hasResult, newResults, stepsOf, type UiPart } from "./steps.js";
import { isCopyOf } from "./stopped.js";

/** The fields of a read of UI messages. Their files come as reference URLs. */
export const AS_UI = { format: Format.AI_SDK_UI, mediaByReference: true };

/** A file that only looks like a reference is left out, so that nobody gets an attachment by writing its id. */
export function messagesIn({ json, attachmentIds }: GetChainResponse): UIMessage[] {
  const genuine = new Set([undefined, ...attachmentIds]);
  const messages: UIMessage[] = JSON.parse(json).messages;
  for (const message of messages)
    message.parts = message.parts.filter((part) => genuine.has(referencedId(part)));
  return messages;
}

/** The chain from the message with the id `firstId` on, or all of it if there is no such message. */
export async function readFrom(
  client: Turnstore,
  conversationId: string,
  firstId?: string,
  limit?: number,
): Promise<{ messages: UIMessage[]; headId: string; uid: string }> {
  const read = { messages: [] as UIMessage[], headId: "", uid: "" };
  for await (const page of chainPages(client, { conversationId, limit, ...AS_UI })) {
    const older = messagesIn(page);
    const first = older.findLastIndex(({ id }) => id === firstId);
    read.headId ||= page.headId;
    read.uid = page.uid;
    read.messages = older.slice(Math.max(0, first)).concat(read.messages);
    if (first >= 0) break;
  }
  return read;
}

const uiIdOf = ({ groupId, id }: Message): string => groupId || id;

/** The stored messages of the chain from the first one of a UI message on, oldest first. */
export async function storedFrom(
  client: Turnstore,
  chain: { conversationId: string; leafId?: string },
  uiId: string,
): Promise<[Message, ...Message[]]> {
  const newestFirst: Message[] = [];
  let found = false;
  search: for await (const { messages } of chainPages(client, { ...chain, limit: 100 })) {
    for (const message of messages.toReversed()) {
      if (uiIdOf(message) === uiId) found = true;
      else if (found) break search;
      newestFirst.push(message);
    }
  }
  const [first, ...others] = newestFirst.reverse();
  if (!found || !first)
    throw new RangeError(`No message of the active chain has the id ${JSON.stringify(uiId)}`);
  return [first, ...others];
}

/** The stored messages that make up one UI message of a chain, oldest first. */
export async function holdersOf(...where: Parameters<typeof storedFrom>): Promise<Message[]> {
  const [, , uiId] = where;
  return (await storedFrom(...where)).filter((message) => uiIdOf(message) === uiId);
}

/** Changes a UI message's metadata where it is stored. False if it was written in another format. */
async function updateMetadata(
  client: Turnstore,
  conversationId: string,
  headId: string,
  { id, metadata }: UIMessage,
): Promise<boolean> {
  const holders = await holdersOf(client, { conversationId, leafId: headId }, id);
  const format = Format.AI_SDK_UI;
  if (holders.some(({ providerFields }) => providerFields && providerFields.format !== format)) return false;
  const steps = holders.map((step) => ({
    id: step.id,
    fields: JSON.parse(step.providerFields?.json ?? "{}"),
  }));
  // A later step's metadata replaces an earlier one's, so each step that has any is updated.
  const withMetadata = steps.filter(({ fields }) => "metadata" in fields);
  for (const step of withMetadata.length > 0 ? withMetadata : steps.slice(0, 1)) {
    await client.updateMessage({
      conversationId,
      expectedHeadId: headId,
      message: {
        id: step.id,
        providerFields: { format, json: JSON.stringify({ ...step.fields, metadata }) },
      },
      updateMask: { paths: ["provider_fields"] },
      mediaByReference: true,
    });
  }
  return true;
}

/** How many of the stored messages stay. One that differs only in its metadata is updated, and stays too. */
async function keepPrefix(
  client: Turnstore,
  conversationId: string,
  { messages: stored, headId }: { messages: UIMessage[]; headId: string },
  messages: readonly UIMessage[],
): Promise<number> {
  for (const [index, message] of stored.entries()) {
    const posted = messages[index];
    if (isCopyOf(message, posted)) continue;
    if (!posted || !isCopyOf({ ...message, metadata: posted.metadata }, posted)) return index;
    if (!(await updateMetadata(client, conversationId, headId, posted))) return index;
  }
  return stored.length;
}

/**
 * For each step of `written`, the id of the displaced step that it writes again, or "". With that the step keeps
 * its model and usage. A step whose text has changed is no longer what the model wrote.
 */
function originalsOf(written: readonly UIMessage[], displaced: readonly Message[]): string[] {
  const originals = new Map<string, Message[]>();
  for (const step of displaced.filter(({ role }) => role === Role.ASSISTANT))
    originals.set(uiIdOf(step), [...(originals.get(uiIdOf(step)) ?? []), step]);
  return written
    .filter(({ role }) => role === "assistant")
    .flatMap((message) => {
      // A message without parts is stored as one empty step.
      const steps = message.parts.length > 0 ? stepsOf(message) : [[]];
      return steps.map((step, index) => {
        const original = originals.get(message.id)?.[index];
        const text = step.map((part) => (part.type === "text" ? part.text : "")).join("");
        return original && textOf(original) === text.toWellFormed() ? original.id : "";
      });
    });
}

async function hasRedactedStep(client: Turnstore, conversationId: string, uiId: string): Promise<boolean> {
  const { messages } = await client.getChain({ conversationId, mediaByReference: true });
  return messages.some((message) => message.redacted && uiIdOf(message) === uiId);
}

const envelopeOf = (message: UIMessage) => ({ ...message, parts: [], stopped: undefined });

function checkIds(messages: readonly UIMessage[]): void {
  const seen = new Set<string>();
  for (const [index, { id }] of messages.entries()) {
    if (!id || seen.has(id)) {
      const problem = id ? "repeats an earlier one" : "is empty; pass generateMessageId to the SDK";
      throw new TypeError(`messages[${index}].id ${problem}`);
    }
    seen.add(id);
  }
}

/** Whether the only change to a step is that tool calls got their results. */
const onlyAnswered = (before: UiPart[], after: UiPart[]): boolean =>
  before.length === after.length &&
  after.every((part, index) => {
    const old = before[index];
    if (!old || sameJson(old, part)) return true;
    const wasOpen = !hasResult(old) && old.state !== "input-streaming";
    return wasOpen && hasResult(part) && sameJson(callOf(old), callOf(part));
  });

/**
 * Makes the chain end with `given`. Only what differs is written, from the first step that does.
 *
 * With `endsAnswer`, the last message is an answer that has just streamed, and one before it only marks its place.
 * Either may have been redacted meanwhile, and must not be written again from this process's copy.
 */
export async function save(
  client: Turnstore,
  target: Target,
  given: readonly UIMessage[],
  endsAnswer = false,
): Promise<void> {
  checkIds(given);
  const { conversationId, runId } = target;
  await retryOnConflict(async () => {
    const { messages: stored, headId } = await readFrom(
      client,
      conversationId,
      given[0]?.id,
      Math.min(20 + 8 * given.length, 1_000),
    );
    const messages = await likeStored(client, given, stored);
    if (endsAnswer) {
      if (!stored[0] || stored[0].id !== given[0]?.id) return;
      if (given.length > 1) messages[0] = stored[0];
    }
    const write = { ...target, expectedHeadId: headId };
    const kept = await keepPrefix(client, conversationId, { messages: stored, headId }, messages);
    const displaced = stored[kept];
    const unsaved = messages[kept];
    if (endsAnswer && unsaved && (await hasRedactedStep(client, conversationId, unsaved.id))) return;
    let [next, ...later] = messages.slice(kept);
    let parentId = headId;
    let replaced: Message[] = [];
    if (displaced) {
      const tail = await storedFrom(client, { conversationId, leafId: headId }, displaced.id);
      const holders = tail.filter((message) => uiIdOf(message) === displaced.id);
      replaced = tail;
      parentId = tail[0].parentId;
      if (next?.role === "assistant" && sameJson(envelopeOf(displaced), envelopeOf(next))) {
        const [before, after] = [stepsOf(displaced), stepsOf(next)];
        const same = commonPrefix(before, after);
        const [was = [], is = []] = [before[same], after[same]];
        const results = newResults(tail[0].groupId, was, is);
        if (results && kept === stored.length - 1 && same === before.length - 1 && onlyAnswered(was, is)) {
          // A client-side tool returned its result: append that, and rewrite nothing.
          await client.append({ ...write, messages: [results] });
          if (after.length > before.length || later.length > 0) await save(client, target, given, endsAnswer);
          return;
        }
        const steps = holders.filter(({ role, groupId }) => role === Role.ASSISTANT && groupId !== "");
        if (same > 0 && same < after.length && steps.length === before.length) {
          parentId = steps[same]?.parentId ?? holders.at(-1)?.id ?? parentId;
          replaced = tail.slice(tail.findIndex(({ id }) => id === parentId) + 1);
          next = { ...next, parts: after.slice(same).flat() as UIMessage["parts"] };
        }
      }
    }
    if (next) {
      const written = await relinkMessages([next, ...later], storingFiles(client, target, stored));
      const json = JSON.stringify({ messages: written });
      const originalMessageIds = replaced.length > 0 ? originalsOf(written, replaced) : [];
      await client.append({
        ...write,
        provider: { ...AS_UI, json, ...under(parentId) },
        originalMessageIds,
      });
    } else if (displaced) {
      await client.setHead({ conversationId, runId, expectedHeadId: headId, messageId: parentId });
    }
  });
}
