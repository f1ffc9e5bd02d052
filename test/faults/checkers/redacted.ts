import { toBinary } from "@bufbuild/protobuf";
import { markOf, secretsIn } from "../harness/content.js";
import { type Facts, mayHaveApplied, placeOf } from "../harness/facts.js";
import { mayBeUnused } from "./freed.js";

/** A write that was sent twice may have reached two incarnations of its id, and then a mark names two messages. */
function writtenOnce(facts: Facts, mark: string): boolean {
  const write = facts.writes.get(mark.slice(0, mark.lastIndexOf(".")));
  return write?.attempts.filter(mayHaveApplied).length === 1;
}

/**
 * Once a redaction has answered, no call that begins shows the old text or names its upload. After a sweep no record,
 * attachment or search index holds them.
 */
export function* Redacted(facts: Facts): Generator<string> {
  const answeredAt = new Map<string, number>();
  for (const { replies, end } of facts.calls("RedactMessage")) {
    const message = replies[0]?.message.message;
    if (message) answeredAt.set(markOf(message), Math.min(end, answeredAt.get(markOf(message)) ?? end));
  }
  // An upload is named by the mark of the message that uses it.
  const uploads = new Map<string, string>();
  for (const { request, replies } of facts.calls("UploadAttachment"))
    if (replies[0]) uploads.set(replies[0].message.attachmentId, request.filename);

  for (const call of facts.history.calls) {
    const told = call.replies
      .map(({ message }) => Buffer.from(toBinary(call.output, message)).toString())
      .join();
    // Whoever knows an attachment's id can fetch it until the sweep.
    const ids = call.method.endsWith("Attachment") ? [] : (told.match(/att_[0-9a-f]{32}/g) ?? []);
    const marks = [...secretsIn(told + call.failure?.message), ...ids.flatMap((id) => uploads.get(id) ?? [])];
    for (const mark of new Set(marks)) {
      if (call.start > (answeredAt.get(mark) ?? Infinity) && writtenOnce(facts, mark))
        yield `${call.method} of ${placeOf(call)} at tick ${call.start} shows the redacted ${mark}`;
    }
  }

  // A hit gives the old words away even if it does not quote them.
  for (const { request, replies, start } of facts.calls("SearchMessages")) {
    for (const { messageId, snippet } of replies[0]?.message.hits ?? [])
      if (!snippet.includes(request.query))
        yield `a search at tick ${start} finds ${messageId} by its old text`;
  }

  // The sweeper finishes a redaction that began and never answered.
  const shown = [...facts.incarnations.values()].flatMap(({ reads }) =>
    reads.flatMap(({ messages }) => messages),
  );
  const begun = new Set([...answeredAt.keys(), ...shown.filter(({ redacted }) => redacted).map(markOf)]);
  const { storedSecrets, storedFiles, indexedSecrets } = facts.history;
  const holders = {
    "a record": storedSecrets,
    "an attachment": [...new Set(storedFiles)].filter((name) => !mayBeUnused(facts.history, name)),
    "a search index": indexedSecrets,
  };
  for (const [holder, marks] of Object.entries(holders))
    for (const mark of new Set(marks))
      if (begun.has(mark) && writtenOnce(facts, mark)) yield `${holder} still holds the redacted ${mark}`;
}
