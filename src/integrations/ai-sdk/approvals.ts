import type { UIMessage } from "ai";
import { Code, ErrorReason, hasReason, type Turnstore, TurnstoreError } from "../../client/index.js";
import type { Target } from "../history.js";
import { isObject, type JsonObject } from "../json.js";
import { readFrom } from "./messages.js";
import { isTool, stepsOf, type UiPart } from "./steps.js";

// The SDK runs a tool whenever the history ends with its approval, so the same approval posted by a second tab
// would run it again. This file lets only the first answer to each approval request through.

export const REQUESTED = "approval-requested";
export const RESPONDED = "approval-responded";

export const approvalOf = ({ approval }: UiPart): JsonObject => (isObject(approval) ? approval : {});

/** The error for a page that is behind the store. */
export function stale(problem: string): TurnstoreError {
  return new TurnstoreError(Code.Aborted, `${problem}. Load the chat again`, {
    reason: ErrorReason.CONFLICT,
  });
}

export const alreadyAnswered = (): TurnstoreError => stale("The tool call has been answered already");

const awaitsResult = (part: UiPart): boolean =>
  isTool(part) && (part.state === REQUESTED || part.state === RESPONDED);

/** The answers that the SDK will act on: those in the last step of the last message. */
export function answersIn(messages: readonly UIMessage[]): UiPart[] {
  const lastStep = stepsOf(messages.at(-1)).at(-1) ?? [];
  return lastStep.filter((part) => isTool(part) && part.state === RESPONDED);
}

/** Whether a page's copy of an approval leaves the stored answer, if there is one, as it is. */
export function keepsAnswer(stored: UiPart, posted: UiPart): boolean {
  if (stored.state === REQUESTED) return true;
  return stored.state === posted.state && approvalOf(stored).approved === approvalOf(posted).approved;
}

/** Refuses messages that would undo a stored answer, or that answer a request that is not on the chain. */
export async function checkApprovals(
  client: Turnstore,
  conversationId: string,
  messages: readonly UIMessage[],
): Promise<void> {
  const partsOf = ({ parts }: UIMessage) => parts as UiPart[];
  const open = messages.filter((message) => partsOf(message).some(awaitsResult));
  if (!open[0]) return;
  const { messages: chain } = await readFrom(client, conversationId, open[0].id, 100);
  const storedParts = new Map(chain.map((message) => [message.id, partsOf(message)]));
  const answers = answersIn(messages);
  for (const message of open) {
    for (const posted of partsOf(message).filter(awaitsResult)) {
      const stored = storedParts
        .get(message.id)
        ?.find((part) => approvalOf(part).id === approvalOf(posted).id);
      if (stored && !keepsAnswer(stored, posted)) throw alreadyAnswered();
      if (!stored && answers.includes(posted)) throw stale("The approval request is no longer in the chat");
    }
  }
}

/**
 * Gives this run the sole right to act on the answers in `messages`. The chain cannot record that, since a later
 * save may rewrite it. A request id can: it lasts as long as the conversation, and another run cannot reuse it.
 */
export async function claimApprovals(
  client: Turnstore,
  { conversationId, runId }: Target,
  messages: readonly UIMessage[],
): Promise<void> {
  for (const part of answersIn(messages)) {
    const requestId = `approval/${messages.at(-1)?.id}/${approvalOf(part).id}`;
    await client.renewRun({ conversationId, runId, requestId }).catch((error: unknown) => {
      throw hasReason(error, ErrorReason.REQUEST_ID_REUSED) ? alreadyAnswered() : error;
    });
  }
}

/** Gives a result to each earlier call that was stopped after its approval, as providers refuse one with none. */
export function withStoppedCallsClosed<Ui extends UIMessage>(history: readonly Ui[]): Ui[] {
  const close = (part: UiPart): UiPart => {
    if (!isTool(part) || part.state !== RESPONDED) return part;
    return approvalOf(part).approved
      ? { ...part, state: "output-error", errorText: "The tool was interrupted. It may or may not have run." }
      : { ...part, state: "output-denied" };
  };
  return history.map((message, index) =>
    index === history.length - 1 ? message : { ...message, parts: (message.parts as UiPart[]).map(close) },
  );
}
