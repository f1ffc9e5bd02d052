import { create, type DescMessage, type DescMethod } from "@bufbuild/protobuf";
import { ConnectError, type Transport } from "@connectrpc/connect";
import {
  ConversationService,
  type ErrorDetail,
  ErrorReason,
  type StreamAppendResponse,
} from "../../../src/common/api.js";
import { type Api, apiOf, collect, detailOf, streamOf } from "./api.js";

/** `audit` is after the last fault and the last write; `teardown` is while everything is being deleted. */
export type Phase = "load" | "audit" | "teardown";

// biome-ignore lint/suspicious/noExplicitAny: a history holds the messages of every RPC.
type AnyMessage = any;

export interface Failure {
  readonly message: string;
  /** Absent if no answer came. */
  readonly detail?: ErrorDetail;
}

/** One attempt at one RPC. Times are ticks of a counter, so they order events and nothing else. */
export interface Call {
  readonly method: string;
  readonly output: DescMessage;
  readonly tenant: string;
  readonly phase: Phase;
  /** The frames of an import are joined. */
  readonly request: AnyMessage;
  readonly start: number;
  end: number;
  readonly replies: { readonly at: number; readonly message: AnyMessage }[];
  failure?: Failure;
}

const UNKNOWN = [ErrorReason.STORAGE_UNAVAILABLE, ErrorReason.SHUTTING_DOWN];

/** Whether a call that failed so may have been applied all the same, then or later. */
export const isUnknown = (detail: ErrorDetail | undefined) => !detail || UNKNOWN.includes(detail.reason);

/** All that clients asked and were told, and what was left in the store afterwards. */
export class History {
  readonly calls: Call[] = [];
  /** Those of DocumentService, which the workload calls only for users and tenants, not conversations. */
  readonly documentCalls: Call[] = [];
  phase: Phase = "load";
  /** The marks of the messages that were stored when only branches were left. */
  storedMarks: string[] = [];
  /** The names of the attachments that no stored message referred to then. One that was inline has none. */
  unreferredFiles: string[] = [];
  /** The marks of the secrets that any record held after the audit and a sweep. */
  storedSecrets: string[] = [];
  /** The names of the files whose bytes any record held then. */
  storedFiles: string[] = [];
  /** The marks of the secrets that any search index held after a sweep, where a test can look into them. */
  indexedSecrets: string[] = [];
  /** The keys and index entries that were left when everything had been deleted and swept. */
  leftovers: string[] = [];
  #tick = 0;

  #begin({ name: method, output }: DescMethod, tenant: string, request: AnyMessage): Call {
    const { phase } = this;
    const call = { method, output, tenant, phase, request, start: ++this.#tick, end: Infinity, replies: [] };
    (request.scope ? this.documentCalls : this.calls).push(call);
    return call;
  }

  #reply(call: Call, message: AnyMessage): void {
    call.replies.push({ at: ++this.#tick, message });
  }

  #end(call: Call, failure?: Failure): void {
    if (call.end === Infinity) Object.assign(call, { end: ++this.#tick, failure });
  }

  /** Each write of a StreamAppend call counts as an Append of its own. */
  #beginStream(method: DescMethod, tenant: string, requests: AnyMessage[]): Call[] {
    if (method.name === "StreamAppend") {
      const writes = requests.flatMap((frame) => frame.requests);
      return writes.map(({ request }) =>
        this.#begin(ConversationService.method.append, tenant, request.value),
      );
    }
    const joined = method.methodKind === "client_streaming" && {
      messages: requests.flatMap(({ messages = [] }) => messages),
    };
    return [this.#begin(method, tenant, { ...requests[0], ...joined })];
  }

  #answer(open: Call[], { answers }: StreamAppendResponse): void {
    for (const { result } of answers) {
      const call = open.shift() as Call;
      if (result.case !== "error") this.#reply(call, result.value);
      this.#end(call, result.case === "error" ? result.value : undefined);
    }
  }

  /** A client whose calls are recorded. */
  recording(transport: Transport, tenant: string): Api {
    const failureOf = (error: unknown) => ({
      message: ConnectError.from(error).message,
      detail: detailOf(error),
    });
    const history = this;

    async function* frames(method: DescMethod, open: Call[], send: () => Promise<AnyMessage>) {
      let failure: Failure | undefined = { message: "the reader left" };
      try {
        for await (const message of (await send()).message) {
          if (method.name === "StreamAppend") history.#answer(open, message);
          else history.#reply(open[0] as Call, message);
          yield message;
        }
        failure = undefined;
      } catch (error) {
        failure = failureOf(error);
        throw error;
      } finally {
        for (const call of open) history.#end(call, failure);
      }
    }

    return apiOf({
      async unary(method, signal, timeout, header, input) {
        const request = create(method.input, input);
        const call = history.#begin(method, tenant, request);
        try {
          const response = await transport.unary(method, signal, timeout, header, request);
          history.#reply(call, response.message);
          history.#end(call);
          return response;
        } catch (error) {
          history.#end(call, failureOf(error));
          throw error;
        }
      },
      async stream(method, signal, timeout, header, inputs) {
        const requests = (await collect(inputs)).map((input) => create(method.input, input));
        const open = history.#beginStream(method, tenant, requests);
        const send = () => transport.stream(method, signal, timeout, header, streamOf(requests));
        return { message: frames(method, open, send) };
      },
    } as Transport);
  }
}
