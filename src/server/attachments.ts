// Attachments for browsers and curl: the HTTP routes, and the address in a signed URL.

import type { OutgoingHttpHeaders } from "node:http";
import { create, toJsonString } from "@bufbuild/protobuf";
import {
  type Attachment,
  UploadAttachmentRequestSchema,
  UploadAttachmentResponseSchema,
} from "../common/api.js";
import { limits } from "../common/limits.js";
import { invalid, quote } from "../domain/errors.js";
import type { Engine, OpenAttachment } from "../engine/types.js";
import type { ServerCall } from "./admission/call.js";
import type { Settings } from "./settings.js";
import { decoded } from "./transport/endpoint.js";
import type { HttpInput, HttpReply, HttpRoute } from "./transport/http-route.js";

/** The URLs of the two ports, once they are open. */
export interface Addresses {
  url?: string;
  grpcUrl?: string;
}

/** Where a caller can reach the main port. Empty in an embedded server that has no `publicUrl`. */
export function baseUrlFor(
  { authority }: ServerCall,
  { publicUrl }: Settings,
  { url, grpcUrl }: Addresses,
): string {
  if (publicUrl || !url || !grpcUrl) return publicUrl?.replace(/\/$/, "") ?? "";
  const main = new URL(url);
  const asked = `${main.protocol}//${authority}`;
  const called = authority && URL.canParse(asked) ? new URL(asked) : main;
  if (called.port === new URL(grpcUrl).port) called.port = main.port;
  return called.origin;
}

const UPLOAD_PARAMETERS = ["filename", "userId", "user_id"];

async function upload(engine: Engine, { query, body }: HttpInput, call: ServerCall): Promise<HttpReply> {
  const { "content-type": type = "", "content-length": length, "content-encoding": encoding } = call.headers;
  if (/^multipart\/form-data/i.test(type))
    throw invalid("content-type", "a form is not taken; send the file's own bytes as the body");
  if (encoding && encoding !== "identity")
    throw invalid("content-encoding", "is not taken; send the file's own bytes as the body");
  // With its user misspelt, a file would belong to nobody, and a Purge would miss it.
  const stray = [...query.keys()].find((name) => !UPLOAD_PARAMETERS.includes(name));
  if (stray !== undefined)
    throw invalid("query", `${quote(stray)} is not a parameter; give filename or userId`);
  async function* frames() {
    yield create(UploadAttachmentRequestSchema, {
      // curl sends this type when it is given none.
      mediaType: type === "application/x-www-form-urlencoded" ? "" : type,
      filename: query.get("filename") ?? "",
      userId: query.get("userId") ?? query.get("user_id") ?? "",
      sizeBytes: length ? BigInt(length) : undefined,
    });
    for await (const data of body) yield create(UploadAttachmentRequestSchema, { data });
  }
  const answer = toJsonString(
    UploadAttachmentResponseSchema,
    decoded(await engine.handlers.uploadAttachment(frames(), call)),
  );
  return { status: 200, headers: { "content-type": "application/json" }, body: answer };
}

/** Types that a browser shows, and in which no script runs. Any other is offered as a download. */
const PASSIVE =
  /^(image\/(png|jpeg|gif|webp|avif)|(audio|video)\/[\w.-]+|text\/plain|application\/pdf) *(;[^,]*)?$/i;
/** Types that a page of this origin could load as its own code or style. */
const CODE = /script|css|wasm/i;

/** Users' files must never run in the server's origin, where the inspector keeps a credential. */
function headersFor({ id, mediaType, filename }: Attachment): OutgoingHttpHeaders {
  const name = encodeURIComponent(filename).replace(
    /['()*]/g,
    (mark) => `%${mark.charCodeAt(0).toString(16)}`,
  );
  return {
    "content-type": CODE.test(mediaType) ? "application/octet-stream" : mediaType,
    "content-disposition":
      (PASSIVE.test(mediaType) ? "inline" : "attachment") + (name && `; filename*=UTF-8''${name}`),
    "content-security-policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; media-src 'self'",
    "cross-origin-resource-policy": "cross-origin",
    "referrer-policy": "no-referrer",
    "accept-ranges": "bytes",
    // A browser may keep the bytes, but must ask each time whether they are still to be had.
    "cache-control": "private, no-cache",
    etag: `"${id}"`,
  };
}

/** The offsets of a Range header, the second one excluded. Several ranges, or a malformed one, are ignored. */
function rangeOf(header: string | undefined, size: number): [from: number, to: number] | undefined {
  const [, first = "", last = ""] = /^bytes=(\d*)-(\d*)$/i.exec(header ?? "") ?? [];
  if (!first) return last ? [Math.max(0, size - Number(last)), size] : undefined;
  if (!last) return [Number(first), size];
  return Number(last) < Number(first) ? undefined : [Number(first), Math.min(size, Number(last) + 1)];
}

async function serve(
  { attachment, read }: OpenAttachment,
  { headers: asked }: ServerCall,
): Promise<HttpReply> {
  const { sizeBytes } = attachment;
  const headers = headersFor(attachment);
  if (asked["if-none-match"]?.includes(`${headers.etag}`)) return { status: 304, headers, body: "" };
  const range =
    (asked["if-range"] ?? headers.etag) === headers.etag ? rangeOf(asked.range, sizeBytes) : undefined;
  const [from, to] = range ?? [0, sizeBytes];
  if (range && from >= to) {
    const body = `range: is past the end; the attachment has ${sizeBytes} bytes\n`;
    return { status: 416, headers: { "content-range": `bytes */${sizeBytes}` }, body };
  }
  if (range) headers["content-range"] = `bytes ${from}-${to - 1}/${sizeBytes}`;
  // The first piece is read before the status is sent, so that a bucket which is down gets a 503.
  const pieces = read(from, to);
  const first = await pieces.next();
  async function* body() {
    if (!first.done) yield first.value;
    yield* pieces;
  }
  return { status: range ? 206 : 200, headers: { ...headers, "content-length": to - from }, body: body() };
}

export function attachmentRoutes(engine: Engine): HttpRoute[] {
  const download = { method: "GET", path: "/attachments/*", streams: "out" } as const;
  return [
    {
      method: "POST",
      path: "/attachments",
      role: "write",
      streams: "in",
      maxRequestBytes: limits.attachmentBytes,
      handle: (request, call) => upload(engine, request, call),
    },
    {
      ...download,
      role: "public",
      needsParameter: "signature",
      async handle({ rest, query }, call) {
        const signed = { expires: query.get("expires") ?? "", signature: query.get("signature") ?? "" };
        return serve(await engine.openAttachment(rest, signed), call);
      },
    },
    {
      ...download,
      role: "read",
      handle: async ({ rest }, call) => serve(await engine.openAttachment(rest, call.caller), call),
    },
  ];
}
