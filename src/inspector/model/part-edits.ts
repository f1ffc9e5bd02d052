import type { Part } from "../../client/index.js";

/** The new text of a part, or null to remove it, by the part's path. */
export type Edits = ReadonlyMap<string, string | null>;

/** One field of an editor. A part without `text` can only be removed. */
export interface EditablePart {
  /** Its position or, in a tool's result, both positions. */
  path: string;
  part: Part;
  text?: string;
}

function textOf({ kind }: Part): string | undefined {
  if (kind.case === "text" || kind.case === "json") return kind.value;
  if (kind.case === "reasoning" && !kind.value.redacted) return kind.value.text;
  return kind.case === "toolCall" || kind.case === "partialToolCall" ? kind.value.arguments : undefined;
}

function withText(part: Part, text: string): Part {
  const { kind } = part;
  switch (kind.case) {
    case "text":
    case "json":
      return { ...part, kind: { ...kind, value: text } };
    case "reasoning":
      return { ...part, kind: { ...kind, value: { ...kind.value, text } } };
    case "toolCall":
    case "partialToolCall":
      return { ...part, kind: { ...kind, value: { ...kind.value, arguments: text } } };
    default:
      return part;
  }
}

/** A message's parts, with each tool result replaced by the parts of its output. */
export function editableParts(parts: Part[], within = ""): EditablePart[] {
  return parts.flatMap((part, position) => {
    const path = `${within}${position}`;
    const { kind } = part;
    return kind.case === "toolResult"
      ? editableParts(kind.value.parts, `${path}.`)
      : { path, part, text: textOf(part) };
  });
}

export function applyEdits(parts: Part[], edits: Edits, within = ""): Part[] {
  return parts.flatMap((part, position): Part | Part[] => {
    const path = `${within}${position}`;
    const { kind } = part;
    if (kind.case === "toolResult") {
      const value = { ...kind.value, parts: applyEdits(kind.value.parts, edits, `${path}.`) };
      return { ...part, kind: { ...kind, value } };
    }
    const edit = edits.get(path);
    if (edit === undefined) return part;
    if (edit === null) return [];
    return withText(part, withBreaksOf(textOf(part) ?? "", edit));
  });
}

/** A text area turns every line break into a line feed. This gives each unchanged line its own break back. */
function withBreaksOf(original: string, edited: string): string {
  if (!original.includes("\r")) return edited;
  const lines = /([^\r\n]*)(\r\n?|\n)/gy;
  const byText = new Map<string, string[]>();
  for (const [line, text = ""] of [...original.matchAll(lines)].reverse()) {
    const same = byText.get(text) ?? [];
    same.push(line);
    byText.set(text, same);
  }
  const usual = original.includes("\r\n") ? "\r\n" : "\n";
  return edited.replace(lines, (_, text: string) => byText.get(text)?.pop() ?? text + usual);
}
