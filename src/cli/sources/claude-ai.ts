import { Role } from "../../common/api.js";
import type { Input } from "../../formats/input.js";
import { chain } from "./assemble.js";
import { fileText, missingFile, readBlock, textParts } from "./content.js";
import type { Notes } from "./notes.js";
import type { Node, Source } from "./source.js";
import { firstOf, idOf, omit, oneOf, timeOf } from "./values.js";

// An item of conversations.json, from Claude.ai's data export.

const roles = { human: Role.USER, user: Role.USER, assistant: Role.ASSISTANT, system: Role.SYSTEM };
const noParent = "00000000-0000-4000-8000-000000000000";

export const document: Source["document"] = {
  matches: (value) => value.has("chat_messages"),
  read(source, notes) {
    const messages = source.get("chat_messages").list();
    // Older exports have no parents, and are read as one chain.
    const nodes = chain(messages.map((message) => readMessage(message, notes))).map((node, index) => {
      const parentId = messages[index]?.get("parent_message_uuid").text ?? node.parentId;
      return { ...node, parentId: parentId === noParent ? "" : parentId };
    });
    return {
      conversation: {
        id: idOf(source.get("uuid")),
        title: source.get("name").text,
        model: source.get("model").text,
        createTime: timeOf(source.get("created_at")),
        updateTime: timeOf(source.get("updated_at")),
      },
      metadata: omit(source, "uuid", "name", "model", "created_at", "updated_at", "chat_messages"),
      nodes,
      headId: source.get("current_leaf_message_uuid").text,
    };
  },
};

function readMessage(message: Input, notes: Notes): Node {
  const attachments = message.get("attachments").items;
  const attached = new Set(attachments.map((file) => file.get("file_name").text));
  const files = message.get("files").items.filter((file) => !attached.has(file.get("file_name").text));
  const content = message
    .get("content")
    .items.filter((block) => !block.hasType(/^token_budget$/))
    .flatMap((block) => readBlock(block, notes));
  const finishReason = message.get("stop_reason").text;
  return {
    id: idOf(message.get("uuid")),
    role: oneOf(firstOf(message, "sender", "role"), roles),
    parts: [
      ...[...attachments, ...files].map((file) => {
        const text = file.get("extracted_content").text;
        return text ? fileText(file.get("file_name").text, text) : missingFile(file, notes);
      }),
      // `text` is a flattened copy of `content`, and all that older exports have.
      ...(content.length > 0 ? content : textParts(message.get("text").text)),
    ],
    time: timeOf(message.get("created_at")),
    finishReason,
    interrupted: finishReason === "user_canceled",
  };
}
