import { once } from "node:events";
import type { ServerResponse } from "node:http";
import { cors } from "@connectrpc/connect";
import type { Gateway } from "../admission/gateway.js";
import { hostOf } from "../admission/hosts.js";
import { pathOf } from "../admission/route.js";
import { connectHandler, serveConnectUnary } from "./connect-unary.js";
import type { Endpoint } from "./endpoint.js";
import { REASON_TRAILER } from "./errors.js";
import { authorityOf, Exchange, type HttpRequest, type HttpResponse, queryOf } from "./exchange.js";
import { framingOf, serveFramed } from "./framing.js";
import {
  type HttpRoute,
  matches,
  notFound,
  routeOf,
  sendError,
  serveHttpRoute,
  writeHead,
} from "./http-route.js";

const exposedHeaders = [...cors.exposedHeaders, REASON_TRAILER, "Content-Range"].join(", ");

/** Answers CORS, then hands each request on the main port to its RPC or HTTP route. */
export function dispatcher(gateway: Gateway, endpoints: readonly Endpoint[], routes: readonly HttpRoute[]) {
  const rpcs = new Map(endpoints.map((endpoint) => [pathOf(endpoint), rpcHandler(gateway, endpoint)]));
  const methods = new Set([...cors.allowedMethods, ...routes.map(({ method }) => method)]);
  const preflightHeaders = {
    "access-control-allow-methods": [...methods].join(", "),
    "access-control-allow-headers": [
      ...cors.allowedHeaders,
      "Authorization",
      "Range",
      "traceparent",
      "tracestate",
    ].join(", "),
    "access-control-max-age": "7200",
  };

  async function dispatch(request: HttpRequest, response: ServerResponse): Promise<unknown> {
    const { origin } = request.headers;
    if (origin !== undefined && gateway.hosts.allowsCors(origin)) {
      response.setHeader("access-control-allow-origin", origin);
      response.setHeader("access-control-expose-headers", exposedHeaders);
      response.setHeader("vary", "origin");
      if (request.method === "OPTIONS") return response.writeHead(204, preflightHeaders).end();
    }
    if (!("stream" in request)) {
      const { socket } = request;
      // A pipelined response gets no close event until it has the socket, so its call must not start earlier.
      if (!response.socket) await once(response, "socket");
      response.once("finish", () => gateway.closing && socket.destroySoon());
    }
    const path = request.url?.split("?", 1)[0] ?? "";
    const rpc = rpcs.get(path);
    const route = rpc ? undefined : routes.find((each) => matches(each, request, path));
    if (!route?.anyHost && !hostOf(authorityOf(request))) {
      return writeHead(response, { status: 400 }).end("The Host header is malformed.\n");
    }
    if (rpc) return rpc(request, response);
    if (route) return serveHttpRoute(route, new Exchange(gateway, routeOf(route), request, response), path);
    gateway.hosts.check(authorityOf(request), origin);
    const { body, ...head } = notFound(path);
    // The body is an error of the Connect protocol, which a gRPC client should not be told to expect.
    const isGrpc = request.headers["content-type"]?.startsWith("application/grpc");
    return writeHead(response, isGrpc ? { status: head.status } : head).end(body);
  }

  return (request: HttpRequest, response: HttpResponse): void => {
    dispatch(request, response as ServerResponse).catch((error: unknown) => {
      gateway.report(error);
      sendError(response as ServerResponse, error);
    });
  };
}

/** Picks the protocol by content type, or says why the request fits none. */
function rpcHandler(gateway: Gateway, endpoint: Endpoint) {
  const { name, streamsIn, streamsOut } = endpoint;
  const unary = streamsIn || streamsOut ? undefined : connectHandler(endpoint);
  const allowed = unary?.allowedMethods ?? ["POST"];
  const types = unary ? "application/json, application/proto" : "application/connect+json";

  return (request: HttpRequest, response: ServerResponse) => {
    const { method = "", headers } = request;
    const type =
      method === "GET" ? `application/${queryOf(request).get("encoding")}` : headers["content-type"];
    const refuse = (
      status: number,
      needs = `a POST with the content type ${types} or that of gRPC or gRPC-Web`,
    ) => writeHead(response, { status }).end(`${name} needs ${needs}\n`);
    if (streamsIn && streamsOut && !("stream" in request)) return refuse(505, "HTTP/2");
    if (!allowed.includes(method)) return refuse(405);
    const open = () => new Exchange(gateway, endpoint, request, response);
    const framing = method === "POST" && framingOf(endpoint, type ?? "");
    if (framing) return serveFramed(endpoint, open(), framing);
    return unary?.supportedContentType(type ?? "") ? serveConnectUnary(endpoint, open(), unary) : refuse(415);
  };
}
