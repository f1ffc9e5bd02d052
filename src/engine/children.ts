import type { Node } from "../domain/records.js";
import { numberOf, treeKeys, under } from "../storage/layout.js";
import type { MessageRecord } from "./message-record.js";
import type { Tree } from "./tree.js";

/** The indexed children of the parents in a range of slots: those that are not in the slot after their parent. */
export async function laterChildren(
  tree: Tree,
  first: number,
  last: number,
  sidechain: boolean,
): Promise<Map<number, number[]>> {
  const { head } = tree.view;
  const after = treeKeys.children(head.tree, first, sidechain);
  const { before } = under(treeKeys.children(head.tree, last, sidechain));
  const byParent = new Map<number, number[]>();
  for await (const keys of tree.view.keys({ after, before })) {
    for (const key of keys) {
      const [parent = 0, child = 0] = key.slice(-17).split("/").map(numberOf);
      if (child > head.lastSlot) continue;
      const children = byParent.get(parent) ?? [];
      byParent.set(parent, children);
      children.push(child);
    }
  }
  return byParent;
}

/** The children that no index names: the one in the next slot, and the one that a branch inherited. */
export async function unindexedChildren(
  tree: Tree,
  parent: Pick<Node, "slot" | "depth">,
): Promise<MessageRecord[]> {
  const { base } = tree.view.head;
  const position = parent.depth + 1;
  const [slot = 0] =
    base && parent.slot < base.slot
      ? await tree.slotsAt({ from: position, to: position })
      : [parent.slot + 1];
  const record = await tree.inSlot(slot);
  return record?.node.parent === parent.slot ? [record] : [];
}
