// Readers that stay for a whole history. Each drops its stream now and then, and resumes on any replica.
import { setTimeout as sleep } from "node:timers/promises";
import { type Api, reasonOf } from "./api.js";
import { isLastEvent } from "./facts.js";
import { type Setting, tolerating } from "./workload.js";

async function resuming(
  { random, connect, pauseMs }: Setting,
  tenant: string,
  stop: AbortSignal,
  read: (api: Api, signal: AbortSignal, afterFrame: () => Promise<void>) => Promise<void>,
): Promise<void> {
  while (!stop.aborted) {
    const call = new AbortController();
    const leave = () => call.abort();
    stop.addEventListener("abort", leave);
    await tolerating(
      read(connect(tenant), call.signal, async () => {
        if (random.chance(0.05)) await sleep(random.below(4 * pauseMs));
        if (random.chance(0.03)) leave();
      }),
    );
    stop.removeEventListener("abort", leave);
    await sleep(random.below(2 * pauseMs));
  }
}

export function subscriber(setting: Setting, tenant: string, conversationId: string, stop: AbortSignal) {
  let cursor = "";
  return resuming(setting, tenant, stop, async (api, signal, afterFrame) => {
    const request = { conversationId, cursor, fromBeginning: !cursor, wait: true };
    try {
      for await (const { frame } of api.subscribe(request, { signal })) {
        if (frame.case === "event" && isLastEvent(frame.value)) cursor = "";
        else if (frame.value && "cursor" in frame.value) cursor = frame.value.cursor || cursor;
        await afterFrame();
      }
    } catch (error) {
      if (reasonOf(error) !== "CURSOR_EXPIRED") throw error;
      cursor = "";
    }
  });
}

/** It has its first cursor, and so misses nothing that follows, once `begun` has been called. */
export function watcher(
  setting: Setting,
  tenant: string,
  userId: string,
  stop: AbortSignal,
  begun: () => void,
) {
  let cursor = "";
  return resuming(setting, tenant, stop, async (api, signal, afterFrame) => {
    for await (const frame of api.watchConversations({ userId, cursor }, { signal })) {
      cursor = frame.cursor;
      begun();
      await afterFrame();
    }
  });
}
