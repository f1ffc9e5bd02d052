// Everything that the server serves. A new service or HTTP route is one entry here; an RPC's role is in auth/access.ts.

import {
  AdminService,
  AttachmentService,
  ConversationService,
  DocumentService,
  SearchService,
  StateService,
  UsageService,
} from "../common/api.js";
import { pathOf, type Setting, settingsToUpdate } from "../domain/settings.js";
import type { Gateway } from "./admission/gateway.js";
import { type Addresses, attachmentRoutes, baseUrlFor } from "./attachments.js";
import { access, requireRole } from "./auth/access.js";
import { batchGetChains } from "./batch-get-chains.js";
import { type AdminParts, adminHandlers } from "./operations/admin.js";
import type { Health } from "./operations/health.js";
import { inspectorFile } from "./operations/inspector.js";
import { metricsPage } from "./operations/prometheus.js";
import { decoded, type Endpoint, endpointsOf } from "./transport/endpoint.js";
import type { HttpRoute } from "./transport/http-route.js";
import { WritePipeline } from "./transport/stream-append.js";

export interface Parts extends AdminParts {
  /** Filled in by whoever opens the ports. */
  readonly addresses: Addresses;
  readonly gateway: Gateway;
  readonly health: Health;
  readonly inspectorDir: string | undefined;
}

/** What the organize role may change. */
const ORGANIZING: readonly Setting[] = ["title", "tags", "status"];

export function rpcEndpoints(parts: Parts): Endpoint[] {
  const { engine, gateway, settings } = parts;
  return [
    endpointsOf(ConversationService, access.conversations, {
      ...engine.handlers,
      purge(request, call) {
        if (request.all) requireRole(call.caller, "admin", "Purge with `all`");
        return engine.handlers.purge(request, call);
      },
      updateConversation(request, call) {
        const other = settingsToUpdate(request).find((name) => !ORGANIZING.includes(name));
        if (other) requireRole(call.caller, "write", `Changing ${pathOf(other)}`);
        return engine.handlers.updateConversation(request, call);
      },
      batchGetChains: batchGetChains(engine, gateway),
      streamAppend: (frames, call) =>
        new WritePipeline(engine.openWriteStream(call.caller), call, gateway, settings.maxPendingWrites).run(
          frames,
        ),
    }),
    endpointsOf(StateService, access.state, engine.handlers),
    endpointsOf(DocumentService, access.documents, engine.handlers),
    endpointsOf(SearchService, access.search, engine.handlers),
    endpointsOf(UsageService, access.usage, engine.handlers),
    endpointsOf(AttachmentService, access.attachments, {
      ...engine.handlers,
      async getAttachment(request, call) {
        const response = decoded(await engine.handlers.getAttachment(request, call));
        return { ...response, url: baseUrlFor(call, settings, parts.addresses) + response.url };
      },
    }),
    endpointsOf(AdminService, access.admin, adminHandlers(parts)),
  ].flat();
}

/** The first route that matches a request serves it. */
export function httpRoutes({ engine, gateway, health, inspectorDir }: Parts): HttpRoute[] {
  return [
    { method: "GET", path: "/healthz", role: "public", anyHost: true, handle: () => health.page() },
    { method: "GET", path: "/metrics", role: "metrics", handle: metricsPage(gateway, engine, health) },
    ...attachmentRoutes(engine),
    {
      method: "GET",
      path: "/*",
      role: "public",
      handle: ({ rest }) => inspectorFile(`/${rest}`, inspectorDir),
    },
  ];
}
