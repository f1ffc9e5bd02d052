// OpenTelemetry spans for calls and commits. This module is loaded only if the environment asks for traces.
// It registers nothing globally, so that a program which embeds the server keeps its own SDK.
import { AsyncLocalStorage } from "node:async_hooks";
import { Code, type ConnectError } from "@connectrpc/connect";
import {
  type Context,
  defaultTextMapGetter,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  SpanStatusCode,
  type TextMapPropagator,
  trace,
} from "@opentelemetry/api";
import { W3CTraceContextPropagator } from "@opentelemetry/core";
import {
  defaultResource,
  detectResources,
  envDetector,
  resourceFromAttributes,
} from "@opentelemetry/resources";
import { BasicTracerProvider, BatchSpanProcessor, type SpanExporter } from "@opentelemetry/sdk-trace-base";
import type { CallTracer, ServerCall } from "../admission/call.js";
import { REASON_TRAILER } from "../transport/errors.js";
import type { Log } from "./log.js";
import { namesIn, wordIn } from "./otel-variables.js";

const EXPORTERS = new Map<string, () => Promise<{ OTLPTraceExporter: new () => SpanExporter }>>([
  ["http/protobuf", () => import("@opentelemetry/exporter-trace-otlp-proto")],
  ["http/json", () => import("@opentelemetry/exporter-trace-otlp-http")],
  ["grpc", () => import("@opentelemetry/exporter-trace-otlp-grpc")],
]);

/** The codes that OpenTelemetry's conventions count as the server's fault. */
const FAULTS = [
  Code.Unknown,
  Code.DeadlineExceeded,
  Code.Unimplemented,
  Code.Internal,
  Code.Unavailable,
  Code.DataLoss,
];

async function openExporter(log: Log): Promise<SpanExporter> {
  const protocol =
    wordIn("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") ?? wordIn("OTEL_EXPORTER_OTLP_PROTOCOL") ?? "http/protobuf";
  const load = EXPORTERS.get(protocol);
  if (!load)
    throw new Error(
      `OTEL_EXPORTER_OTLP_PROTOCOL: ${JSON.stringify(protocol)} is not one of ${[...EXPORTERS.keys()].join(", ")}`,
    );
  const exporter = new (await load()).OTLPTraceExporter();
  return {
    export: (spans, done) =>
      exporter.export(spans, (result) => {
        if (result.error)
          log("warn", "the trace collector did not take spans", { error: String(result.error) });
        done(result);
      }),
    shutdown: () => exporter.shutdown(),
  };
}

function propagatorOf(log: Log): TextMapPropagator | undefined {
  const names = namesIn("OTEL_PROPAGATORS", ["tracecontext", "baggage", "none"], log);
  return names.length === 0 || names.includes("tracecontext") ? new W3CTraceContextPropagator() : undefined;
}

export class Tracing implements CallTracer {
  /** The calls that the present work is for. A commit may be for several, or for none. */
  readonly causes = new AsyncLocalStorage<readonly Context[]>();
  readonly #spans = new WeakMap<ServerCall, { span: Span; causes: Context[] }>();
  readonly #tracer;

  private constructor(
    private readonly provider: BasicTracerProvider,
    private readonly propagator: TextMapPropagator | undefined,
  ) {
    this.#tracer = provider.getTracer("turnstore");
  }

  static async open(log: Log): Promise<Tracing> {
    const resource = defaultResource()
      .merge(resourceFromAttributes({ "service.name": "turnstore" }))
      .merge(detectResources({ detectors: [envDetector] }));
    const spanProcessors = [new BatchSpanProcessor(await openExporter(log))];
    return new Tracing(new BasicTracerProvider({ resource, spanProcessors }), propagatorOf(log));
  }

  begin(call: ServerCall): void {
    const { service, name, role, streamsOut } = call.route;
    // Probes and the inspector's files, but not a download by signed URL.
    if (!service && role === "public" && !streamsOut) return;
    const parent = this.propagator?.extract(ROOT_CONTEXT, call.headers, defaultTextMapGetter) ?? ROOT_CONTEXT;
    const attributes = service ? { "rpc.system": "grpc", "rpc.service": service, "rpc.method": name } : {};
    const options = { kind: SpanKind.SERVER, attributes };
    const span = this.#tracer.startSpan(service ? `${service}/${name}` : name, options, parent);
    this.#spans.set(call, { span, causes: [trace.setSpan(ROOT_CONTEXT, span)] });
  }

  within<Result>(call: ServerCall, work: () => Result): Result {
    return this.causes.run(this.#spans.get(call)?.causes ?? [], work);
  }

  /** An error's message may quote the request, so a span has only its code and reason. */
  end(call: ServerCall, failure: ConnectError | undefined): void {
    const span = this.#spans.get(call)?.span;
    if (!span) return;
    span.setAttributes({
      "rpc.grpc.status_code": failure?.code ?? 0,
      "turnstore.reason": failure?.metadata.get(REASON_TRAILER) ?? undefined,
      "turnstore.tenant": call.caller.tenant || undefined,
    });
    if (failure && FAULTS.includes(failure.code)) span.setStatus({ code: SpanStatusCode.ERROR });
    span.end();
  }

  /** A commit that calls share is in the trace of each. */
  commit(outcome: string, seconds: number): void {
    const causes = this.causes.getStore() ?? [];
    const now = Date.now();
    const options = { startTime: now - seconds * 1000, attributes: { "turnstore.outcome": outcome } };
    for (const parent of causes.length > 0 ? causes : [ROOT_CONTEXT]) {
      const span = this.#tracer.startSpan("commit", options, parent);
      if (outcome === "failed") span.setStatus({ code: SpanStatusCode.ERROR });
      span.end(now);
    }
  }

  /** Sends what is left. A collector that is down has been logged already. */
  async close(): Promise<void> {
    await this.provider.shutdown().catch(() => {});
  }
}
