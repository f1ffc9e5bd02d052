import { create } from "@bufbuild/protobuf";
import { type Conversation, ConversationSchema, ConversationStatus, ErrorReason } from "../../common/api.js";
import { fieldError, invalid, quote, type TurnstoreError } from "../../domain/errors.js";
import { type Head, HeadSchema } from "../../domain/records.js";
import { checkSettings, settingsGiven } from "../../domain/settings.js";
import { type Address, uidIn } from "../../storage/layout.js";
import { type Caller, userFor } from "../call.js";
import { randomText } from "../records/random.js";
import type { Services } from "../services.js";
import type { View } from "../tree/view.js";
import type { Draft } from "./draft.js";
import { Reservation } from "./reservation.js";
import { changeSettings } from "./settings.js";

/** How a request creates a conversation that does not exist. */
export interface Creation {
  /** Where the request has the settings. */
  readonly field: string;
  readonly settings: Conversation | undefined;
  /** Set if it is an error for the conversation to exist: the field that the error names. */
  readonly idField?: string;
  /** A branch or an import begins its head, and reserves its tree, before it joins the queue. */
  readonly prepared?: { readonly head: Head; readonly reservation: Reservation };
}

export interface CreationFields {
  readonly conversationId: string;
  readonly create?: Conversation | undefined;
  /** An RPC without this field never creates a conversation. */
  readonly mustExist?: boolean;
}

export function creationOf(request: CreationFields): Creation | undefined {
  if (request.create?.id && request.create.id !== request.conversationId) {
    throw invalid("create.id", "is not the request's conversation_id; name the conversation there alone");
  }
  if (request.create) checkSettings("create", request.create);
  return request.mustExist === false ? { field: "create", settings: request.create } : undefined;
}

export const newUid = (address: Address): string => uidIn(address, randomText(9, "base64url"));

/** The head of a new conversation, before its first version. */
export function newHead({ defaultTtlMs }: Services, address: Address, stamp: number): Head {
  const uid = newUid(address);
  return create(HeadSchema, {
    uid,
    tree: uid,
    firstVersion: 1,
    status: ConversationStatus.ACTIVE,
    ttlMs: defaultTtlMs,
    createUs: stamp,
    messageUs: stamp,
    largestSmall: 1,
  });
}

/** Gives a new conversation the settings that its creator chose. */
export function beginCreation(draft: Draft, caller: Caller, creation: Creation): Promise<void> {
  const given = creation.settings ?? create(ConversationSchema);
  const settings = { ...given, userId: userFor(caller, `${creation.field}.user_id`, given.userId) };
  draft.head.sessionId = given.sessionId;
  draft.head.assistant = given.assistant;
  draft.head.idFromUser = caller.userId !== undefined;
  return changeSettings(draft, settings, settingsGiven(settings));
}

export function takenByOtherUser(field: string, what: string): TurnstoreError {
  const problem = `another user's token created ${what}, and can read it; use another id, or delete that one`;
  return fieldError(ErrorReason.PERMISSION_DENIED, field, problem);
}

/** The user that a conversation with these settings would get, if they name none. */
export async function impliedOwner(
  { features }: Services,
  view: View,
  settings: Conversation,
): Promise<string> {
  let owner = "";
  for (const feature of features) owner ||= (await feature.impliedOwner?.(view, settings)) ?? "";
  return owner;
}

/**
 * For a request that would have created a conversation which exists. A user may have taken the id in advance,
 * in order to read what a backend writes there for someone else.
 */
export async function checkIntendedOwner(
  services: Services,
  draft: Draft,
  { field, settings }: Creation,
): Promise<void> {
  const { head, address } = draft;
  if (!settings || !head.idFromUser) return;
  const owner = settings.userId || (await impliedOwner(services, draft, settings));
  if (!owner || owner === head.userId) return;
  throw takenByOtherUser(
    `${field}.${settings.userId ? "user_id" : "session_id"}`,
    `conversation ${quote(address.id)}`,
  );
}

/** Runs after the request's own changes, so that a refused request claims nothing elsewhere, as in a session. */
export async function completeCreation(
  services: Services,
  draft: Draft,
  caller: Caller,
  { field, settings, prepared }: Creation,
): Promise<void> {
  if (settings?.summaryThroughId)
    await draft.tree.require(`${field}.summary_through_id`, settings.summaryThroughId);
  const reservation = prepared?.reservation ?? new Reservation(services.store, draft.head.tree);
  await reservation.verify();
  const creation = { caller, field, settings, reservation, copied: prepared !== undefined };
  for (const feature of services.features) if (feature.onCreate) await feature.onCreate(draft, creation);
  // After `onCreate`, which may give the conversation its owner.
  if (draft.hasUnattached)
    for (const feature of services.features) await feature.onMessages?.(draft, caller, reservation);
  reservation.activate(draft);
}
