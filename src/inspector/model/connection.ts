import {
  Code,
  createTurnstore,
  ErrorReason,
  hasReason,
  type SubscribeOptions,
  type Turnstore,
  TurnstoreError,
} from "../../client/index.js";
import { Observable } from "./observable.js";

const tokenKey = "turnstore.token";

export const isMissing = (error: unknown): boolean => hasReason(error, ErrorReason.CONVERSATION_NOT_FOUND);

/** The page's way to its server: the token, and how the one open stream is doing. */
class Connection extends Observable {
  /** The folder of the page, so that it works behind a proxy that adds a prefix. */
  readonly url = new URL(".", location.href).href.slice(0, -1);
  token = sessionStorage.getItem(tokenKey) ?? "";
  client = this.#connect();
  status: "idle" | "connecting" | "live" | "reconnecting" = "idle";
  /** The server's refusal of the token, or of its lack. */
  needsToken: TurnstoreError | undefined;

  useToken(token: string): void {
    sessionStorage.setItem(tokenKey, token);
    this.token = token;
    this.needsToken = undefined;
    this.client.close();
    this.client = this.#connect();
    this.changed();
  }

  /** Runs a page's stream, which calls `caughtUp` whenever it is. Returns the error that ended it, if any. */
  async stream(
    signal: AbortSignal,
    run: (options: SubscribeOptions, caughtUp: () => void) => Promise<void>,
  ): Promise<unknown> {
    const show = (status: Connection["status"]) => {
      if (signal.aborted || status === this.status) return;
      this.status = status;
      this.changed();
    };
    show("connecting");
    try {
      await run({ signal, retryMs: Infinity, onDisconnect: () => show("reconnecting") }, () => show("live"));
    } catch (error) {
      if (signal.aborted) return;
      show("idle");
      if (!(error instanceof TurnstoreError && error.code === Code.Unauthenticated)) return error;
      this.needsToken = error;
    }
  }

  #connect(): Turnstore {
    // The page keeps its own tree of messages, and a user who has clicked should soon hear of a failure.
    return createTurnstore({ url: this.url, token: this.token, cacheBytes: 0, retryMs: 3000 });
  }
}

export const connection = new Connection();
