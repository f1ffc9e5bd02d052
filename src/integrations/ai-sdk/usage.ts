import { change, type Turnstore } from "../../client/index.js";
import { nanoUsd, reportedCost } from "../../common/costs.js";
import { unlessMissing } from "../history.js";
import { isObject } from "../json.js";
import type { StepReport } from "./answer.js";

const readerOf =
  (root: unknown) =>
  (...path: string[]): unknown =>
    path.reduce((at, key) => (isObject(at) ? at[key] : undefined), root);

/** The provider's own figure for a step, if it gives one. */
function costOf({ usage, providerMetadata }: StepReport): bigint | undefined {
  const metadata = readerOf(providerMetadata);
  // Vercel's AI Gateway gives text. Its zero may only mean that the caller's own key paid.
  const gateway = Number(metadata("gateway", "cost"));
  return (
    reportedCost(readerOf(usage.raw)) ??
    reportedCost(readerOf(metadata("openrouter", "usage"))) ??
    (gateway > 0 ? nanoUsd(gateway) : undefined)
  );
}

export function describe(report: StepReport) {
  const { usage, finishReason, response } = report;
  return {
    model: response.modelId,
    finishReason,
    usage: {
      inputTokens: BigInt(usage.inputTokens ?? 0),
      cacheReadTokens: BigInt(usage.inputTokenDetails.cacheReadTokens ?? 0),
      cacheWriteTokens: BigInt(usage.inputTokenDetails.cacheWriteTokens ?? 0),
      outputTokens: BigInt(usage.outputTokens ?? 0),
      reasoningTokens: BigInt(usage.outputTokenDetails.reasoningTokens ?? 0),
      estimatedCostNanoUsd: costOf(report),
    },
  };
}

/** The reports of an answer's steps. Each counts once: with its step's message, or else in the totals alone. */
export class StepReports {
  readonly #client: Turnstore;
  readonly #conversationId: string;
  readonly #uncounted = new Map<number, StepReport>();
  #received = 0;

  constructor(client: Turnstore, conversationId: string) {
    this.#client = client;
    this.#conversationId = conversationId;
  }

  add(report: StepReport): void {
    this.#uncounted.set(this.#received++, report);
  }

  /** The report of a step, for the caller to store. */
  take(step: number): StepReport | undefined {
    const report = this.#uncounted.get(step);
    this.#uncounted.delete(step);
    return report;
  }

  /** Counts the rest: steps that were empty, stopped, or closed before their usage was known. Needs no run. */
  async flush(): Promise<void> {
    const changes = [...this.#uncounted.values()]
      .map(describe)
      .map(({ usage, model }) => change.recordUsage(usage, model));
    this.#uncounted.clear();
    const request = { conversationId: this.#conversationId, mustExist: true, changes };
    if (changes.length > 0) await unlessMissing(this.#client.updateState(request));
  }
}
