import { setTimeout as sleep } from "node:timers/promises";
import { Code, ConnectError, type Transport } from "@connectrpc/connect";
import { openStore } from "../../../src/storage/index.js";
import type { Random } from "../../support/random.js";
import { type SpawnedServer, type SpawnOptions, spawnServer } from "../../support/server.js";
import { dial } from "./api.js";
import type { Call, History } from "./history.js";
import { Scenario } from "./scenario.js";

/** Not at once, or retries would take the processor from the replica that is starting. */
async function refuse(): Promise<never> {
  await sleep(100);
  throw new ConnectError("no replica is up", Code.Unavailable);
}

interface Member {
  readonly server: SpawnedServer;
  readonly ports: ReturnType<typeof dial>[];
}

/** Server processes on one store, behind a balancer that picks a replica and one of its ports for each call. */
export class Fleet {
  readonly #members: Member[] = [];

  constructor(
    readonly options: SpawnOptions,
    readonly random: Random,
  ) {}

  get servers(): SpawnedServer[] {
    return this.#members.map(({ server }) => server);
  }

  transport(): Transport {
    const member = this.random.pick(this.#members);
    return member ? this.random.pick(member.ports).transport : { unary: refuse, stream: refuse };
  }

  async add(): Promise<void> {
    const server = await spawnServer(this.options);
    this.#members.push({ server, ports: [dial(server.url), dial(server.grpcUrl)] });
  }

  /** Ends a replica, the oldest by default. Throws if it had ended by itself. */
  async remove(signal: "SIGKILL" | "SIGTERM", member = this.#members[0] as Member): Promise<void> {
    const { server, ports } = member;
    const code = await server.kill(signal);
    // Only now, because a balancer too goes on sending until it notices.
    this.#members.splice(this.#members.indexOf(member), 1);
    for (const { close } of ports) close();
    if (code !== (signal === "SIGKILL" ? null : 0))
      throw new Error(`A replica exited with ${code}: ${server.output.stderr.slice(-2000)}`);
  }

  async close(): Promise<void> {
    await Promise.all(this.#members.map((member) => this.remove("SIGTERM", member)));
  }

  /** The history of a load that lasts as long as `faults`. It leaves the store empty. */
  async record(clients: number, faults: (scenario: Scenario) => Promise<void>): Promise<History> {
    const { random, options } = this;
    const scenario = new Scenario({
      random,
      tenants: ["default"],
      pauseMs: 20,
      searches: true,
      transport: () => this.transport(),
    });
    try {
      await scenario.follow();
      await scenario.load(clients, () => faults(scenario));
      await scenario.audit();
    } finally {
      await scenario.stopFollowing();
    }
    const keyv = await openStore(options.store, { timeoutMs: 30_000 });
    await scenario.tearDown(keyv).finally(() => keyv.disconnect());
    return scenario.history;
  }

  /** Kills the only server so many times, each while writes are on their way, and starts it again. */
  recordKills(kills: number): Promise<History> {
    return this.record(12, async (scenario) => {
      for (let round = 0; round < kills; round++) {
        await scenario.acknowledged(40 + this.random.below(120));
        const isWriting = ({ request, end }: Call) => request.requestId && end === Infinity;
        while (scenario.history.calls.slice(-50).filter(isWriting).length < 3) await sleep(1);
        await this.remove("SIGKILL");
        await this.add();
      }
      await scenario.acknowledged(20);
    });
  }
}
