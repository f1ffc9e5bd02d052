import { Code, createTurnstore, TurnstoreError } from "../../client/index.js";
import { retrying } from "./errors.js";
import { forgetHistory } from "./history.js";
import { Observable } from "./observable.js";

const tokenKey = "turnstore.token";
/** Set once the server has accepted the stored token. */
const acceptedKey = "turnstore.accepted";

export const hasCode = (error: unknown, code: Code): error is TurnstoreError =>
  error instanceof TurnstoreError && error.code === code;

/** The page's client, its token, and the status of its one open stream. */
class Connection extends Observable {
  /** The page's base URL, so that it works behind a proxy that adds a path prefix. */
  readonly url = new URL(".", location.href).href.slice(0, -1);
  readonly token = sessionStorage.getItem(tokenKey) ?? "";
  // No client cache, since the page keeps its own messages. Retries are short, so a failed click shows soon.
  readonly client = createTurnstore({ url: this.url, token: this.token, cacheBytes: 0, retryMs: 3000 });
  status: "idle" | "connecting" | "live" | "reconnecting" = "idle";
  /** Set when the server rejects the token, or requires one. */
  needsToken: TurnstoreError | undefined;
  /** With a token, false until `checkRole` has its answer. */
  canWrite = !this.token;

  /** Signs in or, with no token, out. It reloads the page, so that nothing of the last user stays in memory. */
  useToken(token: string): void {
    // A link that led to the sign-in form survives a mistyped token, but not a change of user.
    if (!token || sessionStorage.getItem(acceptedKey)) forgetHistory();
    sessionStorage.removeItem(acceptedKey);
    sessionStorage.setItem(tokenKey, token);
    location.reload();
  }

  /**
   * Finds out whether the token may write. The server checks the role before the request, so a write that
   * names no conversation is denied to a read key, and is merely invalid for any other.
   */
  async checkRole(signal: AbortSignal): Promise<void> {
    if (this.canWrite) return;
    const emptyWrite = async () => void (await this.client.cancelRun({}, { signal }));
    await retrying(signal, emptyWrite, (error) => {
      this.canWrite = hasCode(error, Code.InvalidArgument);
      this.changed();
    });
  }

  setStatus(status: Connection["status"]): void {
    if (status === this.status) return;
    this.status = status;
    if (status === "live") sessionStorage.setItem(acceptedKey, "true");
    this.changed();
  }
}

export const connection = new Connection();
