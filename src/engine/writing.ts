import { hash } from "node:crypto";
import { create, type DescMessage, fromBinary, type MessageShape } from "@bufbuild/protobuf";
import { type Conversation, ErrorReason, type EventKind } from "../common/api.js";
import { checkOptionalId } from "../domain/checks.js";
import { fieldError, quote } from "../domain/errors.js";
import { checkPreconditions, type Preconditions } from "../domain/preconditions.js";
import { type Head, OutcomeSchema } from "../domain/records.js";
import { checkSettings } from "../domain/settings.js";
import { type Address, lifeKeys } from "../storage/layout.js";
import type { Core } from "./core.js";
import { alreadyExists, applyCreation, newHead } from "./creation.js";
import { Draft } from "./draft.js";
import { encode } from "./encode.js";
import { notFound, ownHead } from "./reading.js";
import { Reservation } from "./reservation.js";
import { joinSession } from "./session-members.js";
import type { Caller } from "./types.js";
import type { View } from "./view.js";
import type { Desk } from "./writer.js";

/** How a request is told from another with the same request id. */
export interface Identity<Response extends DescMessage> {
  readonly requestId: string;
  readonly digest: string;
  readonly response: Response;
}

/** A request that makes one version of a conversation. */
export interface Write<Response extends DescMessage> {
  readonly caller: Caller;
  readonly identity: Identity<Response>;
  readonly kind: EventKind;
  readonly expected: Preconditions;
  /** Set if the request creates a missing conversation; `field` is where its settings are. */
  readonly creates?: Creation | undefined;
  /** Makes the changes. The response is built afterwards, from the finished head. */
  apply(draft: Draft): Promise<Respond<Response>> | Respond<Response>;
}

export type Respond<Response extends DescMessage> = () =>
  | MessageShape<Response>
  | Promise<MessageShape<Response>>;

interface Creation {
  readonly field: string;
  readonly settings: Conversation | undefined;
  /** The field to blame if the conversation exists, when that is an error. */
  readonly idField?: string;
  /** A head that was begun before the request joined the queue, with its reservation. */
  readonly prepared?: { readonly head: Head; readonly reservation: Reservation };
}

/** Enough of a request's hash, with its RPC's name, since two RPCs' requests may have the same bytes. */
export const digestOf = (method: { readonly name: string }, sha256: string): string =>
  sha256.slice(0, 20) + method.name;

/** A retry may be sent under other conditions, and is still the same request. */
const WITHOUT_CONDITIONS = { expectedHeadId: undefined, expectedVersion: undefined, expectedUid: undefined };

export function identityOf<Request extends DescMessage, Response extends DescMessage>(
  method: { readonly name: string; readonly input: Request; readonly output: Response },
  request: MessageShape<Request> & Preconditions & { readonly requestId: string },
): Identity<Response> {
  const { requestId } = request;
  if (!requestId) return { requestId, digest: "", response: method.output };
  checkOptionalId("request_id", requestId);
  const conditional =
    (request.expectedHeadId ?? request.expectedVersion ?? request.expectedUid) !== undefined;
  const content = encode(method.input, conditional ? { ...request, ...WITHOUT_CONDITIONS } : request);
  return {
    requestId,
    digest: digestOf(method, hash("sha256", content, "base64url")),
    response: method.output,
  };
}

export function creationOf(request: {
  create?: Conversation | undefined;
  mustExist: boolean;
}): Creation | undefined {
  if (request.create) checkSettings("create", request.create);
  return request.mustExist ? undefined : { field: "create", settings: request.create };
}

/** The first outcome of this request, if it has been here before. */
export async function earlierOutcome<Response extends DescMessage>(
  view: View,
  { requestId, digest, response }: Identity<Response>,
): Promise<MessageShape<Response> | undefined> {
  const [payload] = requestId ? await view.unlikely([lifeKeys.outcome(view.head.uid, requestId)]) : [];
  if (!payload) return undefined;
  const outcome = fromBinary(OutcomeSchema, payload);
  if (outcome.digest === digest) return fromBinary(response, outcome.response);
  const problem = `${quote(requestId)} was used for a request with other content; give each request its own`;
  throw fieldError(ErrorReason.REQUEST_ID_REUSED, "request_id", problem);
}

/** The fields that most responses begin with. */
export function position({ uid, version, leaf }: Head): { uid: string; version: bigint; headId: string } {
  return { uid, version: BigInt(version), headId: leaf?.id ?? "" };
}

/** What every versioned write does around its own changes, in the order that the contract gives. */
export async function decideWrite<Response extends DescMessage>(
  core: Core,
  desk: Desk,
  write: Write<Response>,
): Promise<MessageShape<Response>> {
  const { attempt, changes, head: existing } = desk;
  const { caller, creates, identity } = write;
  if (!existing && !creates) throw notFound(attempt.address);
  const start = existing
    ? ownHead(caller, attempt.address, existing)
    : (creates?.prepared?.head ?? newHead(core, attempt));
  const draft = new Draft(attempt, { ...start }, changes);
  if (existing) {
    const earlier = identity.requestId && (await earlierOutcome(draft, identity));
    if (earlier) return earlier;
    if (creates?.idField) throw alreadyExists(creates.idField, attempt.address);
  }
  checkPreconditions(existing, write.expected);

  const creation = existing ? undefined : creates;
  draft.beginVersion(write.kind, identity.requestId);
  if (creation) await applyCreation(draft, caller, creation.field, creation.settings);
  draft.renew();
  const respond = await write.apply(draft);
  if (creation) await completeCreation(core, draft, caller, creation);
  draft.endVersion();

  const response = await respond();
  if (identity.requestId) {
    const outcome = create(OutcomeSchema, {
      digest: identity.digest,
      response: encode(identity.response, response),
    });
    changes.put(lifeKeys.outcome(draft.head.uid, identity.requestId), encode(OutcomeSchema, outcome));
  }
  desk.head = draft.head;
  return response;
}

/** Comes last, so that a request which is refused takes no name in a session. */
async function completeCreation(core: Core, draft: Draft, caller: Caller, creation: Creation): Promise<void> {
  const { field, settings, prepared } = creation;
  if (settings?.summaryThroughId)
    await draft.tree.require(`${field}.summary_through_id`, settings.summaryThroughId);
  const reservation = prepared?.reservation ?? new Reservation(core.store);
  await reservation.verify(draft.head.tree);
  if (draft.head.sessionId)
    await joinSession(core, draft, caller, { field, reservation, inheritUser: !prepared });
  reservation.activate(draft);
}

export function commitWrite<Response extends DescMessage>(
  core: Core,
  address: Address,
  write: Write<Response>,
): Promise<MessageShape<Response>> {
  return core.writer.submit(address, (desk) => decideWrite(core, desk, write));
}
