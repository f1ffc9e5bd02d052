const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],]/g;

/** The members of a valid JSON object by key, each as its own text, so that digits and order survive. */
function membersOf(json: string): Map<string, string> {
  const members = new Map<string, string>();
  let depth = 0;
  let key: { name: string; at: number } | undefined;
  for (const { 0: token, index } of json.matchAll(TOKENS)) {
    if (token === "{" || token === "[") depth++;
    else if (token.startsWith('"')) key ??= { name: JSON.parse(token), at: index };
    else if (token === "," ? depth === 1 : --depth === 0) {
      if (key) members.set(key.name, json.slice(key.at, index).trimEnd());
      key = undefined;
    }
  }
  return members;
}

/** Merges the top-level keys of two JSON objects, either of which may be missing (empty). */
export function mergeFields(stored: string, given: string, removed: readonly string[]): string {
  if (removed.length === 0 && !(stored && given)) return stored || given;
  const members = new Map([...membersOf(stored), ...membersOf(given)]);
  for (const name of removed) members.delete(name);
  return `{${[...members.values()].join(",")}}`;
}
