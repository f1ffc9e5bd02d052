import {
  ErrorReason,
  FormatSchema,
  type GetContextRequest,
  type GetContextResponse,
  type Message,
  OpenCallsSchema,
  TargetSchema,
} from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { checkCount, checkEnum, checkId, checkOptionalId } from "../../domain/checks.js";
import { bothGiven, fieldError, hasReason, invalid, quote } from "../../domain/errors.js";
import { checkMessage } from "../../domain/messages.js";
import { position } from "../../domain/preconditions.js";
import type { Node } from "../../domain/records.js";
import {
  atEntry,
  buildContext,
  type ChainSource,
  type ContextInput,
  type JsonObject,
  readProvider,
} from "../../formats/index.js";
import { bytesAddedIn, messageIn } from "../attachments/inline.js";
import type { Call } from "../call.js";
import { read } from "../conversations/read.js";
import type { Services } from "../services.js";
import type { MessageRecord } from "../tree/message-record.js";
import { sizeOf } from "../tree/message-record.js";
import { Tree } from "../tree/tree.js";
import type { SentContexts } from "./sent-contexts.js";

/** Until it is sent, a message in a context is in memory as bytes, as objects, as JSON and in the response. */
const COPIES = 4;
/** A context reads no more of attachments than this, newest first. No provider takes half as much. */
const MAX_ATTACHED_BYTES = 4 * limits.messageBytes;

/** A leaf's chain, less its first `skipped` messages. */
function chainSource(tree: Tree, leaf: Node | undefined, skipped: number): ChainSource {
  const positionAt = (depth: number): number | undefined =>
    depth > skipped ? depth - skipped - 1 : undefined;
  const nodeAt = async (at: number): Promise<Node | undefined> => {
    const depth = at + skipped + 1;
    if (!leaf || at < 0 || depth >= leaf.depth) return at < 0 ? undefined : leaf;
    return (await tree.stored(await tree.slotsOnChain(leaf, { from: depth, to: depth })))[0]?.node;
  };
  let room = MAX_ATTACHED_BYTES;
  // A message is read again for each pin near it, and for clearing results. It may use up `room` only once.
  const loaded = new Map<number, Message>();
  const withBytes = async (record: MessageRecord): Promise<Message> => {
    const known = loaded.get(record.node.depth);
    if (known) return known;
    const added = bytesAddedIn("bytes", record, room);
    await tree.view.reader.hold(COPIES * added);
    const message = await messageIn("bytes", tree.view, record, room);
    room -= added;
    loaded.set(record.node.depth, message);
    return message;
  };
  return {
    length: (leaf?.depth ?? 0) - skipped,
    async read(from, to) {
      const messages: Message[] = [];
      if (!leaf) return messages;
      for await (const records of tree.read(
        leaf,
        {
          from: from + skipped + 1,
          to: Math.min(to + skipped, leaf.depth),
        },
        true,
      )) {
        await tree.view.reader.hold(COPIES * sizeOf(records));
        for (const record of records)
          messages.push(record.node.hasAttachments ? await withBytes(record) : record.message);
      }
      return messages.reverse();
    },
    async positionOf(messageId) {
      const node = (await tree.find(messageId))?.node;
      return node && (await tree.isOnChain(leaf, node)) ? positionAt(node.depth) : undefined;
    },
    async *systemMessagesBefore(before) {
      for (let slot = (await nodeAt(before - 1))?.system; slot; ) {
        const record = await tree.at(slot);
        const { node } = record;
        const at = positionAt(node.depth);
        if (at === undefined) return;
        yield { position: at, message: await withBytes(record) };
        slot = node.parent && (await tree.at(node.parent)).node.system;
      }
    },
    turnStart: async (at) => positionAt((await nodeAt(at))?.turnDepth ?? 0),
  };
}

async function sourceOf(tree: Tree, { leafId, agentId }: GetContextRequest): Promise<ChainSource> {
  if (!agentId)
    return chainSource(tree, leafId ? (await tree.require("leaf_id", leafId)).node : tree.view.head.leaf, 0);
  const slot = await tree.view.agentLeaf(agentId);
  if (!slot)
    throw fieldError(
      ErrorReason.MESSAGE_NOT_FOUND,
      "agent_id",
      `${quote(agentId)} has no sidechain here; check the id`,
    );
  const { node } = await tree.at(slot);
  return chainSource(tree, node, node.depth - node.sideDepth);
}

const NO_CHAIN: ChainSource = {
  length: 0,
  read: async () => [],
  positionOf: async () => undefined,
  async *systemMessagesBefore() {},
  turnStart: async () => undefined,
};
const NO_SETTINGS = { summary: "", summaryThroughId: "", providerFields: [] };

function checkRequest(request: GetContextRequest): void {
  checkEnum("format", FormatSchema, request.format, true);
  checkEnum("open_calls", OpenCallsSchema, request.openCalls);
  checkEnum("target", TargetSchema, request.target);
  checkCount("pinned_message_ids", request.pinnedMessageIds.length, limits.pinnedMessages);
  for (const [index, id] of request.pinnedMessageIds.entries()) checkId(`pinned_message_ids[${index}]`, id);
  checkOptionalId("leaf_id", request.leafId);
  checkOptionalId("agent_id", request.agentId);
  checkOptionalId("cut_id", request.cutId);
  checkOptionalId("previous_context_id", request.previousContextId ?? "");
  if (request.leafId && request.agentId) throw bothGiven("agent_id", "leaf_id");
}

function readInput({ input, format }: GetContextRequest): ContextInput | undefined {
  if (!input) return undefined;
  if (input.parentId || input.newRoot || input.sidechain || input.agentId || input.mediaByReference)
    throw invalid("input", "takes only format and json; choose the chain with leaf_id or agent_id");
  checkEnum("input.format", FormatSchema, input.format);
  const read = readProvider(input.format || format, input.json, limits.messagesPerRequest, "input");
  checkCount("input.json", read.messages.length, limits.messagesPerRequest);
  try {
    for (const [index, message] of read.messages.entries())
      checkMessage(read.paths[index] ?? "input.json", message);
  } catch (error) {
    throw atEntry(read.paths, error);
  }
  return read;
}

export async function getContext(
  services: Services,
  sent: SentContexts,
  request: GetContextRequest,
  call: Call,
): Promise<GetContextResponse> {
  const { previousContextId } = request;
  checkRequest(request);
  const input = readInput(request);
  try {
    return await read(services, call, request.conversationId, async (view) => {
      const source = await sourceOf(new Tree(view), request);
      const conversation = { ...(await view.settings()), editedSeq: view.head.editedSeq };
      const inPieces =
        previousContextId === undefined
          ? undefined
          : (body: JsonObject) => sent.changesTo(body, view.head.uid, previousContextId);
      const context = await buildContext(source, request, conversation, input, inPieces);
      return { ...context, ...position(view.head) };
    });
  } catch (error) {
    if (!input || request.leafId || request.agentId || !hasReason(error, ErrorReason.CONVERSATION_NOT_FOUND))
      throw error;
    return buildContext(NO_CHAIN, { ...request, pinnedMessageIds: [] }, NO_SETTINGS, input);
  }
}
