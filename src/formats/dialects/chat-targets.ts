import { Format, type Message, NoteKind, type Part, Role, Target } from "../../common/api.js";
import { type BlockWriter, jsonOf } from "../block-writer.js";
import { asBlocks, writeCacheControl } from "../cache-marks.js";
import type { Dialect, Rules } from "../dialect.js";
import { Input } from "../input.js";
import { isObject, type JsonObject, object, objectsIn, stringifyJson } from "../json.js";
import { isPortable, typeOf } from "../media.js";
import { GEMINI_MEDIA, GROQ_MEDIA, MISTRAL_MEDIA, MOONSHOT_MEDIA } from "../media-rules.js";
import { isCall } from "../parts.js";
import { isSignedByOneOf, type Signer, UNSIGNED_CALL } from "../signatures.js";
import { CLAUDE_DETAIL, DETAILS, GEMINI_DETAIL, withGeminiSignatures } from "./chat-signatures.js";
import { openAiChat } from "./openai-chat.js";

/** How a provider that imitates OpenAI's chat API differs from it. */
interface TargetRules {
  /** It passes over what it does not know. Any other target gets only the standard keys and blocks. */
  lenient?: boolean;
  /** The types of media that it takes. Default: OpenAI's. */
  mediaTypes?: RegExp;
  /** The addresses from which it fetches media. Default: the web's. */
  addresses?: RegExp;
  /** The content blocks of its own that go back to it. */
  blockTypes?: RegExp;
  /** The field of a reply that holds its unsigned reasoning. Default: that is left out. */
  reasoningKey?: "reasoning_content" | "reasoning";
  /** If every reply must have that field: what it holds when there was no reasoning. */
  noReasoning?: string;
  signers?: readonly Signer[];
  writeSignatures?(entry: JsonObject, message: Message, out: BlockWriter): void;
  /** It takes `cache_control` marks. */
  cacheControl?: boolean;
  /** Default: OpenAI's. */
  joins?: Dialect["joins"];
  rules?: Partial<Rules>;
}

const IMAGES = /^image\//;
const NO_MEDIA = /(?!)/;

const TARGETS: Record<Exclude<Target, Target.UNSPECIFIED>, TargetRules> = {
  [Target.DEEPSEEK]: { mediaTypes: NO_MEDIA, reasoningKey: "reasoning_content", noReasoning: "" },
  [Target.MOONSHOT]: {
    mediaTypes: IMAGES,
    addresses: /^ms:\/\//,
    blockTypes: /^video_url$/,
    reasoningKey: "reasoning_content",
    // It takes an empty string for a missing field.
    noReasoning: " ",
    rules: { media: MOONSHOT_MEDIA },
  },
  [Target.GROQ]: { mediaTypes: IMAGES, rules: { media: GROQ_MEDIA } },
  [Target.MISTRAL]: {
    mediaTypes: IMAGES,
    blockTypes: /^(thinking|reference|document_url)$/,
    rules: {
      callId: /^[a-zA-Z\d]{9}$/,
      idsMayRepeat: false,
      userFirstAndLast: true,
      replyAfterResults: true,
      joinsSystemPrompt: () => true,
      media: MISTRAL_MEDIA,
    },
  },
  [Target.OPENROUTER]: {
    lenient: true,
    reasoningKey: "reasoning",
    signers: [Format.ANTHROPIC, Format.GEMINI],
    writeSignatures: writeReasoningDetails,
    cacheControl: true,
    // Any provider may be behind it, so ids must suit the strictest.
    rules: { callId: /^[\w-]{1,40}$/, idsMayRepeat: false, thinkingIsRare: false },
  },
  [Target.GEMINI_OPENAI]: {
    mediaTypes: /^(audio\/|image\/(?!gif))/,
    signers: [Format.GEMINI],
    writeSignatures: writeThoughtSignatures,
    // Gemini takes calls only right after a user's or a tool's turn.
    joins: [...openAiChat.joins, "replies"],
    rules: { userFirstAndLast: true, media: GEMINI_MEDIA },
  },
};

const STANDARD_KEYS = ["role", "content", "tool_calls", "tool_call_id"];
const REASONING_KEYS = ["reasoning_content", "reasoning"];

/** OpenAI's chat format, as a context for this target needs it. */
export function chatDialectFor(name: Exclude<Target, Target.UNSPECIFIED>): Dialect {
  const target = TARGETS[name];
  const { signers = [], joins = openAiChat.joins } = target;
  const rules = { ...openAiChat.rules, ...target.rules };
  return {
    ...openAiChat,
    signers,
    joins,
    rules,
    prepare(message, notes) {
      const prepared = openAiChat.prepare?.(message, notes) ?? message;
      return signers.includes(Format.GEMINI) ? withGeminiSignatures(prepared) : prepared;
    },
    accepts: (part, place, strict) =>
      part.kind.case === "reasoning"
        ? acceptsReasoning(target, part)
        : acceptsContent(target, part) && openAiChat.accepts(part, place, strict),
    *write(messages, out) {
      const body = yield* openAiChat.write(messages, out);
      let entries = objectsIn(body.get("messages"));
      const replies = messages.filter(({ role }) => role === Role.ASSISTANT).values();
      for (const entry of entries) {
        yield;
        if (!target.lenient) standardize(entry, out);
        const reply = entry.get("role") === "assistant" && replies.next().value;
        if (!reply) continue;
        writeReasoning(target, entry, reply);
        target.writeSignatures?.(entry, reply, out);
      }
      if (rules.joinsSystemPrompt) entries = systemFirst(entries, out);
      if (rules.replyAfterResults) entries = withReplyAfterResults(entries, out);
      if (target.cacheControl) markCache(entries, out);
      return body.set("messages", entries);
    },
  };
}

function acceptsReasoning({ reasoningKey, signers = [] }: TargetRules, part: Part): boolean {
  if (!part.signature) return reasoningKey !== undefined;
  return part.signatureFormat === Format.ANTHROPIC && isSignedByOneOf(signers, part);
}

function acceptsContent({ lenient, mediaTypes, addresses, blockTypes }: TargetRules, part: Part): boolean {
  const { kind } = part;
  if (kind.case === "media") {
    const { source } = kind.value;
    const reachable =
      addresses && source.case === "url" ? addresses.test(source.value) : isPortable(kind.value);
    return !mediaTypes || (mediaTypes.test(typeOf(kind.value)) && reachable);
  }
  if (kind.case !== "opaque" || lenient) return true;
  return blockTypes !== undefined && new Input(jsonOf(part), "").hasType(blockTypes);
}

/** Reduces a message to what every imitation of the API takes. */
function standardize(entry: JsonObject, out: BlockWriter): void {
  if (entry.get("role") === "developer") entry.set("role", "system");
  const blocks = objectsIn(entry.get("content"));
  for (const block of blocks) block.delete("cache_control");
  const texts = blocks.map((block) => block.get("text") ?? block.get("refusal"));
  if (blocks.length > 0 && texts.every((text) => typeof text === "string"))
    entry.set("content", texts.join("\n"));
  const refusal = entry.get("refusal");
  if (refusal && !entry.get("content")) entry.set("content", refusal).delete("refusal");
  for (const [key, value] of entry) {
    if (STANDARD_KEYS.includes(key)) continue;
    entry.delete(key);
    if (value && !REASONING_KEYS.includes(key))
      out.note(NoteKind.FIELD_LEFT_OUT, `The target does not take the field ${key}.`);
  }
  if (entry.has("tool_calls")) entry.set("tool_calls", objectsIn(entry.get("tool_calls")).map(standardCall));
}

function standardCall(call: JsonObject): JsonObject {
  const custom = new Input(call.get("custom"), "");
  const tool = custom.present ? custom : new Input(call.get("function"), "");
  const text = custom.present
    ? stringifyJson(object({ input: tool.get("input").value }))
    : tool.get("arguments").text;
  return object({
    id: call.get("id"),
    type: "function",
    function: object({ name: tool.get("name").text, arguments: text }),
  });
}

function writeReasoning({ reasoningKey, noReasoning }: TargetRules, entry: JsonObject, reply: Message): void {
  for (const key of REASONING_KEYS) entry.delete(key);
  // Some providers give the same text under both keys.
  const texts = new Set(
    reply.parts.flatMap(({ kind }) => (kind.case === "reasoning" && kind.value.text) || []),
  );
  const text = [...texts].join("\n") || noReasoning;
  if (reasoningKey && text !== undefined) entry.set(reasoningKey, text);
}

function writeReasoningDetails(entry: JsonObject, reply: Message): void {
  // What OpenRouter gave goes back as it came.
  if (objectsIn(entry.get(DETAILS)).length > 0) return;
  const details = reply.parts.flatMap((part) => {
    const { kind, signature } = part;
    if (!signature) return [];
    if (kind.case === "toolCall") {
      return object({
        type: "reasoning.encrypted",
        id: kind.value.id,
        data: signature,
        format: GEMINI_DETAIL,
      });
    }
    if (kind.case !== "reasoning" || openAiChat.own.owns(part)) return [];
    return kind.value.redacted
      ? object({ type: "reasoning.encrypted", data: signature, format: CLAUDE_DETAIL })
      : object({ type: "reasoning.text", text: kind.value.text, signature, format: CLAUDE_DETAIL });
  });
  if (details.length > 0) entry.set(DETAILS, details);
}

function writeThoughtSignatures(entry: JsonObject, reply: Message, out: BlockWriter): void {
  const written = objectsIn(entry.get("tool_calls"));
  for (const [index, { signature, kind }] of reply.parts.filter(isCall).entries()) {
    if (!signature && index > 0) continue;
    if (!signature)
      out.note(
        NoteKind.SIGNATURE_ADDED,
        "A call that Gemini did not sign is marked as such.",
        kind.value.id,
        reply.id,
      );
    written[index]?.set(
      "extra_content",
      object({ google: object({ thought_signature: signature || UNSIGNED_CALL }) }),
    );
  }
}

const isSystem = (entry: JsonObject): boolean => /^(system|developer)$/.test(String(entry.get("role")));

function systemFirst(entries: JsonObject[], out: BlockWriter): JsonObject[] {
  const system = entries.filter(isSystem);
  if (entries.slice(system.length).some(isSystem))
    out.note(NoteKind.CONTENT_MOVED, "A later system message was moved to the start.");
  return [...system, ...entries.filter((entry) => !isSystem(entry))];
}

function withReplyAfterResults(entries: JsonObject[], out: BlockWriter): JsonObject[] {
  return entries.flatMap((entry, index) => {
    if (entry.get("role") !== "user" || entries[index - 1]?.get("role") !== "tool") return entry;
    out.note(
      NoteKind.PLACEHOLDER_ADDED,
      "A placeholder reply stands between a tool's result and a user message.",
    );
    return [object({ role: "assistant", content: "(no content)" }), entry];
  });
}

function markCache(entries: JsonObject[], out: BlockWriter): void {
  const found = entries.findIndex((entry) => !isSystem(entry));
  const prompt = entries.slice(0, found < 0 ? undefined : found);
  if (out.options.cacheBreakpoints)
    for (const entry of prompt) entry.set("content", asBlocks(entry.get("content")));
  const system = prompt.flatMap((entry) => entry.get("content")).filter(isObject);
  writeCacheControl(system, entries.slice(prompt.length), out);
}
