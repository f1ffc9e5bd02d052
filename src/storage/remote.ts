import { ServerClock } from "./clock.js";
import { type Channel, Hints } from "./hints.js";

/** The part of a driver whose store is a server that replicas share: its clock and its hints. */
export abstract class RemoteDriver {
  readonly #clock: ServerClock;
  readonly #hints: Hints;

  constructor(channel: Channel, askTime: () => Promise<number>) {
    this.#hints = new Hints(channel);
    this.#clock = new ServerClock(askTime);
  }

  async start(): Promise<this> {
    await this.#clock.start();
    return this;
  }

  notify(key: string): void {
    this.#hints.notify(key);
  }

  listen(hear: (key: string) => void): () => void {
    return this.#hints.listen(hear);
  }

  now(): number {
    return this.#clock.now();
  }

  async disconnect(): Promise<void> {
    this.#clock.stop();
    await this.#hints.close();
  }
}
