export type JsonObject = Record<string, unknown>;

export const isObject = (value: unknown): value is JsonObject =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** A call's arguments, for a framework that needs an object. */
export function argumentsOf(text: string): JsonObject {
  try {
    const value: unknown = JSON.parse(text || "{}");
    if (isObject(value)) return value;
  } catch {
    // An edit may have left any text there.
  }
  return { arguments: text };
}

/** JSON with sorted keys and well-formed strings, so that a value and its stored copy compare equal. */
export function canonicalJson(value: unknown): string {
  return JSON.stringify(value, (_key, member: unknown) => {
    if (typeof member === "string") return member.toWellFormed();
    if (!isObject(member)) return member;
    return Object.fromEntries(Object.entries(member).sort(([a], [b]) => (a < b ? -1 : 1)));
  });
}

export const sameJson = (a: unknown, b: unknown): boolean => canonicalJson(a) === canonicalJson(b);

/** How many items two lists begin with in common. */
export function commonPrefix(a: readonly unknown[], b: readonly unknown[]): number {
  let length = 0;
  while (length < a.length && length < b.length && sameJson(a[length], b[length])) length++;
  return length;
}
