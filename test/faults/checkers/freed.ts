import { markOf } from "../harness/content.js";
import type { Facts } from "../harness/facts.js";
import type { History } from "../harness/history.js";

/** An upload lasts a day unless a write has used it. One whose outcome is unknown may have landed after that write. */
export function mayBeUnused({ calls }: History, name: string): boolean {
  const uploads = calls.filter(
    ({ method, request }) => method === "UploadAttachment" && request.filename === name,
  );
  const used = calls.some(
    ({ method, request, replies }) =>
      method === "Append" && replies[0] && markOf(request.messages[0]) === name,
  );
  return uploads.length > 0 && (!used || uploads.some(({ failure }) => failure));
}

/** After a sweep, no record remains that nothing reaches: first with only branches left, then with nothing. */
export function* Freed({ history, incarnations }: Facts): Generator<string> {
  const reached = new Set(
    [...incarnations.values()]
      .flatMap(({ snapshots }) => snapshots.filter(({ call }) => call.phase === "teardown"))
      .flatMap(({ messages }) => messages.map(markOf)),
  );
  for (const mark of history.storedMarks)
    if (!reached.has(mark)) yield `${mark} is stored, and no branch has it`;
  for (const name of history.unreferredFiles)
    if (!mayBeUnused(history, name)) yield `the file "${name}" is stored, and no message has it`;
  for (const leftover of history.leftovers) yield `${leftover} is left`;
}
