import { Format, type Message, type Part } from "../../common/api.js";
import { Input } from "../input.js";
import { isObject, type Json, type JsonObject, stringifyJson } from "../json.js";
import { isCall, signed } from "../parts.js";
import { FormatFields } from "../provider-fields.js";

// OpenAI's chat format has no place for signatures, so the services that put Claude or Gemini behind it add
// fields of their own. Those are stored as provider fields, and a context reads the signatures from there.

const chat = new FormatFields(Format.OPENAI_CHAT);

/** OpenRouter's list of signed reasoning, which others have copied. */
export const DETAILS = "reasoning_details";
export const CLAUDE_DETAIL = "anthropic-claude-v1";
export const GEMINI_DETAIL = "google-gemini-v1";
/** The second is LiteLLM's. */
const SIGNED_LISTS = [DETAILS, "thinking_blocks"];

const fieldsOf = (owner: Message | Part): Input => new Input(chat.of(owner), "");

function isClaudes(entry: Input): boolean {
  const format = entry.get("format").text ?? "unknown";
  if (format !== "unknown") return format.startsWith("anthropic");
  return Boolean(entry.get("signature").text) || entry.hasType(/^redacted_thinking$/);
}

/** All of Claude's signatures in a message's fields, as one string. Empty if there is none. */
export function claudeSignaturesIn(message: Message): string {
  if (!chat.owns(message)) return "";
  const entries = SIGNED_LISTS.flatMap((key) => fieldsOf(message).get(key).items).filter(isClaudes);
  return entries.map((entry) => entry.get("signature").text ?? entry.get("data").text ?? "").join("");
}

export function dropClaudesReasoning(entry: JsonObject): void {
  for (const key of SIGNED_LISTS) {
    const others = new Input(entry.get(key), "").items.filter((item) => !isClaudes(item));
    if (others.length === 0) entry.delete(key);
    else
      entry.set(
        key,
        others.map(({ value }) => value ?? null),
      );
  }
}

/** Puts on each call the signature that Gemini gave it through its OpenAI endpoint, or through OpenRouter. */
export function withGeminiSignatures(message: Message): Message {
  const details = fieldsOf(message)
    .get(DETAILS)
    .items.filter((entry) => entry.get("format").text === GEMINI_DETAIL);
  const parts = message.parts.map((part) => {
    if (!isCall(part) || part.signature) return part;
    const direct = fieldsOf(part).get("extra_content").get("google").get("thought_signature");
    const routed = details.find((entry) => entry.get("id").text === part.kind.value.id && entry.has("data"));
    return signed(part, direct.text ?? routed?.get("data").text, Format.GEMINI);
  });
  return { ...message, parts };
}

/** An entry of `reasoning_details` names the call that it signs, so it must follow when that id is rewritten. */
export function withCallIds(message: Message, ids: ReadonlyMap<Json | undefined, string>): Message {
  const fields = chat.of(message);
  const details = fields.get(DETAILS);
  if (!message.providerFields || !Array.isArray(details)) return message;
  const renamed = details.map((entry) => {
    const id = isObject(entry) && ids.get(entry.get("id"));
    return id ? new Map(entry).set("id", id) : entry;
  });
  const json = stringifyJson(new Map(fields).set(DETAILS, renamed));
  return { ...message, providerFields: { ...message.providerFields, json } };
}
