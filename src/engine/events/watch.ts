import { setTimeout as sleep } from "node:timers/promises";
import { create } from "@bufbuild/protobuf";
import {
  type ConversationNotice,
  ConversationNoticeSchema,
  ErrorReason,
  type WatchConversationsRequest,
  type WatchConversationsResponse,
  WatchConversationsResponseSchema,
} from "../../common/api.js";
import { checkOptionalId } from "../../domain/checks.js";
import { bothGiven, hasReason } from "../../domain/errors.js";
import {
  conversationAddress,
  type Entry,
  Index,
  instant,
  parseEntry,
  scopePrefix,
  under,
} from "../../storage/layout.js";
import { type Call, type Caller, userFor } from "../call.js";
import { currentHead } from "../conversations/read.js";
import { WATCH_CURSOR_MS } from "../conversations/tombstones.js";
import { badToken, cursorExpired } from "../records/paging.js";
import { ignoringDamage } from "../records/salvage.js";
import { firstPage } from "../records/store.js";
import type { Services } from "../services.js";
import type { WaiterGroups } from "./waiter-groups.js";
import { Witnesses } from "./witnesses.js";

/** How long another replica's commit may take to land after it was stamped. Each scan looks back this far. */
export const OVERLAP_MS = 15_000;
const MIN_PAUSE_MS = 25;
/** A watcher that starts from now takes its first witnesses from this many of the latest changes. */
const SEED_ENTRIES = 64;

/** A watcher's position. All changes before `horizon`, by the store's clock, were sent by the time `issued`. */
interface Place {
  readonly horizon: number;
  readonly issued: number;
}

function placeOf(cursor: string, now: number): Place {
  if (!/^w\d{1,15}\.\d{1,15}$/.test(cursor)) throw badToken("cursor");
  const [horizon = 0, issued = 0] = cursor.slice(1).split(".").map(Number);
  if (now - issued > WATCH_CURSOR_MS) throw cursorExpired("cursor");
  return { horizon, issued };
}

function noticeOf({ id, tail: [uid, version = "0", gone] }: Entry): ConversationNotice {
  const notice = { conversationId: id, uid, version: BigInt(version), gone: gone !== undefined };
  return create(ConversationNoticeSchema, notice);
}

/** One watcher's reading of the change index. */
class Watch {
  /** The entries within the overlap that it has dealt with. */
  #seen = new Set<string>();

  constructor(
    readonly services: Services,
    readonly prefix: string,
    public place: Place,
  ) {}

  /** Pages of notices, each with the place that it brings the watcher to. */
  async *scan(): AsyncGenerator<{ notices: ConversationNotice[]; place: Place }> {
    const { services, prefix, place } = this;
    const next = { horizon: services.changeClock.horizon(), issued: services.clock.now() };
    const from = Math.max(0, Math.min(place.horizon, next.horizon) - OVERLAP_MS);
    const rescanned = prefix + instant(Math.max(0, next.horizon - OVERLAP_MS));
    const seen = new Set<string>();
    for await (const entries of services.store.entries({ ...under(prefix), after: prefix + instant(from) })) {
      for (const entry of entries) if (entry > rescanned) seen.add(entry);
      const fresh = entries.filter((entry) => !this.#seen.has(entry)).map(parseEntry);
      const notices = fresh.map(noticeOf);
      const horizon = Math.max(place.horizon, Math.min(fresh.at(-1)?.time ?? 0, next.horizon));
      if (notices.length > 0) yield { notices, place: { ...place, horizon } };
    }
    this.#seen = seen;
    this.place = next;
  }
}

/** The index lists an expired conversation until its expiry is committed, which loading its head does. */
async function withoutExpired(
  services: Services,
  { tenant }: Caller,
  notices: ConversationNotice[],
): Promise<ConversationNotice[]> {
  const stands = async ({ conversationId, gone }: ConversationNotice) =>
    gone ||
    (await ignoringDamage(
      async () => (await currentHead(services, conversationAddress(tenant, conversationId))) !== undefined,
    ));
  const standing = await Promise.all(notices.map(stands));
  return notices.filter((_, index) => standing[index] !== false);
}

export async function* watchConversations(
  {
    services,
    watchers,
    heartbeatIntervalMs,
  }: { services: Services; watchers: WaiterGroups; heartbeatIntervalMs: number },
  request: WatchConversationsRequest,
  { caller, signal }: Call,
): AsyncGenerator<WatchConversationsResponse> {
  const { cursor, fromBeginning } = request;
  checkOptionalId("user_id", request.userId);
  if (cursor && fromBeginning) throw bothGiven("from_beginning", "cursor");
  const prefix = scopePrefix(Index.changes, caller.tenant, {
    userId: userFor(caller, "user_id", request.userId),
  });
  const issued = services.clock.now();
  const [position = ""] = cursor.split("~", 1);
  const start = cursor
    ? placeOf(position, issued)
    : { horizon: fromBeginning ? 0 : services.changeClock.horizon(), issued };
  const watch = new Watch(services, prefix, start);
  const witnesses = new Witnesses(services, caller, cursor.slice(position.length));
  const frame = ({ horizon, issued }: Place, notices: ConversationNotice[], caughtUp: boolean) =>
    create(WatchConversationsResponseSchema, {
      notices,
      caughtUp,
      cursor: `w${horizon}.${issued}${witnesses}`,
    });
  const waiter = watchers.join(prefix, signal);
  try {
    const latest =
      cursor || fromBeginning
        ? []
        : await firstPage(services.store.entries({ ...under(prefix), reverse: true }, SEED_ENTRIES));
    await witnesses.update(latest.reverse().map(parseEntry).map(noticeOf));
    // A new watcher is not told of deletions that precede its first notice.
    let beforeFirstNotice = !cursor;
    for await (const page of watch.scan()) {
      await witnesses.update(page.notices);
      waiter.throwIfClosed();
      const current = fromBeginning ? await withoutExpired(services, caller, page.notices) : page.notices;
      const notices = beforeFirstNotice ? current.filter(({ gone }) => fromBeginning && !gone) : current;
      if (notices.length === 0) continue;
      beforeFirstNotice = false;
      yield frame(page.place, notices, false);
    }
    yield frame(watch.place, [], true);
    for (;;) {
      await waiter.woken();
      const began = performance.now();
      let busyMs = 0;
      try {
        for await (const { notices, place } of watch.scan()) {
          await witnesses.update(notices);
          busyMs ||= performance.now() - began;
          waiter.throwIfClosed();
          waiter.sent();
          yield frame(place, notices, true);
        }
        if (waiter.silentFor(heartbeatIntervalMs)) await witnesses.update([]);
      } catch (error) {
        if (!hasReason(error, ErrorReason.STORAGE_UNAVAILABLE)) throw error;
      }
      if (waiter.silentFor(heartbeatIntervalMs)) {
        waiter.sent();
        yield frame(watch.place, [], true);
      }
      // The busier the tenant, the longer a scan takes and the more notices merge.
      await sleep(Math.max(MIN_PAUSE_MS, Math.min(4 * busyMs, 1000)));
    }
  } finally {
    waiter.close();
  }
}
