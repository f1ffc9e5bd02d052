import { Code, type SubscribeOptions } from "../../client/index.js";
import { connection, hasCode } from "./connection.js";
import { isTemporary, retrying } from "./errors.js";
import { Observable } from "./observable.js";

/** Data from the server. Its reads retry by themselves, and an error lasts only until its read succeeds. */
export class LiveModel extends Observable {
  /** By the name of the read that failed. */
  protected readonly errors = new Map<string, unknown>();

  get error(): unknown {
    return [...this.errors.values()][0];
  }

  protected load(name: string, signal: AbortSignal, read: () => Promise<void>): Promise<void> {
    const attempt = () => read().then(() => this.#setError(name, undefined));
    return retrying(signal, attempt, (error) => this.#setError(name, error));
  }

  /** Keeps a stream running, and shows its status. `run` calls `caughtUp` once it is up to date. */
  protected stream(
    signal: AbortSignal,
    run: (options: SubscribeOptions, caughtUp: () => void) => Promise<void>,
  ): Promise<void> {
    const show = (status: typeof connection.status) => signal.aborted || connection.setStatus(status);
    const caughtUp = () => {
      show("live");
      this.#setError("stream", undefined);
    };
    const onError = (error: unknown) => {
      show(isTemporary(error) ? "reconnecting" : "idle");
      if (hasCode(error, Code.Unauthenticated)) connection.needsToken = error;
      else this.#setError("stream", error);
    };
    const options = { signal, retryMs: Infinity, onDisconnect: () => show("reconnecting") };
    show("connecting");
    return retrying(signal, () => run(options, caughtUp), onError);
  }

  #setError(name: string, error: unknown): void {
    if (error) this.errors.set(name, error);
    else this.errors.delete(name);
    this.changed();
  }
}
