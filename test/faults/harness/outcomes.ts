import { ErrorReason, EventKind, MessageStatus, RunState } from "../../../src/common/api.js";
import type { Call, History } from "./history.js";

/** The outcomes that a few histories of the usual workload have between them. */
export const MUST_HAPPEN = [
  ...["Append", "AppendDelta", "StartRun", "UpdateState", "ReplaceMessages", "Branch", "ImportConversation"],
  ...["DeleteConversation", "PutSession", "Sweep", "ERASED", "EXPIRED", "LAPSED", "deltas"],
  ...["UpdateMessage", "RedactMessage", "MESSAGE_UPDATED", "redacted elsewhere"],
  ...["WriteDocuments", "ListDocuments", "UploadAttachment", "DownloadAttachment"],
  ...["reply of provider events", "context with copies", "spend"],
  ...["CONFLICT", "RUN_IN_PROGRESS"],
];

/** What a success shows beyond its RPC's name, since an empty answer is a success too. */
function* findingsOf({ method, request, replies }: Call): Generator<string> {
  const response = replies[0]?.message;
  if (request.providerEvents && response?.status === MessageStatus.COMPLETE) yield "reply of provider events";
  if (response?.pieces?.some(({ copyCount }) => copyCount > 0)) yield "context with copies";
  if (response?.hits?.length > 0) yield "search hits";
  if (method === "GetUsage" && response?.rows.length > 0) yield "spend";
}

/** The RPCs that succeeded, and the errors, events and changes of runs that were seen: proof that a load bites. */
export function* outcomesOf({ calls, documentCalls }: History): Generator<string> {
  for (const call of [...calls, ...documentCalls]) {
    const { phase, method, failure, replies } = call;
    if (phase !== "load") continue;
    yield failure ? ErrorReason[failure.detail?.reason ?? 0] : method;
    yield* findingsOf(call);
    for (const { frame } of replies.map(({ message }) => message)) {
      if (frame?.case === "deltas") yield "deltas";
      if (frame?.case !== "event") continue;
      yield EventKind[frame.value.kind];
      if (frame.value.kind === EventKind.MESSAGE_REDACTED && !frame.value.requestId)
        yield "redacted elsewhere";
      for (const { state } of frame.value.runs) yield RunState[state];
    }
  }
}
