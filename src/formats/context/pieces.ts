// Writes a request body as the pieces of an earlier one that are unchanged, and the text of the rest.

import type { ContextPiece } from "../../common/api.js";
import { isObject, type Json, JsonNumber, type JsonObject, stringifyJson } from "../json.js";
import type { Steps } from "../pace.js";

/** A search reads every earlier piece, so a body that has little in common with the last gives up. */
const MAX_SEARCHES = 64;

/** A member of a body, or one item of a member that is a list. The last piece closes the body, and has no value. */
export interface Piece {
  /** The punctuation and the key that come before the value. */
  readonly lead: string;
  readonly value: Json | undefined;
  /** Of its text. */
  length: number;
}

function split(body: JsonObject): Piece[] {
  const pieces: Piece[] = [];
  let closing = "";
  for (const [key, member] of body) {
    const isList = Array.isArray(member) && member.length > 0;
    let lead = `${closing}${pieces.length > 0 ? "," : "{"}${JSON.stringify(key)}:${isList ? "[" : ""}`;
    for (const value of isList ? member : [member]) {
      pieces.push({ lead, value, length: 0 });
      lead = ",";
    }
    closing = isList ? "]" : "";
  }
  pieces.push({ lead: pieces.length > 0 ? `${closing}}` : "{}", value: undefined, length: 0 });
  return pieces;
}

const textOf = ({ lead, value }: Piece): string => (value === undefined ? lead : lead + stringifyJson(value));

/** As `stringifyJson`, pausing between pieces. */
export function* stringifyBody(body: JsonObject): Steps<string> {
  let text = "";
  for (const piece of split(body)) {
    text += textOf(piece);
    yield;
  }
  return text;
}

/** Whether two values have the same text. Strings from one cached message compare by identity, unread. */
function sameText(a: Json | undefined, b: Json | undefined): boolean {
  if (typeof a !== "object" || a === null) return a === b;
  if (a instanceof JsonNumber) return b instanceof JsonNumber && a.text === b.text;
  if (Array.isArray(a))
    return Array.isArray(b) && a.length === b.length && a.every((item, index) => sameText(item, b[index]));
  if (!isObject(b) || a.size !== b.size) return false;
  const keys = b.keys();
  for (const key of a.keys())
    if (key !== keys.next().value || !sameText(a.get(key), b.get(key))) return false;
  return true;
}

const isSame = (a: Piece, b: Piece | undefined): boolean => a.lead === b?.lead && sameText(a.value, b.value);

/** `pieces` is for the next call, and `changes` for a caller that has the text of each earlier piece. */
export function* piecesSince(
  earlier: readonly Piece[],
  body: JsonObject,
): Steps<{ pieces: Piece[]; changes: ContextPiece[] }> {
  const pieces = split(body);
  const changes: ContextPiece[] = [];
  let [expected, searches] = [0, 0];
  for (const [index, piece] of pieces.entries()) {
    let at = isSame(piece, earlier[expected]) ? expected : -1;
    if (at < 0 && searches++ < MAX_SEARCHES) at = earlier.findIndex((other) => isSame(piece, other));
    expected = (at < 0 ? expected : at) + 1;
    const found = earlier[at];
    const last = changes.at(-1);
    if (found) pieces[index] = found;
    if (found && last?.copyCount && last.copyFrom + last.copyCount === at) {
      last.copyCount++;
      continue;
    }
    const json = found ? "" : textOf(piece);
    piece.length = json.length;
    changes.push({
      $typeName: "turnstore.v1.ContextPiece",
      json,
      copyFrom: found ? at : 0,
      copyCount: found ? 1 : 0,
    });
    yield;
  }
  return { pieces, changes };
}
