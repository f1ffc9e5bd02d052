import { create } from "@bufbuild/protobuf";
import { type Format, type ProviderFields, ProviderFieldsSchema } from "../common/api.js";
import { ABSENT, FORM } from "../common/marks.js";
import { equalJson, isObject, type JsonObject, stringifyJson, tryParseJson } from "./json.js";

// A reader takes what it understands into typed parts, has the writer turn those back into JSON, and keeps
// the difference from the original. So whatever a provider adds survives, and nothing is stored twice.

/** A message or a part. */
export interface Owner {
  providerFields?: ProviderFields | undefined;
}

const NONE: JsonObject = new Map();
const parsed = new WeakMap<ProviderFields, JsonObject>();

/** The result is shared and must not be changed. */
export function fieldsObject(fields: ProviderFields): JsonObject {
  let result = parsed.get(fields);
  if (!result) {
    const value = tryParseJson(fields.json);
    result = isObject(value) ? value : NONE;
    parsed.set(fields, result);
  }
  return result;
}

/** Reads and writes the provider fields of one format, and ignores those of any other. */
export class FormatFields {
  constructor(readonly format: Format) {}

  /** Whether the owner carries anything of this format. */
  owns(owner: Owner): boolean {
    return owner.providerFields?.format === this.format;
  }

  marks(owner: Owner): string[] {
    return strings(this.of(owner), FORM);
  }

  has(owner: Owner | undefined, mark: string): boolean {
    return owner !== undefined && this.owns(owner) && this.marks(owner).includes(mark);
  }

  /** The rest of the mark that begins with `prefix`. */
  markValue(owner: Owner, prefix: string): string | undefined {
    const mark = this.marks(owner).find((each) => each.startsWith(prefix));
    return mark?.slice(prefix.length);
  }

  mark<T extends Owner>(owner: T, ...marks: (string | false | undefined)[]): T {
    const added = marks.filter((mark) => typeof mark === "string");
    if (added.length === 0) return owner;
    return this.add(owner, new Map([[FORM, [...new Set([...this.marks(owner), ...added])].sort()]]));
  }

  /** Records how `original` differs from what the writer made of the owner. */
  keep<T extends Owner>(owner: T, written: JsonObject, original: JsonObject): T {
    const patch = difference(written, original);
    return patch.size > 0 ? this.add(owner, patch) : owner;
  }

  /** Undoes `keep`, except that the keys in `fixed` stay as they were written. */
  restore(owner: Owner, written: JsonObject, fixed: readonly string[] = []): JsonObject {
    return this.owns(owner) ? patched(written, this.of(owner), fixed) : written;
  }

  /** The result is shared and must not be changed. */
  of(owner: Owner): JsonObject {
    return owner.providerFields?.format === this.format ? fieldsObject(owner.providerFields) : NONE;
  }

  private add<T extends Owner>(owner: T, members: JsonObject): T {
    const json = stringifyJson(new Map([...this.of(owner), ...members]));
    owner.providerFields = create(ProviderFieldsSchema, { format: this.format, json });
    return owner;
  }
}

function strings(patch: JsonObject, key: string): string[] {
  const list = patch.get(key);
  return Array.isArray(list) ? list.filter((item) => typeof item === "string") : [];
}

/** Keys are sorted, so that the same message compares equal whichever SDK serialised it. */
function difference(written: JsonObject, original: JsonObject): JsonObject {
  const patch: JsonObject = new Map();
  for (const [key, value] of [...original].sort(([a], [b]) => (a < b ? -1 : 1))) {
    const ours = written.get(key);
    if (equalJson(ours, value)) continue;
    const nested = isObject(value) && isObject(ours);
    patch.set(key.startsWith("$") ? `$${key}` : key, nested ? difference(ours, value) : value);
  }
  const absent = [...written.keys()].filter((key) => !original.has(key));
  return absent.length > 0 ? patch.set(ABSENT, absent) : patch;
}

function patched(written: JsonObject, patch: JsonObject, fixed: readonly string[]): JsonObject {
  const result = new Map(written);
  for (const key of strings(patch, ABSENT)) if (!fixed.includes(key)) result.delete(key);
  for (const [stored, value] of patch) {
    if (stored === FORM || stored === ABSENT) continue;
    const key = stored.startsWith("$$") ? stored.slice(1) : stored;
    const ours = written.get(key);
    if (ours !== undefined && fixed.includes(key)) continue;
    result.set(key, isObject(value) && isObject(ours) ? patched(ours, value, fixed) : value);
  }
  return result;
}
