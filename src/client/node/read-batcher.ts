import { isMessage, type Message } from "@bufbuild/protobuf";
import { Code } from "@connectrpc/connect";
import {
  type BatchGetChainsRequest,
  type BatchGetChainsResponse,
  ConversationService,
  type GetChainRequest,
  GetChainRequestSchema,
} from "../../common/api.js";
import { limits } from "../../common/limits.js";
import type { Attempt, Channel } from "../channel.js";
import { TurnstoreError } from "../errors.js";

interface Read {
  request: GetChainRequest;
  attempt: Attempt;
  resolve(response: Message | Promise<Message>): void;
}

const { getChain, batchGetChains } = ConversationService.method;

/** Such a read asks only for what is new, so its answer is usually short. */
export const isCursorRead = (request: Message): request is GetChainRequest =>
  isMessage(request, GetChainRequestSchema) && request.cursor !== "";

/** Sends the reads of one turn of the event loop in one call. */
export class ReadBatcher {
  #waiting: Read[] = [];
  readonly #sending = new Set<Promise<void>>();
  /** Cleared by a server of the first release. */
  #supported = true;

  constructor(private readonly call: Channel["unary"]) {}

  read(request: GetChainRequest, attempt: Attempt): Promise<Message> {
    if (!this.#supported) return this.call(getChain, request, attempt);
    const [first] = this.#waiting;
    if (first?.attempt.headers !== attempt.headers || this.#waiting.length === limits.chainsPerBatch) {
      const reads: Read[] = [];
      this.#waiting = reads;
      const sending = new Promise(setImmediate)
        .then(() => this.#send(reads))
        .then(() => void this.#sending.delete(sending));
      this.#sending.add(sending);
    }
    return new Promise((resolve) => this.#waiting.push({ request, attempt, resolve }));
  }

  /** Resolves once no read is waiting to be sent. */
  async idle(): Promise<void> {
    await Promise.all(this.#sending);
  }

  async #send(reads: Read[]): Promise<void> {
    if (reads === this.#waiting) this.#waiting = [];
    const { results = [] } = reads.length > 1 ? await this.#batch(reads) : {};
    // Whatever a batch did not answer goes alone, and gets GetChain's own answer or error.
    for (const [index, { request, attempt, resolve }] of reads.entries()) {
      const result = results[index]?.result;
      resolve(result?.case === "chain" ? result.value : this.call(getChain, request, attempt));
    }
  }

  async #batch(reads: Read[]): Promise<Partial<BatchGetChainsResponse>> {
    const batch: BatchGetChainsRequest = {
      $typeName: "turnstore.v1.BatchGetChainsRequest",
      requests: reads.map(({ request }) => request),
    };
    try {
      return (await this.call(batchGetChains, batch, (reads[0] as Read).attempt)) as BatchGetChainsResponse;
    } catch (error) {
      if (error instanceof TurnstoreError && error.code === Code.Unimplemented) this.#supported = false;
      return {};
    }
  }
}
