import { create } from "@bufbuild/protobuf";
import type { Timestamp } from "@bufbuild/protobuf/wkt";
import { type Usage, UsageSchema } from "../../common/api.js";
import { timestampOfMicros } from "../../domain/time.js";
import { Input } from "../../formats/input.js";
import { isObject, JsonNumber, type JsonObject, stringifyJson, tryParseJson } from "../../formats/json.js";

/** The first value that is present at one of these dotted paths. */
export function firstOf(input: Input, ...paths: string[]): Input {
  const found = paths.map((path) => input.at(...path.split(".")));
  return found.find(({ present }) => present) ?? found[0] ?? input;
}

/** An object's members with these keys. */
export function pick(input: Input, ...keys: string[]): JsonObject {
  return new Map([...input.object()].filter(([key, value]) => value !== null && keys.includes(key)));
}

/** An object's members with other keys. */
export function omit(input: Input, ...keys: string[]): JsonObject {
  return new Map([...input.object()].filter(([key, value]) => value !== null && !keys.includes(key)));
}

/** A string as it is, and any other value as JSON. Empty if absent. */
export function asText(input: Input): string {
  return input.text ?? (input.present ? stringifyJson(input.value ?? null) : "");
}

/** The JSON inside a string, or the value itself if it is not such a string. */
export function unquote(input: Input): Input {
  const value = input.text === undefined ? undefined : tryParseJson(input.text);
  return value === undefined ? input : new Input(value, input.path);
}

/** Looks a name up in any letter case. */
export function oneOf<T>(input: Input, choices: Record<string, T>): T {
  const found = Object.entries(choices).find(([name]) => name === input.text?.toLowerCase());
  return found ? found[1] : input.expected(`one of ${Object.keys(choices).join(", ")}`);
}

export function idOf(input: Input): string {
  if (isObject(input.value) || input.isList) input.expected("a string or a number");
  return asText(input);
}

const isoTime = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(\.\d+)? ?(Z|[+-]\d\d:?\d\d)?$/i;

/** Reads ISO 8601, which is UTC unless it says otherwise, or a count since 1970. */
export function timeOf(input: Input): Timestamp | undefined {
  if (!input.present || input.text === "") return undefined;
  const [, date, time, fraction = "0", zone = "Z"] = isoTime.exec(input.text ?? "") ?? [];
  const count = Number(input.value instanceof JsonNumber ? input.value.text : input.text);
  // A count this large is in milliseconds: as seconds it would lie past the year 5000.
  const micros = date
    ? Date.parse(`${date}T${time}${zone}`) * 1e3 + Number(fraction) * 1e6
    : count * (count > 1e11 ? 1e3 : 1e6);
  if (!(micros >= 0 && micros <= 1e16)) input.expected("an ISO 8601 time, or seconds since 1970");
  return timestampOfMicros(Math.round(micros));
}

/** Applications store usage as they got it: in OpenAI's, Anthropic's, Ollama's or LangChain's spelling. */
export function usageOf(usage: Input): Usage | undefined {
  const count = (...paths: string[]) => firstOf(usage, ...paths).count();
  const cacheReadTokens = count(
    "cache_read_input_tokens",
    "cached_input_tokens",
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "input_token_details.cache_read",
  );
  const cacheWriteTokens = count("cache_creation_input_tokens", "input_token_details.cache_creation");
  // Anthropic alone counts cached tokens apart from the input.
  const cached = usage.has("prompt_tokens")
    ? 0n
    : count("cache_read_input_tokens") + count("cache_creation_input_tokens");
  const inputTokens = count("prompt_tokens", "input_tokens", "prompt_eval_count", "promptTokens") + cached;
  const outputTokens = count("completion_tokens", "output_tokens", "eval_count", "tokenCount");
  if (inputTokens + outputTokens === 0n) return undefined;
  const cost = usage.get("cost").value;
  return create(UsageSchema, {
    inputTokens,
    cacheReadTokens,
    cacheWriteTokens,
    outputTokens,
    reasoningTokens: count(
      "reasoning_output_tokens",
      "completion_tokens_details.reasoning_tokens",
      "output_tokens_details.reasoning_tokens",
      "output_token_details.reasoning",
    ),
    costNanoUsd: cost instanceof JsonNumber ? BigInt(Math.round(Math.min(Number(cost.text), 1e6) * 1e9)) : 0n,
  });
}
