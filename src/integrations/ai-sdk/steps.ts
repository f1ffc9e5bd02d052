import type { UIMessage } from "ai";
import { Format, type MessageInit, type PartInit, Role } from "../../client/index.js";
import { parseReferenceUrl } from "../../common/attachments.js";
import { FORM, RESULT_KEYS, STEP_START } from "../../common/marks.js";
import { isObject, type JsonObject } from "../json.js";
import { parseMedia } from "../media.js";

// The server converts whole UI messages itself, but a live reply is written as typed parts, so this file does
// the same conversion for one step. A part with no typed form is stored opaque, and read back unchanged.

/** A UI part of any version of the SDK. */
export type UiPart = JsonObject & { type: string };

export function stepsOf(message: UIMessage | undefined): UiPart[][] {
  const steps: UiPart[][] = [];
  for (const part of message?.parts ?? []) {
    if (part.type === STEP_START || steps.length === 0) steps.push([]);
    steps.at(-1)?.push(part as UiPart);
  }
  return steps;
}

export const isTool = ({ type }: UiPart): boolean => type === "dynamic-tool" || type.startsWith("tool-");

export const toolName = (part: UiPart): string =>
  part.type === "dynamic-tool" ? String(part.toolName) : part.type.slice("tool-".length);

export const hasOutput = (part: UiPart): boolean => isTool(part) && String(part.state).startsWith("output-");

/** A tool that the provider runs has its output in the assistant's message, not in a tool message. */
export const hasResult = (part: UiPart): boolean =>
  hasOutput(part) && part.providerExecuted !== true && part.preliminary !== true;

/** A tool part as it was when the model made the call. */
export function callOf(part: UiPart): UiPart {
  const call = Object.entries(part).filter(([key]) => !RESULT_KEYS.includes(key));
  return { ...Object.fromEntries(call), type: part.type, state: "input-available" };
}

/** Provider fields for what the typed part cannot hold. `forms` record which equivalent form was used. */
export function remainder(fields: JsonObject, ...forms: (string | false)[]) {
  const marks = forms.filter(Boolean);
  const json = JSON.stringify({ ...fields, [FORM]: marks.length > 0 ? marks : undefined });
  return json === "{}" ? undefined : { format: Format.AI_SDK_UI, json };
}

/** Copies a signature into the typed part, so that the history is also valid in the provider's own format. */
function signatureIn(metadata: unknown): { signature?: string; signatureFormat?: Format } {
  const { anthropic, google } = isObject(metadata) ? metadata : ({} as JsonObject);
  if (isObject(anthropic) && typeof anthropic.signature === "string") {
    return { signature: anthropic.signature, signatureFormat: Format.ANTHROPIC };
  }
  return isObject(google) && typeof google.thoughtSignature === "string"
    ? { signature: google.thoughtSignature, signatureFormat: Format.GEMINI }
    : {};
}

/** Converts a UI part. `text` is its streamed content: the text itself, or a tool call's arguments so far. */
export function typedPart(part: UiPart, text: string): PartInit {
  const isCall = isTool(part) && part.providerExecuted !== true;
  const { type, ...fields } = isCall && hasOutput(part) ? callOf(part) : part;
  if (type === "text" || type === "reasoning") {
    const { text: _text, ...rest } = fields;
    return {
      kind: type === "text" ? { case: type, value: text } : { case: type, value: { text } },
      providerFields: remainder(rest, type === "reasoning" && type),
      ...signatureIn(rest.providerMetadata),
    };
  }
  if (isCall) {
    const { toolCallId, toolName: _name, input = {}, ...rest } = fields;
    const streaming = part.state === "input-streaming";
    const value = {
      id: String(toolCallId),
      name: toolName(part),
      arguments: streaming ? text : JSON.stringify(input),
    };
    return {
      kind: { case: "toolCall", value },
      providerFields: remainder(
        streaming ? { ...rest, input: null, rawInput: undefined } : rest,
        type === "dynamic-tool" && type,
      ),
      ...signatureIn(rest.callProviderMetadata),
    };
  }
  if (type === "file") {
    const { url, mediaType, ...rest } = fields;
    const { attachmentId } = parseReferenceUrl(String(url)) ?? {};
    const source = attachmentId
      ? ({ case: "attachmentId", value: attachmentId } as const)
      : parseMedia(String(url)).source;
    const value = { mediaType: String(mediaType), source };
    return { kind: { case: "media", value }, providerFields: remainder(rest, type) };
  }
  return { kind: { case: "opaque", value: { format: Format.AI_SDK_UI, json: JSON.stringify(part) } } };
}

function resultPart(part: UiPart): PartInit {
  const { state, output, errorText, preliminary, approval, resultProviderMetadata } = part;
  const isError = state !== "output-available";
  const content = isError ? errorText : output;
  const parts: PartInit[] = [];
  if (typeof content === "string") parts.push({ kind: { case: "text", value: content.toWellFormed() } });
  else if (content !== undefined) parts.push({ kind: { case: "json", value: JSON.stringify(content) } });
  return {
    kind: {
      case: "toolResult",
      value: { callId: String(part.toolCallId), name: toolName(part), isError, parts },
    },
    providerFields: remainder(
      { preliminary, approval, resultProviderMetadata },
      state === "output-denied" && state,
    ),
  };
}

/** A tool message with the results that `step` has and `stored` had not, if there are any. */
export function newResults(groupId: string, stored: UiPart[], step: UiPart[]): MessageInit | undefined {
  const answered = stored.map(hasResult);
  const parts = step.filter((part, index) => hasResult(part) && !answered[index]).map(resultPart);
  return parts.length > 0 ? { role: Role.TOOL, groupId, parts } : undefined;
}
