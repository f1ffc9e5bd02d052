import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { type Note, NoteKind } from "../../client/index.js";
import { count, enumLabel } from "../model/display.js";
import { conversationLink } from "../route.js";
import { Badge } from "../ui/notice.js";

const notesPage = 20;

/** What a format or a budget left out or changed. */
export function Notes({ id, notes }: { id: string; notes: Note[] }): VNode | null {
  const [shown, setShown] = useState(notesPage);
  if (notes.length === 0) return null;
  return (
    <ul class="notes plain-list" aria-label="Notes">
      {notes.slice(0, shown).map(({ kind, text, messageId }) => (
        <li>
          <Badge tone="warning">{enumLabel(NoteKind, kind)}</Badge> {text}{" "}
          {messageId && <a href={conversationLink({ id, message: messageId })}>See the message</a>}
        </li>
      ))}
      {notes.length > shown && (
        <li>
          <button type="button" class="more" onClick={() => setShown(shown * 4)}>
            Show more ({count(notes.length - shown)} left)
          </button>
        </li>
      )}
    </ul>
  );
}
