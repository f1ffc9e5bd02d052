import { isObject, type Json, parseJson, stringifyJson } from "../json.js";

/** A place in a JSON value. Numbers order the items of a list, and may leave gaps. */
export type Path = readonly (string | number)[];

/** One change, as it is stored. `set` and `push` carry JSON text, so that numbers keep their digits. */
type Edit = [kind: "set" | "append" | "push", path: Path, value: string];

/** The changes at one path, in the order in which they apply. */
interface Node {
  /** Gives the JSON that was set. Most events set the same few values again, so only the last is written. */
  json: (() => string) | undefined;
  text: string | undefined;
  items: string[] | undefined;
  children: Map<string | number, Node> | undefined;
}

const newNode = (): Node => ({ json: undefined, text: undefined, items: undefined, children: undefined });

/**
 * Changes to a JSON value that need not be at hand. Each batch of a stream's events gives one patch, and all
 * of them in order give the response. Changes to the same place combine, so a patch is no larger than its effect.
 */
export class Patch {
  readonly #root = newNode();

  /** Combines encoded patches, oldest first. */
  static of(encoded: readonly string[]): Patch {
    const patch = new Patch();
    for (const text of encoded) for (const edit of JSON.parse(text || "[]") as Edit[]) patch.#edit(...edit);
    return patch;
  }

  /** Replaces what is at `path` by a value that must not change afterwards. Undefined changes nothing. */
  set(path: Path, value: Json | undefined): void {
    if (value !== undefined) replace(this.#at(path), () => stringifyJson(value));
  }

  /** Sets each member of an object that is not null, except those named. */
  merge(path: Path, members: Json | undefined, except: readonly string[] = []): void {
    for (const [key, value] of isObject(members) ? members : []) {
      if (value !== null && !except.includes(key)) this.set([...path, key], value);
    }
  }

  /** Adds to the string at `path`. */
  append(path: Path, text: string | undefined): void {
    if (text !== undefined) this.#edit("append", path, text);
  }

  /** Adds to the list at `path`. */
  push(path: Path, item: Json | undefined): void {
    if (item !== undefined) this.#edit("push", path, stringifyJson(item));
  }

  /** Empty if it changes nothing. */
  encode(): string {
    const edits = editsOf(this.#root, [], []);
    return edits.length > 0 ? JSON.stringify(edits) : "";
  }

  /** The value that it makes out of nothing. */
  value(): Json {
    const options = { keepLoneSurrogates: true, tally: { containers: 0 } };
    return applied(this.#root, null, (json) => parseJson(json, "provider_events", options));
  }

  #edit(kind: Edit[0], path: Path, value: string): void {
    const node = this.#at(path);
    if (kind === "set") replace(node, () => value);
    else if (kind === "append") node.text = (node.text ?? "") + value;
    else if (node.items) node.items.push(value);
    else node.items = [value];
  }

  #at(path: Path): Node {
    let node = this.#root;
    for (const key of path) {
      node.children ??= new Map();
      if (!node.children.has(key)) node.children.set(key, newNode());
      node = node.children.get(key) as Node;
    }
    return node;
  }
}

function replace(node: Node, json: () => string): void {
  node.json = json;
  node.text = node.items = node.children = undefined;
}

function editsOf({ json, text, items = [], children }: Node, path: Path, edits: Edit[]): Edit[] {
  if (json) edits.push(["set", path, json()]);
  if (text !== undefined) edits.push(["append", path, text]);
  for (const item of items) edits.push(["push", path, item]);
  for (const [key, child] of children ?? []) editsOf(child, [...path, key], edits);
  return edits;
}

function applied({ json, text, items, children }: Node, before: Json, parse: (json: string) => Json): Json {
  let value = json ? parse(json()) : before;
  if (text !== undefined) value = (typeof value === "string" ? value : "") + text;
  if (items) value = [...(Array.isArray(value) ? value : []), ...items.map(parse)];
  if (!children) return value;

  const members = new Map<string | number, Json>(
    Array.isArray(value) || isObject(value) ? value.entries() : [],
  );
  for (const [key, child] of children) members.set(key, applied(child, members.get(key) ?? null, parse));
  const entries = [...members];
  return entries.every(([key]) => typeof key === "number")
    ? entries.sort(([a], [b]) => Number(a) - Number(b)).map(([, item]) => item)
    : new Map(entries.map(([key, member]) => [String(key), member]));
}
