// The keys of LangGraph's documents, which are the same in Python. docs/langgraph.md describes them.
import { keyOf } from "../keys.js";

const keysUnder =
  (kind: string) =>
  (...segments: (string | number)[]): string =>
    keyOf("langgraph", kind, ...segments);

/** Namespace, checkpoint id. */
export const checkpointKey = keysUnder("c");
/** Namespace, channel, version. */
export const valueKey = keysUnder("v");
/** Namespace, checkpoint id, task id, and the number of writes or a special write's negative index. */
export const writesKey = keysUnder("w");
/** The namespace's labels, an empty segment, the item's key. */
export const itemKey = keysUnder("s");
