import { Format, type Part } from "../../common/api.js";
import type { Input } from "../input.js";
import { type JsonObject, object } from "../json.js";
import { reasoningPart, signed } from "../parts.js";
import type { FormatFields } from "../provider-fields.js";
import { isSignedByOneOf } from "../signatures.js";

// What the AI SDK's two formats share: its providers keep signatures under their own names, in a part's
// `providerOptions` or `providerMetadata`.

export const SDK_SIGNERS = [Format.ANTHROPIC, Format.GEMINI] as const;

/** Mark the result of a call that the user denied, in a model message and in a UI message. */
export const SDK_DENIED = "execution-denied";
export const UI_DENIED = "output-denied";

/** Marks reasoning that came in this format, which is written back even if it is empty. */
const REASONING = "reasoning";

export function readReasoning(own: FormatFields, block: Input, options: Input): Part {
  const anthropic = options.get("anthropic");
  const redacted = anthropic.get("redactedData").text;
  const part = own.mark(reasoningPart(block.get("text").string(), Boolean(redacted)), REASONING);
  return signed(part, redacted || anthropic.get("signature").text, Format.ANTHROPIC);
}

export function withSignature<Given extends Part | undefined>(part: Given, options: Input): Given | Part {
  return !part || part.signature
    ? part
    : signed(part, options.get("google").get("thoughtSignature").text, Format.GEMINI);
}

export function signatureOptions({ signature, signatureFormat, kind }: Part): JsonObject | undefined {
  if (!signature) return undefined;
  if (signatureFormat === Format.GEMINI) return object({ google: object({ thoughtSignature: signature }) });
  const redacted = kind.case === "reasoning" && kind.value.redacted;
  return object({ anthropic: object({ [redacted ? "redactedData" : "signature"]: signature }) });
}

export function acceptsReasoning(own: FormatFields, part: Part): boolean {
  const hasText = part.kind.case === "reasoning" && part.kind.value.text !== "";
  return hasText || own.has(part, REASONING) || isSignedByOneOf(SDK_SIGNERS, part);
}
