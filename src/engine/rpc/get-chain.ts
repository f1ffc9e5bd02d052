import { create } from "@bufbuild/protobuf";
import {
  Format,
  FormatSchema,
  type GetChainRequest,
  type GetChainResponse,
  GetChainResponseSchema,
  Role,
  type Siblings,
  SiblingsSchema,
} from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { holdsToolResults } from "../../common/turns.js";
import { checkEnum, checkOptionalId, pageSize } from "../../domain/checks.js";
import { invalid } from "../../domain/errors.js";
import type { Node } from "../../domain/records.js";
import { writeProvider } from "../../formats/index.js";
import { laterChildren, unindexedChildren } from "../children.js";
import type { Core } from "../core.js";
import { encode } from "../encode.js";
import type { MessageRecord } from "../message-record.js";
import { badToken, PageBudget, pageNumbers, parseToken, tokenOf, withMessages } from "../paging.js";
import { readSize } from "../read-size.js";
import { read } from "../reading.js";
import { ToolLog } from "../tool-log.js";
import { chunked, Tree } from "../tree.js";
import type { Call, Reply } from "../types.js";
import { position } from "../writing.js";

const BEFORE = "before:";

/** Messages of a chain, oldest first, and whether older ones were left for another page. */
interface Page {
  records: MessageRecord[];
  more: boolean;
}

/** The newest messages of the depths `from` to `to` that fit. */
async function chainPage(
  tree: Tree,
  leaf: Node,
  from: number,
  to: number,
  limit: number,
  budget: PageBudget,
): Promise<Page> {
  const records: MessageRecord[] = [];
  for await (const batch of tree.read(leaf, { from: Math.max(from, to - limit + 1), to }, true)) {
    const fitting = batch.findIndex(({ size }) => !budget.take(size));
    records.push(...(fitting < 0 ? batch : batch.slice(0, fitting)));
    if (fitting >= 0) break;
  }
  return { records: records.reverse(), more: records.length <= to - from };
}

/** The same with the sidechains that hang on the chain, going back in order of arrival from a position. */
async function mixedPage(
  tree: Tree,
  leaf: Node | undefined,
  to: number,
  limit: number,
  budget: PageBudget,
): Promise<Page> {
  const records: MessageRecord[] = [];
  let onChain = 0;
  for await (const batch of tree.read(undefined, { from: 1, to }, true)) {
    for (const record of batch) {
      const { node } = record;
      const anchor = { slot: node.anchor, depth: node.depth - node.sideDepth };
      if (
        !(await tree.isOnChain(leaf, node.sideDepth === 0 ? node : anchor)) &&
        !(node.sideDepth > 0 && node.anchor === 0)
      )
        continue;
      if (onChain === limit || !budget.take(record.size)) return { records: records.reverse(), more: true };
      records.push(record);
      if (node.sideDepth === 0) onChain++;
    }
  }
  return { records: records.reverse(), more: false };
}

async function siblingsOf(tree: Tree, records: readonly MessageRecord[]): Promise<Siblings[]> {
  const nodes = records.map(({ node }) => node).filter(({ sideDepth }) => sideDepth === 0);
  const later = await laterChildren(tree, nodes[0]?.parent ?? 0, nodes.at(-1)?.parent ?? 0, false);
  const siblings: Siblings[] = [];
  for (const { id, parent, depth } of nodes) {
    const slots = later.get(parent);
    if (!slots) continue;
    const first = await unindexedChildren(tree, { slot: parent, depth: depth - 1 });
    const ids = first.filter(({ node }) => node.sideDepth === 0).map(({ node }) => node.id);
    for (const some of chunked(slots, readSize(tree.view.head)))
      ids.push(...(await tree.stored(some)).map(({ node }) => node.id));
    if (ids.length > 1) siblings.push(create(SiblingsSchema, { messageId: id, ids }));
  }
  return siblings;
}

/** How much of this chain the holder of a cursor has, or undefined if its copy does not apply. */
async function heldDepth(
  tree: Tree,
  leaf: Node | undefined,
  request: GetChainRequest,
): Promise<number | undefined> {
  const { head } = tree.view;
  const { tree: name, numbers } = parseToken("cursor", request.cursor);
  const [version = 0, slot, depth] = numbers;
  if (name !== head.tree || version > head.version || slot === undefined || depth === undefined)
    return undefined;
  if (request.includeSidechains) return undefined;
  return depth === 0 || (await tree.isOnChain(leaf, { slot, depth })) ? depth : undefined;
}

/** The chain that a request means, and the message before which its page ends, if it names one. */
async function chainOf(
  tree: Tree,
  { leafId, pageToken }: GetChainRequest,
): Promise<{ leaf: Node | undefined; before?: Node }> {
  const { head } = tree.view;
  if (pageToken && !pageToken.startsWith(BEFORE)) {
    const [leafSlot = 0, beforeSlot = 0] = pageNumbers(head, pageToken);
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

/** Whether a message and the one before it are steps of one UI message, which a page must not split. */
function continuesUiMessage({ message }: MessageRecord, { message: before }: MessageRecord): boolean {
  if (message.groupId || before.groupId) return message.groupId === before.groupId;
  return [message, before].every((step) => step.role === Role.ASSISTANT || holdsToolResults(step));
}

/** A page less about so many of its oldest messages; the same page if it cannot lose any. */
function shortened(page: Page, count: number, format: Format): Page {
  const { records } = page;
  const starts = [...records.keys()].filter(
    (at) =>
      at > 0 &&
      !(
        format === Format.AI_SDK_UI &&
        continuesUiMessage(records[at] as MessageRecord, records[at - 1] as MessageRecord)
      ),
  );
  const start = starts.find((at) => at >= count) ?? starts.at(-1);
  return start ? { records: records.slice(start), more: true } : page;
}

async function fromUiMessageStart(tree: Tree, page: Page): Promise<Page> {
  const records = [...page.records];
  for (let first = records[0]; first?.node.parent; first = records[0]) {
    const before = await tree.at(first.node.parent);
    if (!continuesUiMessage(first, before)) return { records, more: true };
    records.unshift(before);
  }
  return { records, more: false };
}

/** What is added to the messages may overfill a page; then its oldest ones wait for the next. */
async function dressed(
  tree: Tree,
  { format, includeSiblings }: GetChainRequest,
  whole: Page,
  response: GetChainResponse,
): Promise<Page> {
  const fields = format ? (await tree.view.settings()).providerFields : [];
  for (let page = whole; ; ) {
    const { records } = page;
    if (includeSiblings) response.siblings = await siblingsOf(tree, records);
    if (format)
      Object.assign(
        response,
        writeProvider(
          format,
          records.map(({ message }) => message),
          fields,
        ),
      );
    const budget = new PageBudget();
    budget.takeMessage(GetChainResponseSchema, response);
    if (format ? budget.take(0) : records.every(({ size }) => budget.take(size))) return page;
    const shorter = shortened(page, records.length / 4, format);
    if (shorter === page) return page;
    page = shorter;
  }
}

async function readChain(
  tree: Tree,
  request: GetChainRequest,
): Promise<Reply<typeof GetChainResponseSchema>> {
  const { head } = tree.view;
  const { leaf, before } = await chainOf(tree, request);
  const limit = pageSize(request.limit, 1000, limits.messagesPerRequest);
  // A reply that is still streaming will be different next time, so the cursor stops before it.
  const held = leaf?.streaming ? [leaf.parent, leaf.depth - 1] : [leaf?.slot ?? 0, leaf?.depth ?? 0];
  const response = create(GetChainResponseSchema, {
    ...position(head),
    chainLength: leaf?.depth,
    cursor: tokenOf(head.tree, head.version, ...held),
    openToolCalls: leaf?.tools && !before ? await new ToolLog(tree, leaf).newestOpen() : [],
  });
  const used = response.openToolCalls.length > 0 ? encode(GetChainResponseSchema, response).length : 0;

  const after = request.cursor ? await heldDepth(tree, leaf, request) : undefined;
  let page: Page = { records: [], more: false };
  if (request.includeSidechains) {
    page = await mixedPage(
      tree,
      leaf,
      before ? tree.positionOf(before) - 1 : tree.size,
      limit,
      new PageBudget(used),
    );
  } else if (leaf) {
    const to = before ? Math.min(before.depth - 1, leaf.depth) : leaf.depth;
    page = await chainPage(tree, leaf, (after ?? 0) + 1, to, limit, new PageBudget(used));
  }
  const follows = after !== undefined && !page.more;
  if (request.format === Format.AI_SDK_UI && page.more) page = await fromUiMessageStart(tree, page);
  if (request.includeSiblings || request.format) page = await dressed(tree, request, page, response);
  response.reset = request.cursor !== "" && (!follows || page.more);
  if (page.more)
    response.nextPageToken = tokenOf(head.tree, leaf?.slot ?? 0, page.records[0]?.node.slot ?? 0);
  return request.format ? response : withMessages(GetChainResponseSchema, response, page.records);
}

export async function getChain(
  core: Core,
  request: GetChainRequest,
  { caller }: Call,
): Promise<Reply<typeof GetChainResponseSchema>> {
  checkOptionalId("leaf_id", request.leafId);
  if (request.format) checkEnum("format", FormatSchema, request.format);
  if (request.cursor && request.pageToken)
    throw invalid("cursor", "is set together with page_token; give one of them");
  return read(core, caller, request.conversationId, (view) => readChain(new Tree(view), request));
}
