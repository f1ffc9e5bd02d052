import { ConversationService, EventKind } from "../../common/api.js";
import { checkOptionalId } from "../../domain/checks.js";
import type { Node } from "../../domain/records.js";
import { commitRequest } from "../conversations/versioned-write.js";
import { checkRunFields, enforceRuns } from "../replies/runs.js";
import type { Handler } from "../services.js";
import type { Tree } from "../tree/tree.js";

/** Scans from the newest message, so it reads all that was written since that fork was last extended. */
async function latestDescendant(tree: Tree, of: Node | undefined): Promise<Node | undefined> {
  for await (const records of tree.read(
    undefined,
    { from: of ? tree.positionOf(of) + 1 : 1, to: tree.size },
    true,
  )) {
    for (const { node } of records)
      if (node.sideDepth === 0 && (!of || (await tree.isOnChain(node, of)))) return node;
  }
  return of;
}

export const setHead: Handler<"setHead"> = async (services, request, { caller }) => {
  checkOptionalId("message_id", request.messageId);
  checkRunFields(request);
  const call = { caller, kind: EventKind.HEAD_SET, method: ConversationService.method.setHead, request };
  return commitRequest(services, call, async (draft) => {
    await enforceRuns(draft, request, true);
    const node = await draft.tree.mainNode("message_id", request.messageId);
    draft.head.leaf = request.latestDescendant ? await latestDescendant(draft.tree, node) : node;
  });
};
