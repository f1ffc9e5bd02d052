import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { create } from "@bufbuild/protobuf";
import { expect, onTestFinished, test } from "vitest";
import { Format, UsageSchema } from "../../../src/common/api.js";
import { sumsWithEstimate, withEstimate } from "../../../src/domain/estimates.js";
import { sumsOfResponse } from "../../../src/domain/usage.js";
import { Prices } from "../../../src/engine/usage/prices.js";
import { assistant } from "../../behaviour/messages.js";
import { ownWorld } from "../../behaviour/world.js";

const bundled = new Prices(undefined);
const usage = { inputTokens: 1000n, outputTokens: 100n };
const estimate = (model: string, figures = {}, day = "2025-12-01") =>
  withEstimate(bundled, model, create(UsageSchema, { ...usage, ...figures }), Date.parse(day))
    .estimatedCostNanoUsd;

function fileOf(text: string): string {
  const folder = mkdtempSync(join(tmpdir(), "turnstore-prices-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, "prices.json"), text);
  return join(folder, "prices.json");
}

test.each([
  ["gpt-4o-2024-08-06", 3_500_000n],
  ["openai/gpt-4o", 3_500_000n],
  ["claude-sonnet-4-5-20250929", 4_500_000n],
  ["us.anthropic.claude-sonnet-4-20250514-v1:0", 4_500_000n],
  ["models/gemini-2.5-flash", 550_000n],
  ["whisper-1", undefined],
  ["unheard-of", undefined],
  ["", undefined],
])("a response of %j is estimated at %s", (model, nanoUsd) => {
  expect(estimate(model)).toBe(nanoUsd);
});

test("cached tokens have their own rate, whether or not the input includes them", () => {
  expect(estimate("gpt-4o", { cacheReadTokens: 400n })).toBe(3_000_000n);
  expect(estimate("gpt-4o", { cacheReadTokens: 2000n })).toBe(6_000_000n);
});

test("a response has the price of its day", () => {
  expect([estimate("o3", {}, "2025-05-01"), estimate("o3")]).toEqual([14_000_000n, 2_800_000n]);
});

test("a sum of short prompts does not get the rate of a long one", () => {
  const sums = sumsOfResponse("claude-sonnet-4-5", create(UsageSchema, { inputTokens: 1_000_000n }));
  const priced = (responses) => sumsWithEstimate(bundled, { ...sums, responses }, Date.parse("2025-12-01"));
  expect(priced(100)).toMatchObject({ estimatedCostNanoUsd: 3_000_000_000n, pricedResponses: 100 });
  expect(priced(1).estimatedCostNanoUsd).toBe(6_000_000_000n);
});

test("--prices goes before the list, and a free model is not unpriced", async () => {
  const own = { "gpt-4o": { input_mtok: 1, output_mtok: 2 }, "local/*": { input_mtok: 0, output_mtok: 0 } };
  const { chat } = await ownWorld({ prices: fileOf(JSON.stringify(own)) });
  await chat.add(["gpt-4o", "local/llama", "gpt-4o-mini"].map((model) => assistant("a", { model, usage })));
  expect((await chat.chain()).map(({ usage }) => usage.estimatedCostNanoUsd)).toEqual([
    1_200_000n,
    0n,
    210_000n,
  ]);
  expect((await chat.get()).usage.unpricedResponses).toBe(0);
});

test("--prices may name a model with Gemini's prefix or without it", () => {
  const rates = (input_mtok: number) => ({ input_mtok, output_mtok: 0 });
  const own = { "models/gemini-2.5-pro": rates(1), "gemini-2.5-flash": rates(2), "models/*": rates(3) };
  const prices = new Prices(fileOf(JSON.stringify(own)));
  const tokens = create(UsageSchema, { inputTokens: 1_000_000n });
  const models = ["models/gemini-2.5-pro", "models/gemini-2.5-flash", "models/tuned", "tuned"];
  expect(models.map((model) => prices.dollars(model, tokens, 0, 1))).toEqual([1, 2, 3, undefined]);
});

test.each([
  ["{", "JSON"],
  ["[]", "must be a JSON object"],
  ['{"m": {"input_mtok": 1}}', '"m" needs input_mtok and output_mtok'],
  ['{"m": {"input_mtok": 1, "output_mtok": "2"}}', 'output_mtok of "m" must be a number'],
  ['{"m": {"input_mtok": 1, "output_mtok": 2, "cached": 1}}', '"m" has "cached"'],
])("a price file of %s is refused", (text, problem) => {
  const file = fileOf(text);
  expect(() => new Prices(file)).toThrow(new RegExp(`prices in ${file}: .*${problem}`));
});

test("a provider's own figure goes before the list", async () => {
  const { chat } = await ownWorld();
  const figures = [
    { cost: 0 },
    { cost: 0.001, is_byok: true, cost_details: { upstream_inference_cost: 0.02 } },
    { cost: 0.001, is_byok: false, cost_details: { upstream_inference_cost: 0.001 } },
    { cost: { total_cost: 0.006 } },
    { cost_in_usd_ticks: 78_280_000 },
    { cost: "unknown" },
  ];
  for (const figure of figures) {
    const choices = [{ message: { role: "assistant", content: "a" } }];
    const usage = { prompt_tokens: 1000, completion_tokens: 100, ...figure };
    const json = JSON.stringify({ object: "chat.completion", model: "gpt-4o", choices, usage });
    await chat.append({ provider: { format: Format.OPENAI_CHAT, json } });
  }
  expect((await chat.chain()).map(({ usage }) => usage.estimatedCostNanoUsd)).toEqual([
    ...[0n, 21_000_000n, 1_000_000n, 6_000_000n, 7_828_000n, 3_500_000n],
  ]);
});
