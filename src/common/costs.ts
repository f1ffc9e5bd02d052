const MAX_DOLLARS = 9e9;

export const nanoUsd = (dollars: number): bigint => BigInt(Math.round(Math.min(dollars, MAX_DOLLARS) * 1e9));

/**
 * What a provider says that a response cost. `valueAt` reads the provider's usage object. A figure that makes no
 * sense is passed over.
 */
export function reportedCost(valueAt: (...path: string[]) => unknown): bigint | undefined {
  const amount = (...path: string[]): number | undefined => {
    const value = valueAt(...path);
    return typeof value === "number" && value >= 0 ? value : undefined;
  };
  const ticks = amount("cost_in_usd_ticks"); // xAI
  const dollars =
    amount("cost") ?? // OpenRouter
    amount("cost", "total_cost") ?? // Perplexity
    amount("estimated_cost") ?? // DeepInfra
    (ticks && ticks / 1e10);
  if (dollars === undefined) return undefined;
  // With the caller's own key, OpenRouter's cost is only its fee.
  const upstream = valueAt("is_byok") === true ? amount("cost_details", "upstream_inference_cost") : 0;
  return nanoUsd(dollars + (upstream ?? 0));
}
