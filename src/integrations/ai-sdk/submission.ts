import type { UIMessage } from "ai";
import { invalid } from "../../client/errors.js";
import type { Turnstore } from "../../client/index.js";
import { pages } from "../../common/pages.js";
import { isObject, sameJson } from "../json.js";
import { alreadyAnswered, approvalOf, keepsAnswer, REQUESTED, RESPONDED, stale } from "./approvals.js";
import { likeStored } from "./files.js";
import { hasOutput, hasResult, isTool, stepsOf, type UiPart } from "./steps.js";

/** What a page asks for. Nothing else of its history is trusted or needed. */
export interface Submission<Ui extends UIMessage = UIMessage> {
  /** The page's last message: a new or edited one of the user's, or an answer with approvals or tool outputs. */
  message: Ui;
  /** The message before it; none for a chat's first. Only its id and the outputs of its open calls are taken. */
  parent?: Ui;
  /** In place of `parent`, for a page that posts only its last message. */
  parentId?: string;
  /** As `useChat` posts it. Default: "submit-message". */
  trigger?: "submit-message" | "regenerate-message";
  /**
   * For an edit or a regeneration: the id of the page's last message before it. Without this, only the latest
   * turn can be replaced.
   */
  lastId?: string;
}

const hasParts = ({ parts }: UIMessage): boolean =>
  Array.isArray(parts) && parts.every((part) => isObject(part) && typeof part.type === "string");

export function checkSubmission({ message, parent }: Submission): void {
  const fromPage = message?.role === "user" || message?.role === "assistant";
  if (!fromPage || typeof message.id !== "string" || message.id === "" || !hasParts(message))
    throw invalid(
      "message",
      "expected a UI message of the user or the assistant, with an id and typed parts",
    );
  if (parent && !hasParts(parent)) throw invalid("parent", "expected a UI message with typed parts");
}

/** A stored call with the approval or the output that the page gave it. Its tool and input stay as stored. */
function answerCall(stored: UiPart, posted: UiPart): UiPart {
  if (hasOutput(stored)) {
    const agrees = hasOutput(posted) && sameJson(stored.output, posted.output);
    if (!agrees) throw alreadyAnswered();
    return stored;
  }
  if (!hasOutput(posted) && !keepsAnswer(stored, posted)) throw alreadyAnswered();
  let call = stored;
  const { id, approved, reason } = approvalOf(posted);
  if (call.state === REQUESTED && id === approvalOf(call).id && typeof approved === "boolean")
    call = { ...call, state: RESPONDED, approval: { ...approvalOf(call), approved, reason } };
  const { state, output, errorText } = posted;
  const mayRun = call.state === "input-available" || approvalOf(call).approved === true;
  const ran = state === "output-available" || state === "output-error";
  return mayRun && ran ? { ...call, state, output, errorText } : call;
}

function answerCalls(stored: UIMessage, posted: UIMessage): UIMessage {
  const postedSteps = stepsOf(posted);
  const parts = stepsOf(stored).flatMap((step, index) => {
    const postedStep = postedSteps[index];
    if (!postedStep) throw stale("The answer has gone on since this page saw it");
    return step.map((part) => {
      const copy = isTool(part) && postedStep.find(({ toolCallId }) => toolCallId === part.toolCallId);
      return copy ? answerCall(part, copy) : part;
    });
  });
  return { ...stored, parts: parts as UIMessage["parts"] };
}

/** A page may give a call its output, and post nothing until the user's next message. */
function withOutputs(stored: UIMessage, posted: UIMessage): UIMessage {
  const steps = stepsOf(stored);
  const outputs = stepsOf(posted)[steps.length - 1]?.filter(hasResult) ?? [];
  const lastStep = (steps.pop() ?? []).map((part) => {
    const copy =
      part.state === "input-available" && outputs.find(({ toolCallId }) => toolCallId === part.toolCallId);
    return copy ? answerCall(part, copy) : part;
  });
  return { ...stored, parts: [...steps.flat(), ...lastStep] as UIMessage["parts"] };
}

async function isStored(client: Turnstore, conversationId: string, groupId: string): Promise<boolean> {
  const request = { conversationId, groupId, pageSize: 1, mediaByReference: true };
  for await (const page of pages((pageToken) => client.listMessages({ ...request, pageToken }))) {
    if (page.messages.length > 0) return true;
  }
  return false;
}

/** The chain as it is once a submission is applied. Throws CONFLICT if the page that sent it is stale. */
export async function applySubmission(
  client: Turnstore,
  conversationId: string,
  chain: readonly UIMessage[],
  { message, parent, parentId = parent?.id, trigger, lastId }: Submission,
): Promise<UIMessage[]> {
  const last = chain.at(-1);
  const requireEnd = async (id: string | undefined) => {
    if ((id || undefined) === last?.id) return;
    // A page shows an answer that failed or was stopped before its first word, but none was stored.
    const mayBeUnstored = id && last?.role === "user" && !chain.some((each) => each.id === id);
    if (mayBeUnstored && !(await isStored(client, conversationId, id))) return;
    throw stale("The chat has changed since this page loaded it");
  };
  const regenerates = trigger === "regenerate-message";
  const position = chain.findLastIndex(({ id }) => id === message.id);
  const stored = chain[position];

  if (!stored) {
    // `regenerate()` also retries a message that never arrived, which is then the page's last.
    const isNew = message.role === "user" && (lastId ? lastId === message.id : !regenerates);
    if (!isNew) throw stale("The message is no longer in the chat");
    await requireEnd(parentId);
    if (last?.role !== "assistant" || parent?.id !== last.id) return [...chain, message];
    return [...chain.slice(0, -1), withOutputs(last, parent), message];
  }
  const differs = async () => !sameJson([stored], await likeStored(client, [message], [stored]));
  if (stored.role !== message.role || (regenerates && stored.role === "user" && (await differs())))
    throw stale("The message has changed since this page loaded it");
  const earlier = chain.slice(0, position);
  if (stored.role === "assistant" && !regenerates) {
    await requireEnd(message.id);
    return [...earlier, answerCalls(stored, message)];
  }
  if (lastId) await requireEnd(lastId);
  else if (chain.slice(position + 1).some(({ role }) => role === "user"))
    throw stale("Later turns would be replaced, and no lastId shows that this page has seen them");
  return [...earlier, regenerates ? stored : message];
}
