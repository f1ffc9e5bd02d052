import { type Media, NoteKind, type Part } from "../../common/api.js";
import { reportedCost } from "../../common/costs.js";
import { type BlockWriter, Mark } from "../block-writer.js";
import type { ProviderResponse } from "../dialect.js";
import type { Input } from "../input.js";
import { type Json, JsonNumber, type JsonObject } from "../json.js";
import {
  base64Of,
  fileIdOf,
  fromBase64,
  fromFileId,
  isCommonImage,
  isImage,
  mediaPart,
  PDF,
  typeOf,
  urlOf,
  urlPart,
} from "../media.js";
import { factsOf } from "../media-facts.js";
import { needsLowerDetail } from "../media-rules.js";
import type { FormatFields } from "../provider-fields.js";

// What OpenAI's two APIs share.

export const OPENAI_TOOL_NAME = /^[\w-]{1,128}$/;
/** Marks a call whose input is free text. */
export const CUSTOM = "custom";
/** Marks text that was a refusal. */
export const REFUSAL = "refusal";
/** Marks file data that was not a `data:` URL. */
const BASE64 = "base64";

/** Reads OpenAI's usage, and the variations of the providers that imitate it. */
export function openAiUsage(usage: Input, input: string, output: string): ProviderResponse["usage"] {
  const firstCount = (...paths: string[]): bigint =>
    paths.map((path) => usage.at(...path.split(".")).count()).find(Boolean) ?? 0n;
  const cacheReadTokens = firstCount(
    `${input}_details.cached_tokens`,
    "prompt_cache_hit_tokens", // DeepSeek
    "cached_tokens", // Moonshot, Together
    "num_cached_tokens", // Mistral
    "prompt_token_details.cached_tokens", // Mistral
    "cache_read_input_tokens", // Gateways to Claude
  );
  const cacheWriteTokens = firstCount(
    `${input}_details.cache_write_tokens`,
    `${input}_details.cache_creation_input_tokens`, // Qwen
    "cache_creation_input_tokens", // Gateways to Claude
  );
  let inputTokens = usage.get(input).count();
  let outputTokens = usage.get(output).count();
  let reasoningTokens = firstCount(`${output}_details.reasoning_tokens`, "reasoning_tokens");

  // Some providers leave the cache out of the input, or reasoning out of the output. The total tells.
  const cached = cacheReadTokens + cacheWriteTokens;
  let uncounted = usage.has(output) ? usage.get("total_tokens").count() - inputTokens - outputTokens : 0n;
  if (cached > inputTokens || (cached > 0n && uncounted === cached && uncounted !== reasoningTokens)) {
    inputTokens += cached;
    uncounted -= cached;
  }
  if (uncounted > 0n && usage.has(input)) {
    // xAI reports that reasoning, and Gemini's OpenAI endpoint does not.
    reasoningTokens ||= uncounted;
    outputTokens += uncounted;
  } else if (reasoningTokens > outputTokens || usage.has("citation_tokens")) {
    // Perplexity bills reasoning and the sources that it read on top of its total.
    outputTokens += reasoningTokens;
  }
  inputTokens += usage.get("citation_tokens").count();
  const estimatedCostNanoUsd = reportedCost((...path) => {
    const { value } = usage.at(...path);
    return value instanceof JsonNumber ? Number(value.text) : value;
  });
  return {
    inputTokens,
    cacheReadTokens,
    cacheWriteTokens,
    outputTokens,
    reasoningTokens,
    estimatedCostNanoUsd,
  };
}

/** Has the provider scale down an image that it would refuse at full detail. `settings` holds `detail`. */
export function limitDetail(settings: JsonObject, media: Media, out: BlockWriter): JsonObject {
  if (!out.strict || /^(low|high)$/.test(String(settings.get("detail"))) || !needsLowerDetail(factsOf(media)))
    return settings;
  out.note(
    NoteKind.FIELD_LEFT_OUT,
    "An image is too large for full detail, and is sent with the detail high.",
  );
  return settings.set("detail", "high");
}

/** Whether media is an image of a type that OpenAI refuses, even if it came in OpenAI's format. */
export function isUncommonImage(media: Media): boolean {
  return isImage(media) && !isCommonImage(media);
}

export function readFile(own: FormatFields, file: Input): Part | undefined {
  const filename = file.get("filename").text;
  const data = file.get("file_data").text;
  const url = file.get("file_url").text;
  const source = fromFileId(file.get("file_id").text) ?? fromBase64(data);
  if (source) return own.mark(mediaPart(source, "", filename), Mark.file, source.case === "data" && BASE64);
  if (url) return own.mark(mediaPart({ case: "url", value: url }, "", filename), Mark.file);
  const part = urlPart(data ?? "", "", filename);
  const decoded = part.kind.case === "media" && part.kind.value.source.case === "data";
  return decoded ? own.mark(part, Mark.file) : undefined;
}

export function fileMembers(own: FormatFields, part: Part, media: Media): Record<string, Json | undefined> {
  if (media.source.case !== "data") {
    // The API refuses a name beside an id or an address.
    const filename = (own.owns(part) && media.filename) || undefined;
    return { file_id: fileIdOf(media), file_url: urlOf(media), filename };
  }
  return {
    filename: media.filename || (typeOf(media) === PDF ? "document.pdf" : "document"),
    file_data: own.has(part, BASE64) ? base64Of(media) : urlOf(media),
  };
}
