import type { IncomingHttpHeaders } from "node:http";
import { Code, type ConnectError } from "@connectrpc/connect";
import { ErrorReason } from "../../common/api.js";
import { hasReason, overLimit, shuttingDown } from "../../domain/errors.js";
import { endsWithin } from "../../engine/records/within.js";
import { anyone, type Credential, requireRole } from "../auth/access.js";
import type { Authenticator } from "../auth/authenticator.js";
import { faultReporter } from "../operations/faults.js";
import type { Log } from "../operations/log.js";
import type { Metrics } from "../operations/metrics.js";
import type { Settings } from "../settings.js";
import { RequestBudget, ResponseBudget } from "./budgets.js";
import { type CallHost, type CallTracer, ServerCall } from "./call.js";
import { HostGuard } from "./hosts.js";
import { OpenCalls } from "./open-calls.js";
import { RateLimit } from "./rate-limit.js";
import { pathOf, type Route } from "./route.js";

const RECHECK_MS = 500;
const RECEIVE_TIMEOUT_MS = 120_000;

/** Every RPC and HTTP request passes through here. It decides which get in, and records how each ended. */
export class Gateway implements CallHost {
  readonly hosts: HostGuard;
  readonly calls: OpenCalls;
  readonly rateLimit: RateLimit;
  readonly requestBudget: RequestBudget;
  readonly responseBudget: ResponseBudget;
  readonly report: ReturnType<typeof faultReporter>;
  closing = false;
  readonly #recheckTimer = setInterval(() => this.recheckCalls(), RECHECK_MS).unref();
  #onIdle: (() => void) | undefined;

  constructor(
    private readonly settings: Settings,
    private readonly authenticator: Authenticator,
    readonly metrics: Metrics,
    private readonly log: Log,
    readonly tracer: CallTracer | undefined,
  ) {
    this.hosts = new HostGuard(settings);
    this.calls = new OpenCalls(settings);
    this.rateLimit = new RateLimit(settings.rateLimit);
    this.requestBudget = new RequestBudget(settings.maxQueuedBytes);
    this.responseBudget = new ResponseBudget(settings.maxQueuedBytes);
    this.report = faultReporter(log, metrics);
  }

  open(route: Route, headers: IncomingHttpHeaders, authority?: string): ServerCall {
    return new ServerCall(this, route, headers, authority);
  }

  /** Throws or rejects if the call may not go on. Nothing of its body has been read yet. */
  admit(call: ServerCall): Promise<void> | undefined {
    const { route, headers, authority } = call;
    if (authority !== undefined && !route.anyHost) this.hosts.check(authority, headers.origin);
    const credential = this.authenticator.authenticate(route.role, headers.authorization);
    if (credential instanceof Promise) return credential.then((checked) => this.#enter(call, checked));
    this.#enter(call, credential);
    return undefined;
  }

  #enter(call: ServerCall, credential: Credential): void {
    if (this.closing) throw shuttingDown();
    call.throwIfStopped();
    call.caller = credential;
    requireRole(credential, call.route.role, call.route.name);
    this.calls.add(call);
    const refusal = credential !== anyone && this.rateLimit.take(credential.tenant);
    if (refusal) throw refusal;
  }

  finish(call: ServerCall, failure: ConnectError | undefined): void {
    const { route, caller } = call;
    const ms = performance.now() - call.startedAt;
    this.calls.delete(call);
    this.metrics.countCall(route, failure?.code, ms / 1000);
    if (this.settings.logLevel === "debug") {
      const code = failure ? Code[failure.code] : "Ok";
      this.log("debug", "call", {
        rpc: pathOf(route),
        code,
        ms,
        tenant: caller.tenant,
        credential: caller.label,
      });
    }
    if (this.#onIdle && this.calls.isEmpty) this.#onIdle();
  }

  /** Stops the calls whose credential has expired or been revoked, and those whose request is overdue. */
  recheckCalls(): void {
    const overdue = performance.now() - RECEIVE_TIMEOUT_MS;
    const checks = new Map<Credential, Promise<unknown>>();
    for (const call of this.calls.all()) {
      const { caller, receivingSince } = call;
      if (receivingSince !== undefined && receivingSince < overdue) {
        call.stop(overLimit("request", `did not arrive whole within ${RECEIVE_TIMEOUT_MS / 1000} s`));
      }
      if (!caller.recheck) continue;
      const check = checks.get(caller) ?? caller.recheck();
      checks.set(caller, check);
      check.catch((error: unknown) => {
        // Any other failure means that the store is down, which is no reason to stop the call.
        if (hasReason(error, ErrorReason.UNAUTHENTICATED)) call.stop(error);
      });
    }
    this.rateLimit.prune();
  }

  /** Refuses new calls, ends streams, and resolves when the calls in progress are answered or time is up. */
  async close(): Promise<void> {
    this.closing = true;
    clearInterval(this.#recheckTimer);
    const reason = shuttingDown();
    for (const call of this.calls.all()) {
      const { route, receivingSince } = call;
      if (route.streamsIn || route.streamsOut || receivingSince !== undefined) call.stop(reason);
    }
    if (this.calls.isEmpty) return;
    const idle = new Promise<void>((resolve) => {
      this.#onIdle = resolve;
    });
    await endsWithin(this.settings.shutdownGraceMs, idle);
  }
}
