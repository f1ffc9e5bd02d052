import { Index, scopePrefix } from "../../storage/layout.js";
import { ownerScopes } from "../conversations/index-entries.js";
import { repeat } from "../records/repeat.js";
import type { StartFeature } from "../services.js";
import { Feeds } from "./feeds.js";
import { Frames } from "./frames.js";
import { subscribe } from "./subscribe.js";
import { WaiterGroups } from "./waiter-groups.js";
import { watchConversations } from "./watch.js";

export const events: StartFeature = (services) => {
  const { store, options, onError } = services;
  const { pollIntervalMs = 1000, heartbeatIntervalMs = 15_000 } = options;
  const feeds = new Feeds(services);
  const watchers = new WaiterGroups();
  const parts = { services, feeds, watchers, frames: new Frames(), heartbeatIntervalMs };
  const wakeIdle = (): void => {
    for (const waiter of feeds.subscribers.all()) if (waiter.silentFor(heartbeatIntervalMs)) waiter.wake();
    for (const waiter of watchers.all()) waiter.wake();
  };
  const stops = [
    store.backend.listen((key) => feeds.get(key)?.refreshSoon()),
    repeat(pollIntervalMs, () => feeds.poll(), onError),
    repeat(Math.min(pollIntervalMs, heartbeatIntervalMs / 2), wakeIdle, onError),
  ];
  return {
    handlers: {
      subscribe: (_, request, call) => subscribe(parts, request, call),
      watchConversations: (_, request, call) => watchConversations(parts, request, call),
    },
    onCommit({ key, tenant }, before, after, batch) {
      const onlyDeltas = before?.version === after?.value.version;
      store.backend.notify(key);
      feeds.get(key)?.offer(after, onlyDeltas ? batch : undefined);
      if (watchers.count === 0 || onlyDeltas) return;
      for (const scope of ownerScopes(after?.value.userId ?? before?.userId ?? ""))
        watchers.wake(scopePrefix(Index.changes, tenant, scope));
    },
    stats: () => ({ subscribers: feeds.subscribers.count, watchers: watchers.count }),
    async close() {
      for (const waiter of [...feeds.subscribers.all(), ...watchers.all()]) waiter.close();
      await Promise.all(stops.map((stop) => stop()));
    },
  };
};
