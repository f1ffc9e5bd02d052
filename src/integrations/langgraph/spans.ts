// A value is stored without the messages that the tree holds. Spans say where they go back in.
import { isObject } from "../json.js";
import type { Place } from "./known-messages.js";

type Path = (string | number)[];

/** In the list at `path`, before the item at `index`: the last `count` messages of the chain of `leafId`. */
export type Span = [path: Path, index: number, leafId: string, count: number];

/** Where each item of a list is stored as a message, if it is. */
export type Locate = (list: readonly unknown[]) => Promise<(Place | undefined)[]>;

/** Deep enough for a state inside a Send inside a task's writes. It also ends the walk of a cycle. */
const DEEPEST = 8;

const isWalked = (value: unknown): value is Record<string, unknown> =>
  isObject(value) && (Object.getPrototypeOf(value) === Object.prototype || value.lg_name === "Send");

function withoutStored(list: readonly unknown[], places: (Place | undefined)[], path: Path, spans: Span[]) {
  const rest: unknown[] = [];
  let open: Span | undefined;
  for (const [index, place] of places.entries()) {
    if (!place) {
      rest.push(list[index]);
      open = undefined;
    } else if (open?.[2] === place.parentId) {
      open[2] = place.id;
      open[3]++;
    } else {
      open = [path, rest.length, place.id, 1];
      spans.push(open);
    }
  }
  return rest;
}

/** A value less its stored messages, and their spans. The value itself is not changed. */
export async function takeSpans(whole: unknown, locate: Locate): Promise<[rest: unknown, spans: Span[]]> {
  const spans: Span[] = [];
  async function visit(value: unknown, path: Path): Promise<unknown> {
    if (path.length > DEEPEST) return value;
    if (Array.isArray(value)) {
      const places = await locate(value);
      if (places.some(Boolean)) return withoutStored(value, places, path, spans);
    } else if (!isWalked(value)) return value;

    let copy: object | undefined;
    for (const [key, member] of Array.isArray(value) ? value.entries() : Object.entries(value)) {
      if (typeof member !== "object") continue;
      const rest = await visit(member, [...path, key]);
      if (rest === member) continue;
      copy ??= Array.isArray(value) ? [...value] : { ...value };
      Reflect.set(copy, key, rest);
    }
    return copy ?? value;
  }
  return [await visit(whole, []), spans];
}

/** Puts the messages back, in place. */
export async function fillSpans(
  rest: unknown,
  spans: readonly Span[],
  load: (leafId: string, count: number) => Promise<unknown[]>,
): Promise<void> {
  for (const [path, index, leafId, count] of spans.toReversed()) {
    const list = path.reduce((holder, key) => Reflect.get(holder as object, key), rest) as unknown[];
    const later = list.splice(index);
    for (const item of (await load(leafId, count)).concat(later)) list.push(item);
  }
}
