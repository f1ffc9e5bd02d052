import { create } from "@bufbuild/protobuf";
import { type Note, type NoteKind, NoteSchema } from "../common/api.js";

const MAX_OF_A_KIND = 100;

export function note(kind: NoteKind, text: string, messageId = "", callId = ""): Note {
  return create(NoteSchema, { kind, text, messageId, callId });
}

/** Keeps a response small when one cause repeats through a long history. */
export function capNotes(notes: readonly Note[]): Note[] {
  const counts = new Map<NoteKind, number>();
  const kept = notes.filter(({ kind }) => {
    const count = (counts.get(kind) ?? 0) + 1;
    counts.set(kind, count);
    return count <= MAX_OF_A_KIND;
  });
  for (const [kind, count] of counts) {
    if (count > MAX_OF_A_KIND) kept.push(note(kind, `And ${count - MAX_OF_A_KIND} more of this kind.`));
  }
  return kept;
}
