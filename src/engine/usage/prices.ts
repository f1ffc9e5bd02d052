import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import type * as GenaiPrices from "@pydantic/genai-prices";
import { LRUCache } from "lru-cache";
import { quote } from "../../domain/errors.js";
import type { PriceList, Tokens } from "../../domain/estimates.js";

type Provider = GenaiPrices.Provider;

const REQUIRED_RATES = ["input_mtok", "output_mtok"];
const RATES = [...REQUIRED_RATES, "cache_read_mtok", "cache_write_mtok"];

let loaded: typeof GenaiPrices | undefined;

/** Loaded on first use, because its data takes 20 MB. */
function library(): typeof GenaiPrices {
  loaded ??= createRequire(import.meta.url)("@pydantic/genai-prices") as typeof GenaiPrices;
  return loaded;
}

const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

function modelOf([name, rates]: [string, unknown]): GenaiPrices.ModelInfo {
  if (!isObject(rates) || !REQUIRED_RATES.every((rate) => rate in rates))
    throw new Error(`${quote(name)} needs ${REQUIRED_RATES.join(" and ")}, in dollars for a million tokens`);
  for (const [rate, value] of Object.entries(rates)) {
    if (!RATES.includes(rate))
      throw new Error(`${quote(name)} has ${quote(rate)}, which is none of ${RATES.join(", ")}`);
    if (typeof value !== "number" || !Number.isFinite(value) || value < 0)
      throw new Error(`${rate} of ${quote(name)} must be a number from 0`);
  }
  const match = name.endsWith("*") ? { starts_with: name.slice(0, -1) } : { equals: name };
  return { id: name, match, prices: rates as GenaiPrices.ModelPrice };
}

function readPrices(file: string): Provider {
  try {
    const models: unknown = JSON.parse(readFileSync(file, "utf8"));
    if (!isObject(models)) throw new Error("it must be a JSON object, with a member for each model");
    return { id: "own", name: file, api_pattern: "", models: Object.entries(models).map(modelOf) };
  } catch (cause) {
    throw new Error(`cannot use the prices in ${file}: ${(cause as Error).message}`, { cause });
  }
}

/** A message does not say who served it, but a gateway's model names have a form of their own. */
function likelyProviders(model: string): GenaiPrices.PriceOptions[] {
  if (model.includes("/")) return [{ providerId: "openrouter" }, { providerId: "litellm" }];
  return /^[a-z-]+\.[a-z]/.test(model) ? [{ providerId: "aws" }, {}] : [{}];
}

interface Listing {
  readonly name: string;
  /** With only the model that matched, so that pricing a response searches nothing. */
  readonly provider: Provider;
}

/** The operator's own prices, and then the bundled list. It never goes to the network. */
export class Prices implements PriceList {
  readonly #own: Provider | undefined;
  readonly #listings = new LRUCache<string, Listing | false>({
    max: 1000,
    memoMethod: (model) => this.#lookUp(model),
  });

  constructor(file: string | undefined) {
    this.#own = file === undefined ? undefined : readPrices(file);
  }

  /** The first of the operator's prices that matches any of a model's names. */
  #ownListing(names: string[]): Listing | undefined {
    const provider = this.#own;
    if (!provider) return undefined;
    const matched = names.map((name) => library().calcPrice({}, name, { provider })?.model.id);
    const model = provider.models.find(({ id }) => matched.includes(id));
    return (
      model && {
        name: names[matched.indexOf(model.id)] as string,
        provider: { ...provider, models: [model] },
      }
    );
  }

  #lookUp(model: string): Listing | false {
    // Gemini's API has this prefix.
    const name = model.replace(/^models\//, "");
    const own = this.#ownListing([model, name]);
    if (own) return own;
    for (const options of likelyProviders(name)) {
      const found = library().calcPrice({}, name, options);
      if (!found) continue;
      const rates = Object.keys(found.model_price);
      // A model that is billed by the second or the picture would otherwise seem free.
      if (rates.length > 0 && !rates.some((rate) => REQUIRED_RATES.includes(rate))) return false;
      return { name, provider: { ...found.provider, models: [found.model] } };
    }
    return false;
  }

  dollars(model: string, tokens: Tokens, timeMs: number, responses: number): number | undefined {
    const listing = model && this.#listings.memo(model);
    if (!listing) return undefined;
    // The mean response is priced, because some rates depend on the length of one prompt.
    const mean = (figure: bigint): number => Number(figure) / responses;
    const usage = {
      input_tokens: mean(tokens.inputTokens),
      cache_read_tokens: mean(tokens.cacheReadTokens),
      cache_write_tokens: mean(tokens.cacheWriteTokens),
      output_tokens: mean(tokens.outputTokens),
    };
    const options = { provider: listing.provider, timestamp: new Date(timeMs) };
    const price = library().calcPrice(usage, listing.name, options);
    return price ? price.total_price * responses : undefined;
  }
}
