import { createClient, createCluster } from "@keyv/redis";
import { withDeadline } from "../driver.js";
import type { Subscription } from "../hints.js";

/** After a failure, calls fail at once for this long, so that they do not each try to reconnect. */
const RECONNECT_MS = 100;
/** Demoting a primary closes no connection, and reads go on working, so its role is checked this often. */
const ROLE_CHECK_MS = 1000;
/** It gives the server's mode and role and, unlike ROLE and INFO, no ACL can forbid it. */
const HELLO = ["HELLO", "2"];
/** Bulk strings, whose type byte is "$", arrive as bytes. */
const AS_BYTES = { typeMapping: { 36: Buffer } };
/** Errors of a single command, after which the connection and the cluster's slot map are still good. */
const COMMAND_ERROR = /^(ERR|NOSCRIPT|NOPERM|OOM|MISCONF|WRONGTYPE|TRYAGAIN|BUSY)\b/;

export type Command = (string | Buffer)[];

interface Link {
  send(key: string, command: Command): Promise<unknown>;
  close(): void;
}

interface Address {
  readonly host: string;
  readonly port: number;
}

const ignore = (): void => {};

function helloField(hello: unknown[], name: string): string | undefined {
  const fields = hello.map(String);
  return fields[fields.indexOf(name) + 1];
}

/** A cluster's replica passes, because it redirects every command to its primary. */
function checkPrimary(hello: unknown[]): void {
  if (helloField(hello, "mode") !== "cluster" && helloField(hello, "role") !== "master")
    throw new Error("the server is not a primary");
}

function destroy(client: { readonly isOpen: boolean; destroy(): void } | undefined): void {
  if (client?.isOpen) client.destroy();
}

/**
 * The connection to a Redis server or cluster. The library's reconnection is off, because it queues commands
 * and retries a dead cluster primary for ever. Instead a failed link is dropped, and the next call connects
 * again and reloads the slot map.
 */
export class RedisConnection {
  isCluster = false;
  readonly #retired = new Set<Promise<Link>>();
  /** The URL's node, and the primaries last seen in its cluster. */
  #nodes: Address[];
  #link: Promise<Link> | undefined;
  #roleCheckedAt = 0;
  #subscriptions = 0;
  #closed = false;

  constructor(
    private readonly url: URL,
    private readonly timeoutMs: number,
  ) {
    this.#nodes = [{ host: url.hostname.replace(/^\[|\]$/g, ""), port: Number(url.port || 6379) }];
  }

  async detectCluster(): Promise<void> {
    this.isCluster = helloField(await this.send("", HELLO), "mode") === "cluster";
    if (this.isCluster) this.#retire(this.#link);
  }

  /** Makes the next command check that the server is still a primary. */
  recheckRole(): void {
    this.#roleCheckedAt = Number.NEGATIVE_INFINITY;
  }

  /** Sends a command to the node that holds `key`. */
  async send<Reply>(key: string, command: Command): Promise<Reply> {
    if (this.#closed) throw new Error("The store is closed");
    this.#link ??= this.#connect();
    const link = this.#link;
    const sent = link.then((ready) => ready.send(key, command));
    try {
      return (await withDeadline(sent, this.timeoutMs)) as Reply;
    } catch (error) {
      if (!(error instanceof Error && COMMAND_ERROR.test(error.message))) this.#retireSoon(link);
      throw error;
    }
  }

  subscribe(channel: string, onHint: (message: string) => void): Subscription {
    // A cluster passes each message to every node, so any that is up will do.
    const client = this.#client(this.#nodes[this.#subscriptions++ % this.#nodes.length]);
    const listen = () => client.connect().then(() => client.subscribe(channel, onHint));
    return {
      start: () => withDeadline(listen(), this.timeoutMs),
      ping: () => withDeadline(client.ping(), this.timeoutMs),
      close: () => destroy(client),
    };
  }

  async close(): Promise<void> {
    this.#closed = true;
    this.#retire(this.#link);
    await Promise.all([...this.#retired].map((link) => this.#closeRetired(link)));
  }

  #options(address?: Address) {
    const { username, password, protocol, hostname } = this.url;
    const socket = { ...address, connectTimeout: this.timeoutMs / 2, reconnectStrategy: false as const };
    const servername = /[a-z]/i.test(hostname) && !hostname.includes(":") ? hostname : undefined;
    return {
      username: decodeURIComponent(username) || undefined,
      password: decodeURIComponent(password) || undefined,
      disableOfflineQueue: true,
      socket: protocol === "rediss:" ? { ...socket, tls: true as const, servername } : socket,
    };
  }

  #client(address: Address | undefined) {
    const database = Number(this.url.pathname.slice(1)) || undefined;
    return createClient({ ...this.#options(address), database }).on("error", ignore);
  }

  #connect(): Promise<Link> {
    const lost = () => this.#retireSoon(link);
    const link: Promise<Link> = this.isCluster ? this.#connectCluster(lost) : this.#connectSingle(lost);
    return link;
  }

  async #connectSingle(lost: () => void): Promise<Link> {
    const client = this.#client(this.#nodes[0]).on("error", lost);
    let roleCheck: Promise<void> | undefined;
    return this.#whenConnected(client.connect(), {
      send: async (_key, command) => {
        if (!roleCheck || performance.now() - this.#roleCheckedAt > ROLE_CHECK_MS) {
          this.#roleCheckedAt = performance.now();
          roleCheck = client.sendCommand<unknown[]>(HELLO).then(checkPrimary);
        }
        return (await Promise.all([roleCheck, client.sendCommand(command, AS_BYTES)]))[1];
      },
      close: () => destroy(client),
    });
  }

  async #connectCluster(lost: () => void): Promise<Link> {
    const cluster = createCluster({
      rootNodes: this.#nodes.map((address) => this.#options(address)),
      defaults: this.#options(),
      // Otherwise one dead node keeps the others from being used.
      minimizeConnections: true,
    });
    cluster.on("error", ignore).on("node-error", lost);
    const link = await this.#whenConnected(cluster.connect(), {
      send: (key, command) => cluster.sendCommand(key, false, command, AS_BYTES),
      // The cluster's own `destroy` throws at the first node that is already closed, and leaves the rest open.
      close() {
        for (const { client } of cluster.nodeByAddress.values()) destroy(client);
      },
    });
    const others = cluster.masters.map(({ host, port }) => ({ host, port }));
    this.#nodes = [...this.#nodes.slice(0, 1), ...others];
    return link;
  }

  async #whenConnected(connecting: Promise<unknown>, link: Link): Promise<Link> {
    try {
      await withDeadline(connecting, this.timeoutMs);
      return link;
    } catch (error) {
      link.close();
      // A socket that was still connecting survives `close`, so close it again once it has connected.
      connecting.then(link.close, ignore);
      throw error;
    }
  }

  #retireSoon(link: Promise<Link>): void {
    if (link === this.#link) setTimeout(() => this.#retire(link), RECONNECT_MS).unref();
  }

  /**
   * Stops using a link, and closes it once the commands in flight, perhaps to healthy nodes, have had time to
   * finish.
   */
  #retire(link: Promise<Link> | undefined): void {
    if (!link || link !== this.#link) return;
    this.#link = undefined;
    this.#retired.add(link);
    setTimeout(() => this.#closeRetired(link), this.timeoutMs).unref();
  }

  async #closeRetired(link: Promise<Link>): Promise<void> {
    if (this.#retired.delete(link)) await link.then((ready) => ready.close(), ignore);
  }
}
