import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Message } from "../../client/index.js";
import { labelText } from "../../common/labels.js";
import { limits } from "../../common/limits.js";
import { preview } from "../model/display.js";
import { saveLabels } from "../model/revisions.js";
import { searchLink } from "../route.js";
import { Dialog } from "../ui/dialog.js";
import { IconButton } from "../ui/icon.js";
import type { MessageDialogProps } from "./view-props.js";

const sorted = ({ labels }: Message) => Object.entries(labels).sort(([a], [b]) => a.localeCompare(b));

/** Each label leads to the messages that have it. */
export function Labels({ message }: { message: Message }): VNode | null {
  const labels = sorted(message);
  if (labels.length === 0) return null;
  return (
    <ul class="labels plain-list" aria-label="Labels">
      {labels.map(([key, value]) => (
        <li class="badge info" title={value}>
          <a href={searchLink({ label: labelText(key, value) })}>
            <bdi>{key}</bdi>
            {value && ": "}
            <bdi>{value}</bdi>
          </a>
        </li>
      ))}
    </ul>
  );
}

export function LabelsDialog({ conversation, message, onClose }: MessageDialogProps): VNode {
  const [rows, setRows] = useState(() => sorted(message));
  // There is always an empty row to type the next label in.
  const isFull = rows.length >= limits.labels || rows.at(-1)?.join("") === "";
  const shown = isFull ? rows : [...rows, ["", ""] as [string, string]];
  // An input would drop a value's line breaks.
  const Value = Object.values(message.labels).some((value) => /[\r\n]/.test(value)) ? "textarea" : "input";
  const run = async () => {
    const labels = rows
      .map(([key, value]) => [Object.hasOwn(message.labels, key) ? key : key.trim(), value] as const)
      .filter(([key, value]) => key || value);
    const keys = labels.map(([key]) => key);
    if (keys.includes("")) throw new Error("Each label needs a key.");
    const repeated = keys.find((key, index) => keys.indexOf(key) < index);
    if (repeated) throw new Error(`Two labels have the key “${repeated}”.`);
    await saveLabels(conversation, message, Object.fromEntries(labels));
  };
  return (
    <Dialog title="Labels" action={{ label: "Save labels", run }} onClose={onClose}>
      <blockquote class="quoted">{preview(message)}</blockquote>
      <div class="label-rows">
        {shown.map(([key, value], index) => (
          <div>
            <input
              aria-label="Key"
              placeholder="Key"
              autocomplete="off"
              autofocus={index === rows.length}
              value={key}
              onInput={(event) => setRows(shown.with(index, [event.currentTarget.value, value]))}
            />
            <Value
              aria-label="Value"
              placeholder="Value"
              autocomplete="off"
              value={value}
              onInput={(event: { currentTarget: { value: string } }) =>
                setRows(shown.with(index, [key, event.currentTarget.value]))
              }
            />
            <IconButton
              icon="close"
              label={`Remove ${key || "this label"}`}
              inactive={index === rows.length}
              onClick={() => setRows(rows.toSpliced(index, 1))}
            />
          </div>
        ))}
      </div>
    </Dialog>
  );
}
