import { create } from "@bufbuild/protobuf";
import { type Usage, UsageSchema, type UsageTotals, UsageTotalsSchema } from "../common/api.js";
import { limits } from "../common/limits.js";
import { checkCount, checkSize } from "./checks.js";
import { invalid } from "./errors.js";
import { type ModelUsage, ModelUsageSchema } from "./records.js";
import { checkDuration, durationOfMicros, microsOf } from "./time.js";

const FIGURES = [
  ["inputTokens", "input_tokens"],
  ["cacheReadTokens", "cache_read_tokens"],
  ["cacheWriteTokens", "cache_write_tokens"],
  ["outputTokens", "output_tokens"],
  ["reasoningTokens", "reasoning_tokens"],
  ["costNanoUsd", "cost_nano_usd"],
] as const;
const COUNTS = ["responses", "firstTokenSamples", "lastTokenSamples"] as const;
const MAX_FIGURE = 2n ** 63n - 1n;
const MAX_COUNT = 2 ** 32 - 1;

function checkFigures(field: string, usage: Usage | UsageTotals): void {
  for (const [figure, name] of [...FIGURES, ["estimatedCostNanoUsd", "estimated_cost_nano_usd"] as const]) {
    if ((usage[figure] ?? 0n) < 0n) throw invalid(`${field}.${name}`, "is negative; give zero or more");
  }
}

export function checkUsage(field: string, usage: Usage | undefined): void {
  if (!usage) return;
  checkFigures(field, usage);
  checkDuration(`${field}.time_to_first_token`, usage.timeToFirstToken);
  checkDuration(`${field}.time_to_last_token`, usage.timeToLastToken);
}

const capped = (figure: bigint): bigint => (figure > MAX_FIGURE ? MAX_FIGURE : figure);
const atLeastZero = (figure: bigint): bigint => (figure < 0n ? 0n : figure);

/** Format 1 did not count priced responses, so there any cost stands for all of them. */
const pricedIn = (sums: ModelUsage): number =>
  sums.pricedResponses || (sums.costNanoUsd > 0n ? sums.responses : 0);

/**
 * Stops at what the wire type holds, so that totals can always be read. A report calls it tens of thousands of times,
 * and a spread or a loop over the fields would take most of its time.
 */
export function plus(a: ModelUsage, b: ModelUsage): ModelUsage {
  const sum: ModelUsage = {
    $typeName: a.$typeName,
    model: a.model,
    inputTokens: capped(a.inputTokens + b.inputTokens),
    cacheReadTokens: capped(a.cacheReadTokens + b.cacheReadTokens),
    cacheWriteTokens: capped(a.cacheWriteTokens + b.cacheWriteTokens),
    outputTokens: capped(a.outputTokens + b.outputTokens),
    reasoningTokens: capped(a.reasoningTokens + b.reasoningTokens),
    costNanoUsd: capped(a.costNanoUsd + b.costNanoUsd),
    estimatedCostNanoUsd: capped(a.estimatedCostNanoUsd + b.estimatedCostNanoUsd),
    responses: Math.min(a.responses + b.responses, MAX_COUNT),
    pricedResponses: Math.min(pricedIn(a) + pricedIn(b), MAX_COUNT),
    firstTokenSamples: Math.min(a.firstTokenSamples + b.firstTokenSamples, MAX_COUNT),
    lastTokenSamples: Math.min(a.lastTokenSamples + b.lastTokenSamples, MAX_COUNT),
    firstTokenUs: a.firstTokenUs + b.firstTokenUs,
    lastTokenUs: a.lastTokenUs + b.lastTokenUs,
  };
  if (a.$unknown) sum.$unknown = a.$unknown;
  return sum;
}

export const sumOf = (sums: readonly ModelUsage[]): ModelUsage => sums.reduce(plus, create(ModelUsageSchema));

/** Stops at zero. */
export function minus(a: ModelUsage, b: ModelUsage): ModelUsage {
  const rest = { ...a };
  for (const [figure] of FIGURES) rest[figure] = atLeastZero(a[figure] - b[figure]);
  for (const count of [...COUNTS, "firstTokenUs", "lastTokenUs"] as const)
    rest[count] = Math.max(0, a[count] - b[count]);
  rest.estimatedCostNanoUsd = atLeastZero(a.estimatedCostNanoUsd - b.estimatedCostNanoUsd);
  rest.pricedResponses = Math.max(0, pricedIn(a) - pricedIn(b));
  return rest;
}

/** Whether `part` can be among the responses behind `sums`. */
export const covers = (sums: ModelUsage, part: ModelUsage): boolean =>
  sums.responses >= part.responses && FIGURES.every(([figure]) => sums[figure] >= part[figure]);

export const isZero = (usage: Usage | ModelUsage | UsageTotals): boolean =>
  FIGURES.every(([figure]) => usage[figure] <= 0n);

export const hasFigures = (sums: ModelUsage | UsageTotals): boolean => sums.responses > 0 || !isZero(sums);

/** Adds one model's sums to a list by model. Models past the first `most` stand under the empty name. */
export function including(
  sums: readonly ModelUsage[],
  more: ModelUsage,
  most: number = limits.modelsInTotals,
): ModelUsage[] {
  const known = sums.find(({ model }) => model === more.model);
  if (known) return sums.map((entry) => (entry === known ? plus(entry, more) : entry));
  const full = sums.filter(({ model }) => model).length >= most;
  return full && more.model ? including(sums, { ...more, model: "" }) : [...sums, more];
}

/** Adds up two lists of the ledger's, which name more models than a conversation's totals do. */
export const merged = (sums: readonly ModelUsage[], more: readonly ModelUsage[]): ModelUsage[] =>
  more.reduce<ModelUsage[]>((all, one) => including(all, one, limits.modelsInReport), [...sums]);

function figuresOf(from: Usage | UsageTotals | ModelUsage): Record<(typeof FIGURES)[number][0], bigint> {
  const { inputTokens, cacheReadTokens, cacheWriteTokens, outputTokens, reasoningTokens, costNanoUsd } = from;
  return { inputTokens, cacheReadTokens, cacheWriteTokens, outputTokens, reasoningTokens, costNanoUsd };
}

/** By how much a response's final figures exceed those that were counted for it earlier. */
export function usageBeyond(final: Usage, counted: Usage): Usage {
  const more = create(UsageSchema);
  for (const [figure] of FIGURES) more[figure] = atLeastZero(final[figure] - counted[figure]);
  return more;
}

/** Undoes `usageBeyond`. The times stay as they were counted. */
export function usageWith(counted: Usage, more: Usage): Usage {
  const total = { ...counted };
  for (const [figure] of FIGURES) total[figure] += more[figure];
  return total;
}

const isPriced = (usage: Usage): boolean =>
  usage.costNanoUsd > 0n || usage.estimatedCostNanoUsd !== undefined;

export function sumsOfResponse(model: string, usage: Usage): ModelUsage {
  const { timeToFirstToken: first, timeToLastToken: last } = usage;
  return create(ModelUsageSchema, {
    model,
    responses: 1,
    estimatedCostNanoUsd: usage.estimatedCostNanoUsd,
    pricedResponses: isPriced(usage) ? 1 : 0,
    firstTokenUs: first ? microsOf(first) : 0,
    firstTokenSamples: first ? 1 : 0,
    lastTokenUs: last ? microsOf(last) : 0,
    lastTokenSamples: last ? 1 : 0,
    // Last, because V8 is many times slower to add fields after a spread.
    ...figuresOf(usage),
  });
}

/** What a response's final figures add to those counted earlier. The estimate falls if a cost replaces it. */
export function sumsOfCorrection(model: string, final: Usage, counted: Usage): ModelUsage {
  const estimated = (final.estimatedCostNanoUsd ?? 0n) - (counted.estimatedCostNanoUsd ?? 0n);
  return create(ModelUsageSchema, {
    ...figuresOf(usageBeyond(final, counted)),
    model,
    estimatedCostNanoUsd: isPriced(final) ? estimated : 0n,
    pricedResponses: isPriced(final) && !isPriced(counted) ? 1 : 0,
  });
}

export function totalsOfModel(sums: ModelUsage): UsageTotals {
  const { model, responses, firstTokenSamples, lastTokenSamples } = sums;
  return create(UsageTotalsSchema, {
    model,
    responses,
    firstTokenSamples,
    lastTokenSamples,
    ...figuresOf(sums),
    estimatedCostNanoUsd: atLeastZero(sums.estimatedCostNanoUsd),
    unpricedResponses: Math.max(0, responses - pricedIn(sums)),
    meanTimeToFirstToken: firstTokenSamples
      ? durationOfMicros(sums.firstTokenUs / firstTokenSamples)
      : undefined,
    meanTimeToLastToken: lastTokenSamples ? durationOfMicros(sums.lastTokenUs / lastTokenSamples) : undefined,
  });
}

function sumsOfModel(totals: UsageTotals): ModelUsage {
  const { model, responses, firstTokenSamples, lastTokenSamples } = totals;
  const { meanTimeToFirstToken: first, meanTimeToLastToken: last } = totals;
  return create(ModelUsageSchema, {
    ...figuresOf(totals),
    model,
    responses,
    firstTokenSamples,
    lastTokenSamples,
    estimatedCostNanoUsd: totals.estimatedCostNanoUsd,
    pricedResponses: Math.max(0, responses - totals.unpricedResponses),
    firstTokenUs: first ? microsOf(first) * firstTokenSamples : 0,
    lastTokenUs: last ? microsOf(last) * lastTokenSamples : 0,
  });
}

export function totalsOf(sums: readonly ModelUsage[]): UsageTotals {
  const byModel = sums.map(totalsOfModel);
  // From the rounded means, which are all that an export holds, so that an import gives the same figures.
  const overall = sumOf(byModel.map(sumsOfModel));
  return { ...totalsOfModel(overall), byModel };
}

/** The sums behind totals that an import gives. */
export function sumsOf(field: string, totals: UsageTotals): ModelUsage[] {
  checkCount(`${field}.by_model`, totals.byModel.length, limits.modelsInTotals + 1);
  const check = (path: string, entry: UsageTotals): void => {
    checkFigures(path, entry);
    checkSize(`${path}.model`, entry.model, limits.idBytes);
    checkDuration(`${path}.mean_time_to_first_token`, entry.meanTimeToFirstToken);
    checkDuration(`${path}.mean_time_to_last_token`, entry.meanTimeToLastToken);
  };
  check(field, totals);
  for (const [index, entry] of totals.byModel.entries()) check(`${field}.by_model[${index}]`, entry);
  if (totals.byModel.length > 0)
    return totals.byModel.reduce<ModelUsage[]>((sums, entry) => including(sums, sumsOfModel(entry)), []);
  return hasFigures(totals) ? [sumsOfModel(totals)] : [];
}
