import type { Keyv } from "keyv";
import { Index, scopePrefix } from "../storage/layout.js";
import { RecordCache } from "./cache.js";
import { ChangeClock } from "./change-clock.js";
import { Clock } from "./clock.js";
import type { Core } from "./core.js";
import { Feeds } from "./feeds.js";
import { claimStore } from "./format-version.js";
import { Frames } from "./frames.js";
import { watchScopes } from "./index-entries.js";
import { Pace } from "./pace.js";
import { repeat } from "./repeat.js";
import { append } from "./rpc/append.js";
import { appendDelta } from "./rpc/append-delta.js";
import { branch } from "./rpc/branch.js";
import { check } from "./rpc/check.js";
import { createConversation, getConversation, updateConversation } from "./rpc/conversations.js";
import { deleteConversation, purge } from "./rpc/delete.js";
import { listExchanges } from "./rpc/exchanges.js";
import { exportConversation } from "./rpc/export.js";
import { getChain } from "./rpc/get-chain.js";
import { getContext } from "./rpc/get-context.js";
import { importConversation } from "./rpc/import.js";
import { listConversations } from "./rpc/list-conversations.js";
import { getMessage, listMessages } from "./rpc/messages.js";
import { replaceMessages } from "./rpc/replace-messages.js";
import { cancelRun, endRun, renewRun, startRun } from "./rpc/runs.js";
import { deleteSession, getSession, listSessions, putSession } from "./rpc/sessions.js";
import { setHead } from "./rpc/set-head.js";
import { getState, updateState } from "./rpc/state.js";
import { openWriteStream } from "./rpc/stream-append.js";
import { subscribe } from "./rpc/subscribe.js";
import { watchConversations } from "./rpc/watch.js";
import { Store } from "./store.js";
import { Sweeper } from "./sweeper.js";
import { tenantsOf } from "./tenants.js";
import type { Call, Engine, EngineOptions } from "./types.js";
import { Watchers } from "./watchers.js";
import { Writer, type WriterParts } from "./writer.js";

function assemble(store: Store, options: EngineOptions): Core {
  const {
    clock: read = () => store.backend.now(),
    cacheBytes = 32 * 1024 * 1024,
    defaultTtlMs = 0,
    heartbeatIntervalMs = 15_000,
  } = options;
  const watchers = new Watchers();
  const parts: WriterParts = {
    store,
    cache: new RecordCache(cacheBytes),
    clock: new Clock(read),
    pace: new Pace(),
    changeClock: new ChangeClock(store.backend),
    announce({ key, tenant }, before, after) {
      store.backend.notify(key);
      feeds.get(key)?.offer(after);
      if (watchers.count === 0 || before?.version === after?.value.version) return;
      for (const scope of watchScopes(after?.value.userId ?? before?.userId ?? ""))
        watchers.wake(scopePrefix(Index.changes, tenant, scope));
    },
  };
  const shared = { ...parts, writer: new Writer(parts), heartbeatIntervalMs };
  const feeds: Feeds = new Feeds(shared);
  return { ...shared, feeds, watchers, frames: new Frames(), defaultTtlMs: Math.ceil(defaultTtlMs) };
}

export async function createEngine(keyv: Keyv, options: EngineOptions = {}): Promise<Engine> {
  const { sweepIntervalMs = 1000, pollIntervalMs = 1000, onError = () => {} } = options;
  const store = new Store(keyv, options.onCommit);
  await claimStore(store);
  const core = assemble(store, options);
  const { cache, feeds, watchers, heartbeatIntervalMs } = core;
  const sweeper = new Sweeper(core, onError);
  const bound =
    <Request, Response>(handle: (core: Core, request: Request, call: Call) => Response) =>
    (request: Request, call: Call): Response =>
      handle(core, request, call);

  const stops = [
    store.backend.listen((key) => feeds.get(key)?.refreshSoon()),
    repeat(pollIntervalMs, () => feeds.poll(), onError),
    repeat(
      Math.min(pollIntervalMs, heartbeatIntervalMs / 2),
      () => {
        feeds.wakeSilent();
        watchers.wakeAll();
      },
      onError,
    ),
    ...(sweepIntervalMs > 0 ? [repeat(sweepIntervalMs, () => sweeper.sweep(), onError)] : []),
  ];

  return {
    conversations: {
      createConversation: bound(createConversation),
      getConversation: bound(getConversation),
      updateConversation: bound(updateConversation),
      listConversations: bound(listConversations),
      deleteConversation: bound(deleteConversation),
      purge: bound(purge),
      append: bound(append),
      appendDelta: bound(appendDelta),
      startRun: bound(startRun),
      renewRun: bound(renewRun),
      endRun: bound(endRun),
      cancelRun: bound(cancelRun),
      getChain: bound(getChain),
      getMessage: bound(getMessage),
      listMessages: bound(listMessages),
      listExchanges: bound(listExchanges),
      getContext: bound(getContext),
      setHead: bound(setHead),
      replaceMessages: bound(replaceMessages),
      branch: bound(branch),
      subscribe: bound(subscribe),
      watchConversations: bound(watchConversations),
      exportConversation: bound(exportConversation),
      importConversation: bound(importConversation),
      sweep: (_request, { caller }) => sweeper.sweep(caller.tenant),
    },
    state: {
      getState: bound(getState),
      updateState: bound(updateState),
      putSession: bound(putSession),
      getSession: bound(getSession),
      listSessions: bound(listSessions),
      deleteSession: bound(deleteSession),
    },
    check: bound(check),
    tenants: () => tenantsOf(store),
    openWriteStream: (caller) => openWriteStream(core, caller),
    stats: () => ({
      ...sweeper.totals,
      cacheHits: cache.hits,
      cacheMisses: cache.misses,
      cacheBytes: cache.bytes,
      subscribers: feeds.subscribers,
      watchers: watchers.count,
    }),
    async close() {
      sweeper.stopped = true;
      feeds.close();
      watchers.close();
      await Promise.all(stops.map((stop) => stop()));
      await core.writer.idle();
    },
  };
}
