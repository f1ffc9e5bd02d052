import { Format } from "../common/api.js";
import { Input } from "./input.js";
import type { Json } from "./json.js";

/** The block types that only one format has. */
const BLOCK_TYPES: [RegExp, Format][] = [
  [/^(image_url|input_audio|refusal)$/, Format.OPENAI_CHAT],
  [/^(input_(text|image|file)|output_text)$/, Format.OPENAI_RESPONSES],
  [/^(\w*tool_(use|result)|\w*thinking|document|search_result|container_upload)$/, Format.ANTHROPIC],
  [/^(tool-[\w-]+|reasoning)$/, Format.AI_SDK],
];
/** And the keys of a block. */
const BLOCK_KEYS: [string[], Format][] = [
  [["file"], Format.OPENAI_CHAT],
  [["source", "citations"], Format.ANTHROPIC],
  [["image", "mediaType", "providerOptions"], Format.AI_SDK],
];
const BODY_KEYS: [string[], Format][] = [
  [["choices"], Format.OPENAI_CHAT],
  [["contents", "candidates", "promptFeedback"], Format.GEMINI],
  [["stop_reason", "anthropic_version"], Format.ANTHROPIC],
  [["modelId", "totalUsage"], Format.AI_SDK],
];

const hasAny = (input: Input, ...keys: string[]): boolean => keys.some((key) => input.get(key).present);

function byKeys(input: Input, table: [string[], Format][]): Format | undefined {
  return table.find(([keys]) => hasAny(input, ...keys))?.[1];
}

function first(inputs: readonly Input[], judge: (input: Input) => Format | undefined): Format | undefined {
  for (const input of inputs) {
    const format = judge(input);
    if (format) return format;
  }
  return undefined;
}

function ofBlock(block: Input): Format | undefined {
  const type = block.get("type").text ?? "";
  return BLOCK_TYPES.find(([pattern]) => pattern.test(type))?.[1] ?? byKeys(block, BLOCK_KEYS);
}

function ofEntry(entry: Input): Format | undefined {
  const parts = entry.get("parts");
  if (parts.present) {
    const typed = hasAny(entry, "id") || parts.items.some((part) => hasAny(part, "type"));
    return typed ? Format.AI_SDK_UI : Format.GEMINI;
  }
  if (hasAny(entry, "tool_calls", "tool_call_id", "function_call")) return Format.OPENAI_CHAT;
  if (hasAny(entry, "providerOptions")) return Format.AI_SDK;
  const isItem = hasAny(entry, "type") && hasAny(entry, "call_id", "id", "summary") && !hasAny(entry, "role");
  return isItem ? Format.OPENAI_RESPONSES : first(entry.get("content").items, ofBlock);
}

/** The format of anything that `readProvider` takes. `plain` is the answer for text messages that several formats share. */
export function formatOf(value: Json | undefined, plain: Format = Format.OPENAI_CHAT): Format | undefined {
  const body = new Input(value, "");
  const declared = byKeys(body, BODY_KEYS);
  if (declared) return declared;
  if (body.get("response").get("messages").isList) return Format.AI_SDK;
  const messages = body.get("messages");
  if (!messages.isList && (hasAny(body, "input") || body.get("output").isList))
    return Format.OPENAI_RESPONSES;
  const entries = body.isList ? body.items : messages.isList ? messages.items : [body];
  const evident = first(entries, ofEntry);
  if (evident) return evident;
  if (!messages.isList && !entries.some((entry) => hasAny(entry, "role"))) return undefined;
  const anthropic =
    hasAny(body, "system") ||
    body.get("tools").items.some((tool) => hasAny(tool, "input_schema")) ||
    entries.some((entry) => entry.get("content").items.some((block) => hasAny(block, "cache_control")));
  return anthropic ? Format.ANTHROPIC : plain;
}
