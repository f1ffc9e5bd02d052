// What LangGraph's documents hold. Their values are written by the checkpointer's serializer.
import type { Checkpoint, CheckpointMetadata } from "@langchain/langgraph-checkpoint";
import type { Span } from "./spans.js";

/** A document's `metadata_json`. */
export interface Encoding {
  /** The serializer's name for the bytes. */
  type: string;
  /** The value is a pair: the rest, and its spans. */
  spans?: true;
  /** Who wrote a checkpoint. The languages' LangGraphs cannot continue each other's. */
  language?: string;
}

export const LANGUAGE = "javascript";

export type WithSpans = [rest: unknown, spans: Span[]];

export interface CheckpointRecord {
  checkpoint: Omit<Checkpoint, "channel_values">;
  metadata: CheckpointMetadata;
  /** The id of the checkpoint before. Empty if there is none. */
  parent: string;
}

/** The writes of one task are one document, so that a task is stored whole however many it has. */
export interface WritesRecord {
  path: string;
  writes: [index: number, channel: string, value: unknown][];
}
