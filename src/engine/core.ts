import type { Feeds } from "./feeds.js";
import type { Frames } from "./frames.js";
import type { Watchers } from "./watchers.js";
import type { Writer, WriterParts } from "./writer.js";

/** What every handler works with. */
export interface Core extends WriterParts {
  readonly writer: Writer;
  readonly feeds: Feeds;
  readonly frames: Frames;
  readonly watchers: Watchers;
  readonly defaultTtlMs: number;
  readonly heartbeatIntervalMs: number;
}
