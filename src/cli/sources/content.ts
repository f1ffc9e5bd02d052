import { Format, type Part } from "../../common/api.js";
import type { Input } from "../../formats/input.js";
import { mediaPart, urlPart } from "../../formats/media.js";
import { callPart, jsonPart, reasoningPart, resultPart, signed, textPart } from "../../formats/parts.js";
import type { Notes } from "./notes.js";
import { asText, firstOf } from "./values.js";

// Applications store Anthropic's and OpenAI's blocks with fields of their own added. The readers in
// src/formats would keep those fields and send them to the provider, so these take the content only.

/** A text part, unless the text is empty. */
export function textParts(text: string | undefined): Part[] {
  return text ? [textPart(text)] : [];
}

/** An assistant's text, with an opening `<think>` section as reasoning. */
export function replyParts(text: string): Part[] {
  const [section = "", thought] = /^\s*<think>(.*?)<\/think>\s*/s.exec(text) ?? [];
  return [
    ...(thought?.trim() ? [reasoningPart(thought.trim())] : []),
    ...textParts(text.slice(section.length)),
  ];
}

/** The text of an attached file. */
export function fileText(name: string | undefined, text: string): Part {
  return textPart(name ? `<file name=${JSON.stringify(name)}>\n${text}\n</file>` : text);
}

/** A quoted page or search result. */
export function quotation(block: Input): Part[] {
  const lines = ["title", "url", "text"].flatMap((key) => block.get(key).text || []);
  return textParts(lines.join("\n"));
}

export const missingFile = (block: Input, notes: Notes): Part =>
  notes.leaveOut(block, "file that is not in the export");

/** Media that a provider can get at. A path on the application's own server is left out. */
export function linkedMedia(block: Input, url: string | undefined, notes: Notes, type = "", name = ""): Part {
  return url && /^(https?|data):/.test(url) ? urlPart(url, type, name) : missingFile(block, notes);
}

/** A call in any of the usual spellings. An empty id is filled in by `assemble`. */
export function readCall(call: Input): Part {
  return callPart({
    id: firstOf(call, "call_id", "id").text,
    name: firstOf(call, "name", "function.name").nonEmpty(),
    arguments: asText(firstOf(call, "arguments", "args", "input", "function.arguments")) || "{}",
  });
}

/** A tool's output: text, a list of blocks, or any other JSON. */
export function readOutput(output: Input, notes: Notes): Part[] {
  if (!output.present || output.text !== undefined) return textParts(output.text);
  const isBlock = (item: Input) => item.text !== undefined || item.get("type").text !== undefined;
  if (!output.isList || !output.items.every(isBlock)) return [jsonPart(output.value ?? null)];
  return output.items.flatMap((block) => readPlainBlock(block, notes));
}

/** A string, or a list of blocks. */
export function readContent(content: Input, notes: Notes): Part[] {
  if (!content.present || content.text !== undefined) return textParts(content.text);
  if (!content.isList) content.expected("a string or a list of blocks");
  return content.items.flatMap((block) => readBlock(block, notes));
}

/** A content block, or an item of OpenAI's Responses API. */
export function readBlock(block: Input, notes: Notes): Part[] {
  switch (block.get("type").text) {
    case "message":
      return readContent(block.get("content"), notes);
    case "thinking":
      return [
        signed(reasoningPart(asText(block.get("thinking"))), block.get("signature").text, Format.ANTHROPIC),
      ];
    case "redacted_thinking":
      return [signed(reasoningPart("", true), block.get("data").text, Format.ANTHROPIC)];
    case "reasoning":
    case "reasoning_content": {
      const pieces = [...block.get("summary").items, ...block.get("content").items];
      const text =
        firstOf(block, "reasoning", "reasoning_content.text").text ??
        pieces.flatMap((piece) => piece.get("text").text ?? []).join("\n\n");
      return [signed(reasoningPart(text), block.get("encrypted_content").text, Format.OPENAI_RESPONSES)];
    }
    case "tool_use":
    case "tool_call":
    case "function_call":
      return [readCall(block)];
    case "tool_result":
    case "function_call_output":
    case "custom_tool_call_output":
      return [
        resultPart({
          callId: firstOf(block, "tool_use_id", "call_id").text,
          name: block.get("name").text,
          isError: block.get("is_error").value === true || block.get("output").get("success").value === false,
          parts: readOutput(firstOf(block, "content", "output.content", "output", "result"), notes),
        }),
      ];
    default:
      return readPlainBlock(block, notes);
  }
}

/** The blocks that may also stand in a tool's output. */
function readPlainBlock(block: Input, notes: Notes): Part[] {
  if (block.text !== undefined) return textParts(block.text);
  if (
    block.hasType(/^((input_|output_)?text|text-plain|refusal|voice_note)$/i) &&
    block.has("text", "refusal")
  ) {
    return textParts(firstOf(block, "text", "refusal").string());
  }
  if (block.hasType(/^knowledge$/)) return quotation(block);
  if (!block.hasType(/^((input_)?(image|file)|image_url|document|audio|video)$/))
    return [notes.unknown(block)];

  const name = firstOf(block, "filename", "file.filename", "title").text;
  const type =
    firstOf(block, "source.media_type", "mime_type", "mimeType").text ??
    (block.hasType(/image/) ? "image/*" : "");
  const data = firstOf(block, "source.data", "base64", "data").text;
  if (data && block.get("source").hasType(/^text$/)) return [fileText(name, data)];
  if (data) return [mediaPart({ case: "data", value: Buffer.from(data, "base64") }, type, name)];
  const url = firstOf(
    block,
    "source.url",
    "image_url.url",
    "image_url",
    "url",
    "file_data",
    "file.file_data",
  );
  return [linkedMedia(block, url.text, notes, type, name)];
}
