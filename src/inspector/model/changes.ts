import { connection } from "./connection.js";
import { LiveModel } from "./live-model.js";
import { throttled } from "./observable.js";

/** Tells a page that reads across conversations when to read again. Such reads are costly, so not often. */
export class Changes extends LiveModel {
  /** Rises after a change, and after a gap in the stream during which there may have been one. */
  count = 0;
  readonly note = throttled(async () => {
    this.count++;
    this.changed();
  }, 1000);

  follow(signal: AbortSignal, matters: (conversationId: string) => boolean): Promise<void> {
    return this.stream(signal, async (options, caughtUp) => {
      for await (const { notices } of connection.client.watchConversations({}, options)) {
        if (connection.status !== "live" || notices.some(({ conversationId }) => matters(conversationId))) {
          this.note();
        }
        caughtUp();
      }
    });
  }
}
