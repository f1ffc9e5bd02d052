import { create } from "@bufbuild/protobuf";
import {
  ErrorReason,
  type ReindexResponse,
  ReindexResponseSchema,
  type SearchMessagesRequest,
  type SearchMessagesResponse,
} from "../../common/api.js";
import { hasReason, shuttingDown } from "../../domain/errors.js";
import type { Call } from "../call.js";
import { ChangeConsumer } from "../events/consumer.js";
import type { EngineStats } from "../feature.js";
import { repeat } from "../records/repeat.js";
import { Throttle } from "../records/throttle.js";
import { endsWithin } from "../records/within.js";
import { listTenants } from "../retention/tenants.js";
import type { Services } from "../services.js";
import type { Database } from "./database/database.js";
import { ManagedDatabase } from "./database/managed.js";
import { searchMessages } from "./search-messages.js";
import { IndexSink } from "./sink.js";

const COMPACTION_MS = 60 * 60_000;
const PROGRESS_MS = 1000;
/** A fault that lasts is logged this often. */
const REPORT_MS = 60_000;

/** An index with the background work that keeps it up to date. */
export class SearchIndex {
  readonly database: ManagedDatabase;
  readonly consumer: ChangeConsumer;
  readonly #sink: IndexSink;
  readonly #closing = new AbortController();
  readonly #throttle = new Throttle(this.#closing.signal);
  readonly #stopCompacting: () => Promise<void>;
  #reportedAt = Number.NEGATIVE_INFINITY;

  constructor(
    readonly services: Services,
    database: Database,
  ) {
    const { log = () => {} } = services.options;
    const onError = (error: unknown) => this.#report(error);
    this.database = new ManagedDatabase(database, log, () =>
      log("info", "there was no search index, so one is being built"),
    );
    this.#sink = new IndexSink(services, this.database);
    this.consumer = new ChangeConsumer({
      services,
      onError,
      sink: this.#sink,
      throttle: this.#throttle,
      storedTenants: () => listTenants(services),
    });
    this.#stopCompacting = repeat(COMPACTION_MS, () => this.#compact(), onError);
    this.consumer
      .audit()
      .then(() => this.#compact())
      .catch(onError);
  }

  search(request: SearchMessagesRequest, call: Call): Promise<SearchMessagesResponse> {
    return searchMessages(this, request, call);
  }

  /** Leaves no trace of the text that a tenant has deleted so far. */
  async sweep(tenant: string): Promise<void> {
    try {
      await this.consumer.catchUp(tenant);
      await this.#compact();
    } catch (error) {
      if (!hasReason(error, ErrorReason.UNSUPPORTED)) throw error;
    }
  }

  /** Builds the index of one tenant, or of all, anew. That goes on if the caller leaves. */
  async *reindex(tenant: string | undefined, signal: AbortSignal): AsyncGenerator<ReindexResponse> {
    await (tenant === undefined ? this.database.recreate() : this.#sink.invalidate(tenant));
    const rebuilt = this.consumer.audit(tenant);
    for (let done = false; !done; signal.throwIfAborted()) {
      done = await endsWithin(PROGRESS_MS, rebuilt);
      const { conversations = 0, messages = 0 } = (await this.#sink.totals(tenant)) ?? {};
      yield create(ReindexResponseSchema, {
        indexedConversations: conversations,
        indexedMessages: BigInt(messages),
      });
    }
  }

  stats(): Partial<EngineStats> {
    return {
      searchFailing: Number(this.database.failing),
      searchLagSeconds: this.consumer.lagMs() / 1000,
      searchIndexedTexts: this.#sink.indexedTexts,
      searchRepairs: this.database.repairs,
    };
  }

  async close(): Promise<void> {
    this.#closing.abort(shuttingDown());
    await Promise.all([this.consumer.close(), this.#stopCompacting(), this.#throttle.idle()]);
    await this.database.close();
  }

  async #compact(): Promise<void> {
    const steps = this.database.database.compact?.();
    while (steps && !(await this.#throttle.run(() => this.database.use(() => steps.next()))).done);
  }

  #report(error: unknown): void {
    if (this.#closing.signal.aborted || performance.now() - this.#reportedAt < REPORT_MS) return;
    this.#reportedAt = performance.now();
    this.services.onError(error);
  }
}
