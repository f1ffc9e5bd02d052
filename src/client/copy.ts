/** A deep copy of messages. Far quicker than `structuredClone`, which also copies every string. */
export function copy<T>(value: T): T {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(copy) as T;
  if (value instanceof Uint8Array) return new Uint8Array(value) as T;
  const result = { ...value };
  for (const key in result) {
    const child = result[key];
    if (typeof child === "object") result[key] = copy(child);
  }
  return result;
}
