import { create } from "@bufbuild/protobuf";
import {
  Format,
  FormatSchema,
  type GetChainRequest,
  type GetChainResponse,
  GetChainResponseSchema,
} from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { attachmentIdsOf } from "../../domain/attachments.js";
import { checkpointOf } from "../../domain/checkpoint.js";
import { checkEnum, checkOptionalId, pageSize } from "../../domain/checks.js";
import { bothGiven } from "../../domain/errors.js";
import { position } from "../../domain/preconditions.js";
import type { Node } from "../../domain/records.js";
import { writeProvider } from "../../formats/index.js";
import { encode } from "../../wire/index.js";
import { formOf, type MediaForm, recordsIn, sizeIn } from "../attachments/inline.js";
import { checkReferenceFormat, withReferenceUrls } from "../attachments/reference-urls.js";
import type { RpcResponse } from "../call.js";
import { read } from "../conversations/read.js";
import { isInHistory } from "../records/checkpoints.js";
import { badToken, PageBudget, pageNumbers, parseCursor, tokenOf, withMessages } from "../records/paging.js";
import type { Handler } from "../services.js";
import { siblingsOf } from "../tree/children.js";
import type { MessageRecord } from "../tree/message-record.js";
import { ToolLog } from "../tree/tool-log.js";
import { Tree } from "../tree/tree.js";
import { chainPage, fromUiMessageStart, type Page, pageWithSidechains, shortened } from "./chain-pages.js";

const BEFORE = "before:";

const formInJson = ({ mediaByReference }: GetChainRequest): MediaForm =>
  mediaByReference ? "embedded" : "bytes";

/** The slot and depth of the last message that a client may cache: the one before any live reply. */
async function finishedPart(tree: Tree, leaf: Node | undefined): Promise<number[]> {
  for (const { slot } of tree.view.head.replies) {
    const node = slot === leaf?.slot ? leaf : leaf?.sideDepth ? (await tree.at(slot)).node : undefined;
    if (node && (await tree.isOnChain(leaf, node))) return [node.parent, node.depth - 1];
  }
  return [leaf?.slot ?? 0, leaf?.depth ?? 0];
}

/** How much of this chain the holder of a cursor has, or undefined if its copy does not apply. */
async function heldDepth(
  tree: Tree,
  leaf: Node | undefined,
  request: GetChainRequest,
): Promise<number | undefined> {
  const { head, records } = tree.view;
  const cursor = parseCursor(request.cursor);
  const [slot, depth] = cursor.rest;
  if (slot === undefined || depth === undefined || request.includeSidechains) return undefined;
  if (cursor.version < head.revisedVersion || !(await isInHistory(records.store, head, cursor)))
    return undefined;
  return depth === 0 || (await tree.isOnChain(leaf, { slot, depth })) ? depth : undefined;
}

/** The chain that a request means, and the message before which its page ends, if it names one. */
async function chainOf(
  tree: Tree,
  { leafId, pageToken }: GetChainRequest,
): Promise<{ leaf: Node | undefined; before?: Node }> {
  const { head } = tree.view;
  if (pageToken && !pageToken.startsWith(BEFORE)) {
    const [leafSlot = 0, beforeSlot = 0] = await pageNumbers(tree.view.records.store, head, pageToken);
    const [leaf, before] = [await tree.inSlot(leafSlot), await tree.inSlot(beforeSlot)];
    if (!before) throw badToken("page_token");
    return { leaf: leaf?.node, before: before.node };
  }
  const leaf = leafId ? (await tree.require("leaf_id", leafId)).node : head.leaf;
  if (!pageToken) return { leaf };
  checkOptionalId("page_token", pageToken.slice(BEFORE.length));
  const { node: before } = await tree.require("page_token", pageToken.slice(BEFORE.length));
  return { leaf: (await tree.isOnChain(leaf, before)) ? leaf : before, before };
}

/** Adds siblings or a provider's JSON. If they overfill the page, its oldest messages wait for the next. */
async function addExtras(
  tree: Tree,
  { format, includeSiblings, mediaByReference }: GetChainRequest,
  whole: Page,
  response: GetChainResponse,
): Promise<Page> {
  const fields = format ? (await tree.view.settings()).providerFields : [];
  for (let page = whole; ; ) {
    const { records } = page;
    if (includeSiblings) response.siblings = await siblingsOf(tree, records);
    if (format) {
      const messages = records.map(({ message }) => message);
      if (mediaByReference) response.attachmentIds = [...new Set(messages.flatMap(attachmentIdsOf))];
      const shown = mediaByReference ? messages.map(withReferenceUrls) : messages;
      // The first release's AI SDK integration never reads by reference. It would take an answer that is marked as
      // stopped for a changed one, and write it again.
      Object.assign(response, writeProvider(format, shown, fields, { showStops: mediaByReference }));
    }
    const budget = new PageBudget();
    budget.takeMessage(GetChainResponseSchema, response);
    if (format ? budget.take(0) : records.every(({ size }) => budget.take(size))) return page;
    const shorter = shortened(page, format === Format.AI_SDK_UI);
    if (shorter === page) return page;
    page = shorter;
  }
}

async function readChain(
  tree: Tree,
  request: GetChainRequest,
): Promise<RpcResponse<typeof GetChainResponseSchema>> {
  const { head } = tree.view;
  const { leaf, before } = await chainOf(tree, request);
  const limit = pageSize(request.limit, 1000, limits.messagesPerRequest);
  const held = head.replies.length > 0 ? await finishedPart(tree, leaf) : [leaf?.slot ?? 0, leaf?.depth ?? 0];
  const response = create(GetChainResponseSchema, {
    chainLength: leaf?.depth,
    cursor: tokenOf(checkpointOf(head), head.version, ...held),
    openToolCalls: leaf?.tools && !before ? await new ToolLog(tree, leaf.tools).newestOpen() : [],
    ...position(head),
  });
  const used = response.openToolCalls.length > 0 ? encode(GetChainResponseSchema, response).length : 0;

  const after = request.cursor ? await heldDepth(tree, leaf, request) : undefined;
  const form = request.format ? formInJson(request) : formOf(request);
  const budget = new PageBudget(used);
  const fits = (record: MessageRecord) => budget.take(sizeIn(form, record));
  let page: Page = { records: [], more: false };
  if (request.includeSidechains) {
    page = await pageWithSidechains(tree, leaf, before?.slot ?? head.lastSlot + 1, limit, fits);
  } else if (leaf) {
    const to = before ? Math.min(before.depth - 1, leaf.depth) : leaf.depth;
    page = await chainPage(tree, leaf, { from: (after ?? 0) + 1, to }, limit, fits);
  }
  const follows = after !== undefined && !page.more;
  if (request.format === Format.AI_SDK_UI && page.more) page = await fromUiMessageStart(tree, page);
  page = { ...page, records: await recordsIn(form, tree.view, page.records) };
  if (request.includeSiblings || request.format) page = await addExtras(tree, request, page, response);
  response.reset = request.cursor !== "" && (!follows || page.more);
  if (page.more)
    response.nextPageToken = tokenOf(checkpointOf(head), leaf?.slot ?? 0, page.records[0]?.node.slot ?? 0);
  return request.format ? response : withMessages(GetChainResponseSchema, response, page.records);
}

export const getChain: Handler<"getChain"> = async (services, request, call) => {
  checkOptionalId("leaf_id", request.leafId);
  if (request.format) checkEnum("format", FormatSchema, request.format);
  checkReferenceFormat("", request);
  if (request.cursor && request.pageToken) throw bothGiven("cursor", "page_token");
  return read(services, call, request.conversationId, (view) => readChain(new Tree(view), request));
};
