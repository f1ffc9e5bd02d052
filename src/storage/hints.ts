import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

/** The least time between one process's messages. */
const PAUSE_MS = 20;
const HEARTBEAT_MS = 1000;
/** PostgreSQL's limit is 8,000. */
const MESSAGE_BYTES = 7900;

export interface Subscription {
  /** Resolves once it is listening. */
  start(): Promise<unknown>;
  /** Rejects if the connection is lost, even silently. */
  ping(): Promise<unknown>;
  close(): void;
}

export interface Channel {
  publish(message: string): Promise<unknown>;
  /** Absent where the store cannot be listened to. */
  subscribe?(onHint: (message: string) => void): Subscription;
}

/** `notify` and `listen` over a pub/sub channel. A message is the sender's id and keys, separated by spaces. */
export class Hints {
  readonly #sender = randomUUID();
  readonly #unsent = new Set<string>();
  readonly #listeners = new Set<{ onHint(key: string): void }>();
  readonly #closing = new AbortController();
  #sending: Promise<void> | undefined;
  #listening: Promise<void> | undefined;

  constructor(private readonly channel: Channel) {}

  notify(key: string): void {
    this.#unsent.add(key);
    this.#sending ??= this.#send();
  }

  async #send(): Promise<void> {
    while (this.#unsent.size > 0) {
      const messages: string[] = [];
      let message: string = this.#sender;
      for (const key of this.#unsent) {
        if (message.length + key.length >= MESSAGE_BYTES) {
          messages.push(message);
          message = this.#sender;
        }
        message += ` ${key}`;
      }
      this.#unsent.clear();
      await Promise.allSettled([...messages, message].map((each) => this.channel.publish(each)));
      await this.#pause(PAUSE_MS);
    }
    this.#sending = undefined;
  }

  listen(onHint: (key: string) => void): () => void {
    const listener = { onHint };
    this.#listeners.add(listener);
    this.#listening ??= this.#staySubscribed();
    return () => void this.#listeners.delete(listener);
  }

  async #staySubscribed(): Promise<void> {
    while (this.channel.subscribe && !this.#closing.signal.aborted) {
      const subscription = this.channel.subscribe((message) => this.#deliver(message));
      try {
        await subscription.start();
        while (await this.#pause(HEARTBEAT_MS)) await subscription.ping();
      } catch {
        // Hints may be lost, and an outage shows in every other call.
        await this.#pause(HEARTBEAT_MS / 4);
      } finally {
        subscription.close();
      }
    }
  }

  #deliver(message: string): void {
    const [sender, ...keys] = message.split(" ");
    if (sender === this.#sender) return;
    for (const { onHint } of this.#listeners) for (const key of keys) onHint(key);
  }

  /** Sleeps and returns true, or returns false as soon as this is closed. */
  #pause(ms: number): Promise<boolean> {
    return sleep(ms, true, { signal: this.#closing.signal, ref: false }).catch(() => false);
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await Promise.all([this.#sending, this.#listening]);
  }
}
