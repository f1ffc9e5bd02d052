// The keys of LangGraph's documents, which are the same in Python. docs/langgraph.md describes them.
// Segments may hold any text. A key whose last segment is "" is the prefix of those under it.

const escaped = (segment: string | number) => String(segment).replaceAll("%", "%25").replaceAll("/", "%2F");

const keysUnder =
  (kind: string) =>
  (...segments: (string | number)[]): string =>
    ["langgraph", kind, ...segments.map(escaped)].join("/");

/** Namespace, checkpoint id. */
export const checkpointKey = keysUnder("c");
/** Namespace, channel, version. */
export const valueKey = keysUnder("v");
/** Namespace, checkpoint id, task id, and the number of writes or a special write's negative index. */
export const writesKey = keysUnder("w");
/** The namespace's labels, an empty segment, the item's key. */
export const itemKey = keysUnder("s");

/** An empty document whose version orders checkpoints and prunes. */
export const GUARD_KEY = "langgraph/g";

/** What the key was made from. */
export const segmentsOf = (key: string): string[] => key.split("/").slice(2).map(decodeURIComponent);
