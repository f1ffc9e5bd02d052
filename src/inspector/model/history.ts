import { LRUCache } from "lru-cache";
import { listLink } from "../route.js";

const generationKey = "turnstore.history";
const memory = new LRUCache<string, object>({ max: 50 });

/** The id of the current history entry. An entry from before `forgetHistory` is redirected to the list. */
export function historyEntry(): string {
  const generation = sessionStorage.getItem(generationKey);
  if (history.state && history.state.generation !== generation) history.replaceState(null, "", listLink());
  if (!history.state) history.replaceState({ generation, id: String(Math.random()) }, "");
  return history.state.id;
}

/** A page cannot delete its history entries, so this marks the existing ones as out of date. */
export function forgetHistory(): void {
  sessionStorage.setItem(generationKey, String(Math.random()));
  historyEntry();
}

/** An object that outlives its view, so that Back finds the view as it was. The least recently used go. */
export function remembered<Value extends object>(key: string, create: () => Value): Value {
  const value = (memory.get(key) as Value | undefined) ?? create();
  memory.set(key, value);
  return value;
}
