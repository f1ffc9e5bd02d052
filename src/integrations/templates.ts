// Keeps a framework's JSON exactly, without a second copy of what was said.
//
// What was said goes into a message's typed parts. The JSON goes into its provider fields as a template, with a
// placeholder wherever it repeats a part's content. An edit or a redaction drops the template, and the adapter then
// builds the framework's value from the parts alone. Python's _adapters/templates.py has the same format.
import type { Message, Part } from "../client/index.js";
import { base64Encode } from "../common/base64.js";
import { isObject, type JsonObject } from "./json.js";

type Content = string | Uint8Array;
type Spelling = "text" | "json" | "base64" | "base64url";

/** What placeholders can stand for. They name it by its position here, so the order is a stored format. */
function* contentsOf(parts: readonly Part[]): Generator<Content> {
  for (const { kind, signature } of parts) {
    if (kind.case === "text" || kind.case === "json") yield kind.value;
    else if (kind.case === "reasoning") yield kind.value.text;
    else if (kind.case === "opaque") yield kind.value.json;
    else if (kind.case === "toolCall") yield kind.value.arguments;
    else if (kind.case === "toolResult") yield* contentsOf(kind.value.parts);
    else if (kind.case === "media" && kind.value.source.case === "data") yield kind.value.source.value;
    if (signature) yield signature;
  }
}

function spell(content: Content, spelling: Spelling): unknown {
  if (typeof content === "string") return spelling === "json" ? JSON.parse(content) : content;
  const base64 = base64Encode(content);
  return spelling === "base64" ? base64 : base64.replaceAll("+", "-").replaceAll("/", "_");
}

const mapObject = (object: JsonObject, keyOf: (key: string) => string, map: (member: unknown) => unknown) =>
  Object.fromEntries(Object.entries(object).map(([key, member]) => [keyOf(key), map(member)]));

/** The JSON text of the provider fields for a message with these parts. */
export function templateOf(parts: readonly Part[], framework: string, value: unknown): string {
  const contents = [...contentsOf(parts)];
  const placeholders = new Map<string, { $: [Spelling, number] }>();
  for (const [index, content] of contents.entries()) {
    const spellings: Spelling[] = typeof content === "string" ? ["text", "json"] : ["base64"];
    for (const spelling of spellings) {
      try {
        placeholders.set(JSON.stringify(spell(content, spelling)), { $: [spelling, index] });
      } catch {
        // Most text is not JSON.
      }
    }
  }
  const hollow = (node: unknown): unknown => {
    if (!node || (typeof node !== "string" && typeof node !== "object")) return node;
    const placeholder = placeholders.get(JSON.stringify(node));
    if (placeholder) return placeholder;
    if (Array.isArray(node)) return node.map(hollow);
    return isObject(node) ? mapObject(node, (key) => (key.startsWith("$") ? `$${key}` : key), hollow) : node;
  };
  return JSON.stringify({ [framework]: hollow(value), contents: contents.length });
}

/** The value given to `templateOf`, or undefined if the message was changed since or is another writer's. */
export function fillTemplate({ parts, providerFields }: Message, framework: string): unknown {
  if (!providerFields || providerFields.format) return undefined;
  const fields: JsonObject = JSON.parse(providerFields.json);
  const contents = [...contentsOf(parts)];
  if (fields.contents !== contents.length) return undefined;
  const fill = (node: unknown): unknown => {
    if (Array.isArray(node)) return node.map(fill);
    if (!isObject(node)) return node;
    if (!node.$) return mapObject(node, (key) => key.replace(/^\$/, ""), fill);
    const [spelling, index] = node.$ as [Spelling, number];
    return spell(contents[index] as Content, spelling);
  };
  return fill(fields[framework]);
}
