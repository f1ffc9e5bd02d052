import { create } from "@bufbuild/protobuf";
import {
  type AppendDeltaRequest,
  type Delta,
  type Finish,
  type Message,
  MessageStatus,
  type Part,
  Role,
  UsageSchema,
} from "../common/api.js";
import { limits } from "../common/limits.js";
import { checkCount, checkId, checkOptionalId } from "./checks.js";
import { bothGiven, invalid, overLimit } from "./errors.js";
import { checkDescription, checkPart } from "./messages.js";
import type { LiveReply } from "./records.js";
import { durationOfMs } from "./time.js";

const KINDS: Record<string, string> = { text: "t", reasoning: "r", toolCall: "c", arguments: "c" };

const kindOf = (part: Part): string => KINDS[part.kind.case ?? ""] ?? "-";

export const kindsOf = (parts: readonly Part[]): string => parts.map(kindOf).join("");

/** The index that the reply's writer goes on from. For a provider's stream it is not the one that readers see. */
export const nextWriteIndex = (reply: LiveReply): number => reply.stream?.events ?? reply.nextIndex;

/** The index after a request's deltas or events. */
export const indexAfter = ({ index, deltas, providerEvents }: AppendDeltaRequest): number =>
  index + (providerEvents?.events ?? deltas).length;

export function checkDeltaRequest(request: AppendDeltaRequest): void {
  checkId("message_id", request.messageId);
  checkOptionalId("run_id", request.runId);
  checkCount("deltas", request.deltas.length, limits.deltasPerRequest);
  if (request.providerEvents) {
    if (request.deltas.length > 0) throw bothGiven("provider_events", "deltas");
    checkCount("provider_events.events", request.providerEvents.events.length, limits.deltasPerRequest);
  }
  for (const [index, { change }] of request.deltas.entries()) {
    if (change.case === undefined) {
      throw invalid(
        `deltas[${index}]`,
        "is empty; set one of text, reasoning, arguments, signature or whole_part",
      );
    }
    if (change.case === "wholePart") checkPart(`deltas[${index}].whole_part`, change.value, Role.ASSISTANT);
  }
  if (!request.finish) return;
  checkDescription("finish", request.finish);
  if (request.finish.status === MessageStatus.STREAMING) {
    throw invalid("finish.status", "cannot be streaming; leave `finish` out to go on");
  }
}

/** The kinds of a reply's parts after a delta, which is refused if it does not fit them. */
export function kindsAfter(field: string, kinds: string, { part, change }: Delta): string {
  if (part > kinds.length)
    throw invalid(`${field}.part`, `${part} leaves a gap; the next new part is ${kinds.length}`);
  if (part >= limits.partsPerLiveReply) {
    throw overLimit(
      `${field}.part`,
      `is over the limit of ${limits.partsPerLiveReply} parts; finish this reply`,
    );
  }
  if (change.case === "wholePart") return kinds.slice(0, part) + kindOf(change.value) + kinds.slice(part + 1);
  const kind = KINDS[change.case ?? ""];
  if (part === kinds.length) {
    if (change.case === "text" || change.case === "reasoning") return kinds + kind;
    throw invalid(`${field}.${change.case}`, `part ${part} has not begun; start it with whole_part`);
  }
  if (kind && kind !== kinds[part]) {
    throw invalid(
      `${field}.${change.case}`,
      `part ${part} is of another kind; start part ${kinds.length} instead`,
    );
  }
  return kinds;
}

/** Nothing can follow a closed object, so such arguments are whole. Any others may have been cut off. */
function isClosedObject(json: string): boolean {
  try {
    JSON.parse(json);
    return json.trimEnd().endsWith("}");
  } catch {
    return false;
  }
}

function markIfPartial(part: Part): Part {
  const { kind } = part;
  if (kind.case !== "toolCall" || isClosedObject(kind.value.arguments)) return part;
  return { ...part, kind: { case: "partialToolCall", value: kind.value } };
}

/** A live reply as it is stored for good. `soFar` has its deltas folded in. */
export function finished(soFar: Message, reply: LiveReply, finish: Finish): Message {
  const status = finish.status || MessageStatus.COMPLETE;
  let usage = finish.usage ?? soFar.usage;
  if (reply.nextIndex > 0) {
    const since = (time: number) => durationOfMs(Math.max(0, time - reply.openMs));
    usage = { ...(usage ?? create(UsageSchema)) };
    usage.timeToFirstToken ??= since(reply.firstDeltaMs);
    usage.timeToLastToken ??= since(reply.lastDeltaMs);
  }
  return {
    ...soFar,
    status,
    usage,
    parts: status === MessageStatus.COMPLETE ? soFar.parts : soFar.parts.map(markIfPartial),
    nextDeltaIndex: 0,
    model: finish.model || soFar.model,
    finishReason: finish.finishReason || soFar.finishReason,
    metadataJson: finish.metadataJson || soFar.metadataJson,
    providerFields: finish.providerFields ?? soFar.providerFields,
  };
}
