import type { Usage } from "../common/api.js";
import { nanoUsd } from "../common/costs.js";
import type { ModelUsage } from "./records.js";

export type Tokens = Pick<Usage, "inputTokens" | "cacheReadTokens" | "cacheWriteTokens" | "outputTokens">;

export interface PriceList {
  /** What so many responses with these tokens in all cost at that time. Undefined if the model has no price. */
  dollars(model: string, tokens: Tokens, timeMs: number, responses: number): number | undefined;
}

function estimate(
  prices: PriceList,
  model: string,
  tokens: Tokens,
  timeMs: number,
  responses: number,
): bigint | undefined {
  const { inputTokens, cacheReadTokens, cacheWriteTokens, outputTokens } = tokens;
  // Every response uses some tokens, so zero means that the caller did not report them.
  if (inputTokens + outputTokens === 0n) return undefined;
  // Some callers leave the cached tokens out of the input.
  const cached = cacheReadTokens + cacheWriteTokens;
  const whole = cached > inputTokens ? { ...tokens, inputTokens: inputTokens + cached } : tokens;
  const dollars = prices.dollars(model, whole, timeMs, responses);
  return dollars === undefined ? undefined : nanoUsd(dollars);
}

/** A response has a cost or an estimate, never both, so that the sums of the two can be added. */
export function withEstimate(prices: PriceList, model: string, usage: Usage, timeMs: number): Usage {
  const estimatedCostNanoUsd = usage.costNanoUsd
    ? undefined
    : (usage.estimatedCostNanoUsd ?? estimate(prices, model, usage, timeMs, 1));
  if (estimatedCostNanoUsd === usage.estimatedCostNanoUsd) return usage;
  // V8 is many times slower to add a field after a spread.
  return Object.assign({}, usage, { estimatedCostNanoUsd });
}

/** Prices sums that have neither a cost nor an estimate, such as those of format 1. */
export function sumsWithEstimate(prices: PriceList, sums: ModelUsage, timeMs: number): ModelUsage {
  if (sums.costNanoUsd || sums.estimatedCostNanoUsd) return sums;
  const estimated = estimate(prices, sums.model, sums, timeMs, sums.responses || 1);
  return {
    ...sums,
    estimatedCostNanoUsd: estimated ?? 0n,
    pricedResponses: estimated === undefined ? 0 : sums.responses,
  };
}
