import { ConversationStatus, type Part, Role } from "../../common/api.js";
import { limits } from "../../common/limits.js";
import type { Input } from "../../formats/input.js";
import { isObject, type JsonObject, object, parseJson, stringifyJson } from "../../formats/json.js";
import { mediaPart, typeOfBytes } from "../../formats/media.js";
import { callPart, isCall, readableText, reasoningPart, resultPart, textPart } from "../../formats/parts.js";
import { quotation, textParts } from "./content.js";
import type { Notes } from "./notes.js";
import type { Files, Node, Source } from "./source.js";
import { oneOf, timeOf } from "./values.js";

// An item of conversations.json, from ChatGPT's data export. OpenAI publishes no schema for it.

const roles = {
  system: Role.SYSTEM,
  developer: Role.SYSTEM,
  user: Role.USER,
  assistant: Role.ASSISTANT,
  tool: Role.TOOL,
};
/** The content types that hold custom instructions and memories, under a user's or assistant's role. */
const instructionTypes = /^(user|model)_editable_context$/;
const imageLimits = { perMessage: limits.messageBytes * 0.75, perConversation: 512 * 1024 * 1024 };

export const document: Source["document"] = {
  matches: (value) => value.has("mapping") && !value.has("messages"),
  async read(source, notes, files) {
    const mapping = source.get("mapping");
    if (!isObject(mapping.value)) mapping.expected("an object of nodes, as in ChatGPT's conversations.json");
    const content = new ContentReader(notes, files);
    const nodes = new Map<string, Node>();
    for (const id of inSiblingOrder(mapping)) nodes.set(id, await readNode(id, mapping.get(id), content));
    pairToolMessages(nodes, mapping);
    return {
      conversation: {
        id: source.get("conversation_id").text || source.get("id").text,
        title: source.get("title").text,
        model: source.get("default_model_slug").text,
        status:
          source.get("is_archived").value === true ? ConversationStatus.ARCHIVED : ConversationStatus.ACTIVE,
        createTime: timeOf(source.get("create_time")),
        updateTime: timeOf(source.get("update_time")),
      },
      nodes: [...nodes.values()],
      headId: source.get("current_node").text,
    };
  },
};

function inSiblingOrder(mapping: Input): string[] {
  const ids = [...mapping.object().keys()];
  const ranks = new Map(
    ids.flatMap((id) => mapping.at(id, "children").items.map((child, rank) => [child.text, rank] as const)),
  );
  return ids.sort((a, b) => (ranks.get(a) ?? -1) - (ranks.get(b) ?? -1));
}

async function readNode(id: string, node: Input, reader: ContentReader): Promise<Node> {
  const parentId = node.get("parent").text;
  const message = node.get("message");
  if (!message.present) return { id, parentId, parts: [] };
  const content = message.get("content");
  const metadata = message.get("metadata");
  let role = oneOf(message.get("author").get("role"), roles);
  let parts = await reader.readMessage(content);

  const recipient = message.get("recipient").text || "all";
  // Older exports have custom instructions in the metadata of an empty system message.
  const instructions = metadata.get("user_context_message_data");
  if (instructionTypes.test(content.get("content_type").text ?? "")) {
    role = Role.SYSTEM;
  } else if (role === Role.SYSTEM && instructions.present && readableText(parts) === "") {
    parts = textsAt(instructions, "about_user_message", "about_model_message");
  } else if (
    role === Role.ASSISTANT &&
    recipient !== "all" &&
    parts.every(({ kind }) => kind.case === "text")
  ) {
    parts = [callPart({ id, name: recipient, arguments: parts.map(({ kind }) => kind.value).join("") })];
  }
  const finishReason = metadata.get("finish_details").get("type").text;
  return {
    id,
    parentId,
    role,
    parts,
    time: timeOf(message.get("create_time")),
    model: metadata.get("model_slug").text,
    finishReason,
    interrupted: message.get("status").text === "in_progress" || finishReason === "interrupted",
    metadata: isObject(metadata.value) ? respelt(metadata.value) : undefined,
  };
}

/**
 * With numbers as JavaScript writes them (`1` for `1.0`). A repeated import is recognized by a hash of what
 * is stored, so this must stay as the first release had it.
 */
function respelt(metadata: JsonObject): JsonObject {
  return parseJson(JSON.stringify(JSON.parse(stringifyJson(metadata))), "metadata") as JsonObject;
}

/**
 * Makes every tool message a result. ChatGPT's tools often answer one call with several messages, which are
 * joined, and sometimes speak with no call, which then gets an empty one.
 */
function pairToolMessages(nodes: Map<string, Node>, mapping: Input): void {
  const toolName = ({ id }: Node) => mapping.at(id, "message", "author", "name").text || "tool";
  const children = new Map<string | undefined, Node[]>();
  for (const node of nodes.values()) {
    if (!children.get(node.parentId)?.push(node)) children.set(node.parentId, [node]);
  }
  const onlyChild = ({ id }: Node) => (children.get(id)?.length === 1 ? children.get(id)?.[0] : undefined);
  const tools = new Set([...nodes.values()].filter(({ role }) => role === Role.TOOL));
  const next = new Map<Node, Node>();
  for (const node of tools) {
    const child = onlyChild(node);
    if (child && tools.has(child) && toolName(child) === toolName(node)) next.set(node, child);
  }
  for (const later of next.values()) tools.delete(later);

  for (const node of tools) {
    const { id, parts } = node;
    const joined = [];
    for (let later = next.get(node); later; later = next.get(later)) {
      parts.push(...later.parts);
      joined.push(object({ id: later.id, metadata: later.metadata }));
      later.role = undefined;
    }
    if (joined.length > 0) node.metadata = new Map(node.metadata).set("joined_messages", joined);
    const output = parts.filter((part) => part.kind.case !== "reasoning");
    const parent = nodes.get(node.parentId ?? "");
    // The call that was added for another tool's message has its answer.
    const call = parent && !tools.has(parent) && parent.parts.find(isCall);
    if (call) {
      node.parts = [resultPart({ callId: call.kind.value.id, parts: output })];
    } else if (output.some(({ kind }) => kind.value)) {
      node.role = Role.ASSISTANT;
      node.parts = [
        callPart({ id, name: toolName(node), arguments: "{}" }),
        resultPart({ callId: id, parts: output }),
      ];
    } else {
      node.role = undefined;
    }
  }
}

function textsAt(input: Input, ...keys: string[]): Part[] {
  return keys.flatMap((key) => textParts(input.get(key).text));
}

/** Reads the content of one conversation's messages, with their images if the archive has them. */
class ContentReader {
  #messageBytes = 0;
  #conversationBytes = 0;

  constructor(
    private readonly notes: Notes,
    private readonly files: Files | undefined,
  ) {}

  async readMessage(content: Input): Promise<Part[]> {
    this.#messageBytes = 0;
    const parts: Part[] = [];
    for (const piece of content.get("parts").isList ? content.get("parts").items : [content]) {
      const isFile = piece.has("asset_pointer") && piece.get("content_type").text !== "audio_asset_pointer";
      parts.push(...(isFile ? [await this.#readImage(piece)] : this.#readPiece(piece)));
    }
    return parts;
  }

  #readPiece(piece: Input): Part[] {
    if (!piece.present) return [];
    const type = piece.get("content_type").text ?? "unknown";
    if (instructionTypes.test(type))
      return textsAt(piece, "user_profile", "user_instructions", "model_set_context");
    if (type === "tether_quote" || type === "sonic_webpage") return quotation(piece);
    if (type === "reasoning_recap") return [reasoningPart(piece.get("content").text ?? "")];
    if (piece.get("thoughts").isList) {
      const textOf = (thought: Input) =>
        ["summary", "content"].flatMap((key) => thought.get(key).text || []).join("\n\n");
      return piece.get("thoughts").items.map((thought) => reasoningPart(textOf(thought)));
    }
    const text = piece.text ?? piece.get("text").text ?? piece.get("result").text;
    return [text === undefined ? this.notes.unknown(piece, type) : textPart(text)];
  }

  async #readImage(pointer: Input): Promise<Part> {
    const file = this.files?.get(pointer.get("asset_pointer").text?.split("://").at(-1) ?? "");
    if (!file) {
      const advice = this.files
        ? "is not in the archive"
        : "is not in this file; import the export's .zip to have it";
      return this.notes.leaveOut(pointer, `image that ${advice}`);
    }
    if (
      this.#messageBytes + file.size > imageLimits.perMessage ||
      this.#conversationBytes + file.size > imageLimits.perConversation
    ) {
      return this.notes.leaveOut(
        pointer,
        "image over the limit of 24 MiB a message or 512 MiB a conversation",
      );
    }
    this.#messageBytes += file.size;
    this.#conversationBytes += file.size;
    const source = { case: "data", value: await file.read() } as const;
    return mediaPart(source, typeOfBytes(source));
  }
}
