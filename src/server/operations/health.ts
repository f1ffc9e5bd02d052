import { setTimeout as sleep } from "node:timers/promises";
import { create } from "@bufbuild/protobuf";
import { Code, ConnectError } from "@connectrpc/connect";
import {
  HealthCheckResponseSchema,
  Health as HealthService,
  HealthCheckResponse_ServingStatus as Status,
} from "../../../gen/ts/grpc/health/v1/health_pb.js";
import { quote } from "../../domain/errors.js";
import type { Backend } from "../../storage/backend.js";
import { withDeadline } from "../../storage/driver.js";
import { type Endpoint, endpointsOf } from "../transport/endpoint.js";
import type { HttpReply } from "../transport/http-route.js";
import { describeFault, type Log } from "./log.js";

/** Anyone may ask for health, so all probes within this time share one ping of the store. */
const FRESH_MS = 100;
const PING_TIMEOUT_MS = 2_000;
const WATCH_MS = 500;

/** Whether the store answers. */
export class Health {
  #result: Promise<boolean> | undefined;
  #staleAt = 0;
  #wasUp = true;

  constructor(
    private readonly backend: Backend,
    private readonly log: Log,
  ) {}

  serving(): Promise<boolean> {
    if (!this.#result || performance.now() >= this.#staleAt) {
      this.#staleAt = Number.POSITIVE_INFINITY;
      this.#result = this.#ping();
    }
    return this.#result;
  }

  async page(): Promise<HttpReply> {
    if (await this.serving()) return { status: 200, body: "ok\n" };
    // Thrown, so that the metrics and the log count the 503 as a failure.
    throw new ConnectError("the store is down", Code.Unavailable);
  }

  async #ping(): Promise<boolean> {
    const ping = withDeadline(this.backend.ping(), PING_TIMEOUT_MS);
    const failure = await ping.then(() => undefined, describeFault);
    if (failure && this.#wasUp) this.log("error", "the store is down", { error: failure });
    if (!failure && !this.#wasUp) this.log("info", "the store is back");
    this.#wasUp = !failure;
    this.#staleAt = performance.now() + FRESH_MS;
    return this.#wasUp;
  }

  /** gRPC's health service, for the server as a whole and for each of these services. */
  endpoints(services: readonly string[]): Endpoint[] {
    const statusOf = async (service: string) => {
      if (service !== "" && !services.includes(service)) return Status.SERVICE_UNKNOWN;
      return (await this.serving()) ? Status.SERVING : Status.NOT_SERVING;
    };
    return endpointsOf(
      HealthService,
      { check: "public", watch: "public" },
      {
        async check({ service }) {
          const status = await statusOf(service);
          if (status !== Status.SERVICE_UNKNOWN) return create(HealthCheckResponseSchema, { status });
          throw new ConnectError(`service: ${quote(service)} is not served here`, Code.NotFound);
        },
        async *watch({ service }, { signal }) {
          for (let last: Status | undefined; ; signal.throwIfAborted()) {
            const status = await statusOf(service);
            if (status !== last) yield create(HealthCheckResponseSchema, { status });
            last = status;
            await sleep(WATCH_MS, undefined, { signal }).catch(() => {});
          }
        },
      },
    );
  }
}
