import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Part } from "../../client/index.js";
import { isResult } from "../../common/tool-pairs.js";
import { sameParts } from "../../common/turns.js";
import { connection } from "../model/connection.js";
import { plural, preview, previewPart } from "../model/display.js";
import { indentJson } from "../model/json-text.js";
import { applyEdits, type EditablePart, type Edits, editableParts } from "../model/part-edits.js";
import { saveParts } from "../model/revisions.js";
import { Dialog } from "../ui/dialog.js";
import type { MessageDialogProps } from "./view-props.js";

/** The fields that edit a message's parts, and a function that gives the result or says what is wrong. */
function usePartsEditor(parts: Part[]): [VNode, () => Part[]] {
  const [edits, setEdits] = useState<Edits>(new Map());
  const editable = editableParts(parts);
  const edit = (path: string, value: string | null | undefined) => {
    const next = new Map(edits);
    if (value === undefined) next.delete(path);
    else next.set(path, value);
    setEdits(next);
  };
  const fields = (
    <>
      {editable.map((field) => (
        <PartField
          key={field.path}
          field={field}
          value={edits.get(field.path)}
          // Later results rely on a call, so it stays.
          removable={field.part.kind.case !== "toolCall" && (editable.length > 1 || field.text === undefined)}
          onEdit={(value) => edit(field.path, value)}
        />
      ))}
      {editable.length === 0 && <p class="muted">This message has no content.</p>}
    </>
  );
  const result = () => {
    const edited = applyEdits(parts, edits);
    if (sameParts(edited, parts)) throw new Error("Nothing has been changed yet.");
    const isBroken = ({ part: { kind } }: EditablePart) => kind.case === "json" && !indentJson(kind.value);
    if (editableParts(edited).some(isBroken)) throw new Error("A JSON part must stay valid JSON.");
    return edited;
  };
  return [fields, result];
}

function nameOf({ part: { kind }, path }: EditablePart): string {
  if (kind.case === "toolCall" || kind.case === "partialToolCall") return `Arguments of ${kind.value.name}`;
  if (kind.case === "reasoning") return "Reasoning";
  if (path.includes(".")) return "Result";
  return kind.case === "json" ? "JSON" : "Text";
}

interface PartFieldProps {
  field: EditablePart;
  /** Undefined while it is unchanged, and null once it is removed. */
  value: string | null | undefined;
  removable: boolean;
  onEdit: (value: string | null | undefined) => void;
}

function PartField({ field, value, removable, onEdit }: PartFieldProps): VNode {
  const { part, text } = field;
  const removed = value === null;
  const name = text === undefined ? previewPart(part) : nameOf(field);
  return (
    <div class="part-field row">
      <span class={removed ? "hint removed" : "hint"}>{name}</span>
      {removable && (
        <label class="choice">
          <input
            type="checkbox"
            aria-label={`Remove ${name}`}
            checked={removed}
            onInput={() => onEdit(removed ? undefined : null)}
          />
          Remove
        </label>
      )}
      {text !== undefined && !removed && (
        <textarea
          aria-label={name}
          class={/^(Text|Reasoning)$/.test(name) ? "" : "data"}
          dir="auto"
          rows={4}
          spellcheck={false}
          value={value ?? text}
          onInput={(event) => onEdit(event.currentTarget.value)}
        />
      )}
    </div>
  );
}

export function EditDialog({ conversation, message, onClose }: MessageDialogProps): VNode {
  const [fields, edited] = usePartsEditor(message.parts);
  const run = async () => saveParts(conversation, message, edited(), "update");
  return (
    <Dialog title="Edit this message" wide action={{ label: "Save changes", run }} onClose={onClose}>
      {fields}
      <p class="muted">
        It changes in place, and the model sees the new content from now on. Existing branches keep the old.
        To remove a secret everywhere, redact the message instead.
      </p>
    </Dialog>
  );
}

export function RedactDialog({ conversation, message, onClose }: MessageDialogProps): VNode {
  const [fields, edited] = usePartsEditor(message.parts);
  // Each result has its own button, so the user may mean only one of them.
  const results = message.parts.filter(isResult).length;
  const [whole, setWhole] = useState(results < 2);
  const run = async () => {
    if (!whole) return saveParts(conversation, message, edited(), "redact");
    await connection.client.redactMessage({
      conversationId: conversation.id,
      expectedUid: conversation.uid,
      messageId: message.id,
    });
  };
  const choice = (label: string, value: boolean) => (
    <label class="choice">
      <input type="radio" name="extent" checked={whole === value} onInput={() => setWhole(value)} /> {label}
    </label>
  );
  return (
    <Dialog
      title="Redact this message?"
      wide
      action={{ label: "Redact for good", danger: true, run }}
      onClose={onClose}
    >
      {results > 1 && <p>This message holds {plural(results, "tool result")}.</p>}
      <div class="fields">
        {choice("Remove all its content", true)}
        {choice("Remove only a part", false)}
      </div>
      {whole ? <blockquote class="quoted">{preview(message)}</blockquote> : fields}
      <p>
        <b>This cannot be undone.</b> The old content and its metadata leave the store, in every branch that
        shares this message, and so does a summary that covers it.
      </p>
      <p class="muted">
        Other messages that quote it, the title, the state and documents keep their own copies.
      </p>
    </Dialog>
  );
}
