import { Code, ErrorReason, hasReason, TurnstoreError } from "../../client/index.js";

const firstPauseMs = 250;
const longestPauseMs = 2000;
const temporaryCodes = [Code.Unavailable, Code.Internal, Code.Unknown, Code.DeadlineExceeded];

export const isMissing = (error: unknown): boolean => hasReason(error, ErrorReason.CONVERSATION_NOT_FOUND);

/** Whether the same read may succeed later. */
export const isTemporary = (error: unknown): boolean =>
  hasReason(error, ErrorReason.OVERLOADED, ErrorReason.RATE_LIMITED) ||
  (error instanceof TurnstoreError && temporaryCodes.includes(error.code));

/** Runs a task until it succeeds, fails permanently or is aborted. Each failure goes to `onError`. */
export async function retrying(
  signal: AbortSignal,
  task: () => Promise<void>,
  onError: (error: unknown) => void,
): Promise<void> {
  for (let pauseMs = firstPauseMs; !signal.aborted; pauseMs = Math.min(pauseMs * 2, longestPauseMs)) {
    try {
      return await task();
    } catch (error) {
      if (signal.aborted) return;
      onError(error);
      if (!isTemporary(error)) return;
      await new Promise((resolve) => setTimeout(resolve, pauseMs));
    }
  }
}

const busy = "The server is busy. Try again in a moment.";

const explanations: Partial<Record<ErrorReason, string>> = {
  [ErrorReason.CONVERSATION_NOT_FOUND]: "This conversation no longer exists.",
  [ErrorReason.MESSAGE_NOT_FOUND]: "That message is no longer in this conversation.",
  [ErrorReason.ATTACHMENT_NOT_FOUND]: "This file is no longer stored.",
  [ErrorReason.UNSUPPORTED]: "This is switched off on the server, or its store cannot do it.",
  [ErrorReason.CONVERSATION_EXISTS]: "Another conversation already has this id.",
  [ErrorReason.CONFLICT]: "The conversation changed in the meantime. Check it, then try again.",
  [ErrorReason.CONVERSATION_CLOSED]: "This conversation is completed or archived, so it cannot be changed.",
  [ErrorReason.RUN_IN_PROGRESS]: "A run is in progress. Wait for it to end, or stop it.",
  [ErrorReason.MESSAGE_STREAMING]: "A reply is still being written. Wait for it to end, or stop the run.",
  [ErrorReason.ORPHAN_TOOL_RESULT]: "This would leave a tool's result without its call.",
  [ErrorReason.CONTEXT_DOES_NOT_FIT]: "Even the shortest valid context is over this limit. Raise the limit.",
  [ErrorReason.OPEN_TOOL_CALLS]: "The chain ends on tool calls that have no results yet.",
  [ErrorReason.LIMIT_EXCEEDED]: "This is larger than the server allows.",
  [ErrorReason.INVALID_ARGUMENT]: "The server does not accept this value.",
  [ErrorReason.OVERLOADED]: busy,
  [ErrorReason.RATE_LIMITED]: busy,
  [ErrorReason.STORAGE_FULL]: "The server's storage is full, so nothing can be saved.",
  [ErrorReason.DATA_LOSS]:
    "The stored data is damaged. Restore it from a backup, or delete the conversation.",
  [ErrorReason.STORAGE_UNAVAILABLE]: "The server cannot reach its storage.",
  [ErrorReason.SHUTTING_DOWN]: "The server is shutting down.",
  [ErrorReason.UNAUTHENTICATED]: "This token was not accepted. It may be mistyped, expired or revoked.",
  [ErrorReason.PERMISSION_DENIED]: "You are not allowed to do this.",
  [ErrorReason.INTERNAL]: "Something went wrong in the server. Its log has the cause.",
};

/** A sentence for the user and, if that replaces it, the API's own message. */
export function explain(error: unknown): { text: string; details?: string } {
  if (!(error instanceof TurnstoreError)) {
    return { text: error instanceof Error ? error.message : String(error) };
  }
  return { text: sentenceFor(error), details: error.message };
}

function sentenceFor(error: TurnstoreError): string {
  if (!error.reason && isTemporary(error)) return "The server cannot be reached.";
  if (error.reason === ErrorReason.MESSAGE_NOT_FOUND && error.detail.field.startsWith("pinned_message_ids")) {
    return "A pinned message is not on this chain. Unpin it under More options.";
  }
  return explanations[error.reason] ?? "The server refused the request.";
}
