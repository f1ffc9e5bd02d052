import { setTimeout as sleep } from "node:timers/promises";
import { fromBinary } from "@bufbuild/protobuf";
import type { Transport } from "@connectrpc/connect";
import type { Keyv } from "keyv";
import { UsageGroup } from "../../../src/common/api.js";
import { attachmentIdsOf } from "../../../src/domain/attachments.js";
import { AttachmentRecordSchema } from "../../../src/domain/records.js";
import { createEngine } from "../../../src/engine/index.js";
import { MessageRecord } from "../../../src/engine/tree/message-record.js";
import { unseal } from "../../../src/storage/envelope.js";
import { attachmentAddress } from "../../../src/storage/layout.js";
import {
  allEntries,
  allKeys,
  allText,
  isMessageKey,
  isOverlayKey,
  storedAttachments,
} from "../../support/records.js";
import { Gapless } from "../checkers/gapless.js";
import { type Api, collect, detailOf, engineTransport } from "./api.js";
import { allIds, filesIn, markOf, secretsIn, sessionIds, userIds } from "./content.js";
import { Facts } from "./facts.js";
import { subscriber, watcher } from "./followers.js";
import { History, isUnknown } from "./history.js";
import { Client, type Setting, tolerating } from "./workload.js";

/** Past every reservation, lease and wrong clock. */
const LATER_MS = 3_600_000;
/** Past every tombstone too. */
export const MUCH_LATER_MS = 26 * 3_600_000;
const PATIENCE_MS = 60_000;

export interface Stage extends Omit<Setting, "connect"> {
  /** The way to one of the replicas. */
  transport(tenant: string): Transport;
}

/** Keeps trying for as long as the store or a replica is away. */
async function answered(call: () => Promise<unknown>): Promise<void> {
  for (const deadline = performance.now() + PATIENCE_MS; ; await sleep(100)) {
    try {
      return void (await call());
    } catch (error) {
      if (!isUnknown(detailOf(error))) return;
      if (performance.now() > deadline) throw error;
    }
  }
}

const exportOf = (api: Api, conversationId: string) => collect(api.exportConversation({ conversationId }));

/** Records one history: `follow`, then `load` or clients of your own, then `audit`, then `tearDown`. */
export class Scenario {
  readonly history = new History();
  readonly #setting: Setting;
  readonly #stop = new AbortController();
  readonly #followers: Promise<void>[] = [];

  constructor(readonly stage: Stage) {
    const connect = (tenant: string) => this.history.recording(stage.transport(tenant), tenant);
    this.#setting = { ...stage, connect };
  }

  client(index: number): Client {
    const { tenants } = this.stage;
    // Most share the first tenant, so that they race.
    return new Client(
      this.#setting,
      tenants[index % 4 === 3 ? tenants.length - 1 : 0] as string,
      `c${index}`,
    );
  }

  /** Starts the first tenant's subscribers, and watchers of it and of one of its users. */
  async follow(ids = allIds): Promise<void> {
    const [tenant = ""] = this.stage.tenants;
    const { signal } = this.#stop;
    for (const id of ids) this.#followers.push(subscriber(this.#setting, tenant, id, signal));
    for (const userId of ["", userIds[0] as string]) {
      await new Promise<void>((begun) => {
        this.#followers.push(watcher(this.#setting, tenant, userId, signal, begun));
      });
    }
  }

  /** Keeps clients busy until `faults` has ended. */
  async load(clients: number, faults: () => Promise<void>): Promise<void> {
    let over = false;
    const work = async (client: Client) => {
      for (; !over; await client.pause()) await client.step();
    };
    const working = Promise.all(Array.from({ length: clients }, (_, index) => work(this.client(index))));
    try {
      await Promise.race([faults(), working]);
    } finally {
      over = true;
    }
    await working;
  }

  /** Resolves when so many more writes have been acknowledged, which shows too that the servers work. */
  async acknowledged(count: number): Promise<void> {
    const { calls } = this.history;
    const from = calls.length;
    const done = () => calls.slice(from).filter(({ request, replies }) => request.requestId && replies[0]);
    for (const deadline = performance.now() + PATIENCE_MS; done().length < count; await sleep(20)) {
      if (performance.now() > deadline)
        throw new Error(`Writes do not succeed: ${calls.at(-9)?.failure?.message}`);
    }
  }

  /** Reads everything, and gives the followers time to hear of it. */
  async audit(): Promise<void> {
    const { history } = this;
    history.phase = "audit";
    for (const tenant of this.stage.tenants) {
      const api = () => this.#setting.connect(tenant);
      // These come first: a conversation may expire between two reads, but none appears.
      await answered(() => api().listConversations({}));
      for (const sessionId of sessionIds) await answered(() => api().getSession({ sessionId }));
      for (const id of allIds) await answered(() => exportOf(api(), id));
      await answered(() => collect(api().check({})));
      await answered(() => api().getUsage({ groupBy: [UsageGroup.MODEL] }));
    }
    for (let ms = 50; ms < PATIENCE_MS / 2 && !Gapless(new Facts(history)).next().done; ms *= 2)
      await sleep(ms);
    await this.stopFollowing();
  }

  async stopFollowing(): Promise<void> {
    this.#stop.abort();
    await Promise.all(this.#followers);
  }

  /** Deletes all but the branches, and then those, through an engine whose clock is ahead. Notes what is left. */
  async tearDown(keyv: Keyv): Promise<void> {
    const { history } = this;
    history.phase = "teardown";
    let now = Date.now() + LATER_MS;
    const engine = await createEngine(keyv, { clock: () => now, sweepIntervalMs: 0 });
    const apis = this.stage.tenants.map((tenant) =>
      history.recording(engineTransport(engine, tenant), tenant),
    );
    for (const api of apis) await api.sweep({});
    const stored = await allText(keyv);
    history.storedSecrets = secretsIn(stored);
    history.storedFiles = filesIn(stored);

    for (const api of apis) {
      const { conversations } = await api.listConversations({});
      for (const { id, uid, branchedFrom } of conversations)
        if (!branchedFrom) await tolerating(api.deleteConversation({ conversationId: id, expectedUid: uid }));
      await api.sweep({});
      for (const { id, branchedFrom } of conversations) if (branchedFrom) await tolerating(exportOf(api, id));
    }
    const keys = (await allKeys(keyv)).filter((key) => isMessageKey(key) || isOverlayKey(key));
    const messages = (await keyv.getMany<Uint8Array>(keys)).flatMap((value, index) => {
      const record = value && new MessageRecord(unseal(keys[index] as string, value));
      return record && !record.node.superseded ? record.message : [];
    });
    history.storedMarks = messages.map(markOf);
    const referred = new Set(messages.flatMap(attachmentIdsOf));
    for (const id of await storedAttachments(keyv)) {
      const { key } = attachmentAddress("", id);
      const { filename } = fromBinary(AttachmentRecordSchema, unseal(key, await keyv.get(key)));
      if (!referred.has(id)) history.unreferredFiles.push(filename);
    }

    for (const api of apis) await api.purge({ all: true });
    now += MUCH_LATER_MS;
    for (const api of apis) await api.sweep({});
    await engine.close();
    history.leftovers = [...(await allKeys(keyv)), ...(await allEntries(keyv))];
  }
}
