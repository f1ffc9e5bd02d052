import { NoteKind } from "../common/api.js";
import type { BlockWriter } from "./block-writer.js";
import { isObject, type Json, type JsonObject, object, objectsIn } from "./json.js";

// Claude caches a prompt only up to a mark. The rules are the same through Anthropic, Bedrock and OpenRouter.

const MAX_MARKS = 4;
const CONTROL = "cache_control";

/** A mark in a request: its settings are `holder.get(key)`. */
export interface CacheMark {
  holder: JsonObject;
  key: string;
  remove(): void;
}

/**
 * The messages whose end is worth a mark: the last one, for the next request to read, and the one on which
 * the previous request ended, because a mark finds a cached prefix only within 20 blocks.
 */
export function messagesToMark(entries: readonly JsonObject[]): JsonObject[] {
  const isReply = (entry: JsonObject) => entry.get("role") === "assistant";
  const reply = entries.findLastIndex(isReply);
  const previous = entries.findLast((entry, at) => at < reply && !isReply(entry));
  return [previous, entries.at(-1)].filter(isObject);
}

/** Keeps four marks, and shortens a one-hour mark that follows a five-minute one, which is refused. */
export function limitCacheMarks(
  marks: Record<"tools" | "system" | "messages", CacheMark[]>,
  out: BlockWriter,
): void {
  const { tools, system, messages } = marks;
  const byPriority = [messages.slice(-1), tools, system, messages.slice(0, -1)].flatMap((some) =>
    some.toReversed(),
  );
  for (const mark of byPriority.slice(MAX_MARKS)) mark.remove();
  if (byPriority.length > MAX_MARKS) {
    out.note(NoteKind.FIELD_LEFT_OUT, `A request holds ${MAX_MARKS} cache marks; older ones were left out.`);
  }
  const kept = new Set(byPriority.slice(0, MAX_MARKS));
  let afterShort = false;
  for (const { holder, key } of [...tools, ...system, ...messages].filter((mark) => kept.has(mark))) {
    const settings = holder.get(key);
    if (!isObject(settings) || settings.get("ttl") !== "1h") afterShort = true;
    else if (afterShort) {
      holder.set(key, new Map([...settings].filter(([name]) => name !== "ttl")));
      out.note(
        NoteKind.FIELD_LEFT_OUT,
        "A one-hour cache mark may not follow a shorter one, and lost its ttl.",
      );
    }
  }
}

/** Places `cache_control` marks if the caller asked for them, and makes all of them valid. */
export function writeCacheControl(system: JsonObject[], entries: JsonObject[], out: BlockWriter): void {
  const tools = objectsIn(out.fields.get("tools"));
  if (out.options.cacheBreakpoints) {
    // Only a block can hold a mark. Every message gets the same shape, so that it stays so when the mark moves on.
    for (const entry of entries.filter((each) => each.get("content") && !isToolResult(each))) {
      entry.set("content", asBlocks(entry.get("content")));
    }
    const ends = messagesToMark(entries).map((entry) =>
      isToolResult(entry) ? [entry] : objectsIn(entry.get("content")),
    );
    for (const blocks of [system.length > 0 ? system : tools, ...ends]) {
      const last = blocks.findLast(takesMark);
      if (last && !last.get(CONTROL)) last.set(CONTROL, object({ type: "ephemeral" }));
    }
  }
  const marksIn = (blocks: JsonObject[]): CacheMark[] =>
    blocks.flatMap((holder) => {
      if (isToolResult(holder)) hoistMark(holder, out);
      const inner = marksIn(objectsIn(holder.get("content")));
      if (!holder.get(CONTROL)) return inner;
      if (takesMark(holder))
        return [...inner, { holder, key: CONTROL, remove: () => holder.delete(CONTROL) }];
      holder.delete(CONTROL);
      out.note(NoteKind.FIELD_LEFT_OUT, "Thinking and deferred tools may hold no cache mark.");
      return inner;
    });
  limitCacheMarks({ tools: marksIn(tools), system: marksIn(system), messages: marksIn(entries) }, out);
}

/** Anthropic's block, or a message in OpenAI's chat format. */
function isToolResult(holder: JsonObject): boolean {
  return holder.get("type") === "tool_result" || holder.get("role") === "tool";
}

/** A mark may stand on a tool result, but not inside it. */
function hoistMark(result: JsonObject, out: BlockWriter): void {
  for (const block of objectsIn(result.get("content"))) {
    const settings = block.get(CONTROL);
    if (!settings) continue;
    block.delete(CONTROL);
    if (!result.get(CONTROL)) result.set(CONTROL, settings);
    out.note(NoteKind.CONTENT_MOVED, "A cache mark inside a tool result was moved onto it.");
  }
}

export function asBlocks(content: Json | undefined): JsonObject[] {
  return typeof content === "string" ? [object({ type: "text", text: content })] : objectsIn(content);
}

function takesMark(block: JsonObject): boolean {
  return !/thinking$|^fallback$/.test(String(block.get("type"))) && block.get("defer_loading") !== true;
}
