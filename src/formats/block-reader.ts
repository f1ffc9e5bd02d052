import type { Message, Part, Role } from "../common/api.js";
import { invalid } from "../domain/errors.js";
import { BlockWriter, Mark } from "./block-writer.js";
import type { Dialect } from "./dialect.js";
import type { Input } from "./input.js";
import { isObject, type Json, stringifyJson } from "./json.js";
import { callPart, isCall, isResult, newMessage, opaquePart, type Place, textPart } from "./parts.js";
import type { Owner } from "./provider-fields.js";

/** Stores, in the owner's provider fields, whatever `write` does not reproduce of `original`. */
export function keepExtraFields<T extends Owner>(
  dialect: Dialect,
  owner: T,
  original: Input,
  write: (owner: T, out: BlockWriter) => Json | undefined,
): T {
  const written = write(owner, new BlockWriter(dialect));
  return dialect.own.keep(owner, isObject(written) ? written : new Map(), original.object());
}

/** The block's typed part, if there is one that can be written back in that place. Otherwise an opaque part. */
export function typedOrOpaque(
  dialect: Dialect,
  block: Input,
  place: Place,
  part: Part | undefined,
  write: (part: Part, out: BlockWriter) => Json,
): Part {
  if (part && isCall(part) && place !== "assistant") {
    throw invalid(block.path, "is a tool call, which only an assistant message may hold");
  }
  if (part && isResult(part) && place !== "user") {
    throw invalid(block.path, "is a tool result, which only a user or tool message may hold");
  }
  const misplaced = part?.kind.case === "reasoning" && place !== "assistant";
  if (part && !misplaced && (isCall(part) || isResult(part) || dialect.accepts(part, place, false))) {
    return keepExtraFields(dialect, part, block, write);
  }
  return opaquePart(dialect.own.format, block.object());
}

/** Content that is a string, a list of blocks, or absent. */
export function readContent(content: Input, readBlock: (block: Input) => Part): Part[] {
  if (content.text !== undefined) return [textPart(content.text)];
  if (content.present && !content.isList) content.expected("a string or a list of blocks");
  return content.items.map((block) => readBlock(block));
}

/** The mark for content that the writer would otherwise make a string. */
export function listMark(content: Input): string | false {
  return content.isList && content.items.length <= 1 && Mark.list;
}

export function contentMessage(dialect: Dialect, role: Role, parts: Part[], content?: Input): Message {
  return dialect.own.mark(
    newMessage(role, parts),
    content && listMark(content),
    parts.length === 0 && Mark.empty,
  );
}

/** A call whose arguments are a JSON value under `input`, and whose id and name are under these keys. */
export function readCall(block: Input, idKey: string, nameKey: string): Part {
  const input = stringifyJson(block.get("input").value ?? new Map());
  return callPart({ id: block.get(idKey).nonEmpty(), name: block.get(nameKey).nonEmpty(), arguments: input });
}
