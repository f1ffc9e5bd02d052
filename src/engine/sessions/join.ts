import { setTimeout as sleep } from "node:timers/promises";
import { create } from "@bufbuild/protobuf";
import { ErrorReason } from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { fieldError, overLimit, quote } from "../../domain/errors.js";
import { type Claim, ClaimSchema, type SessionRecord, SessionRecordSchema } from "../../domain/records.js";
import { sessionAddress } from "../../storage/layout.js";
import type { Draft } from "../conversations/draft.js";
import { DecideAgain } from "../conversations/group-commit.js";
import { capTtl } from "../conversations/max-ttl.js";
import { abandon } from "../conversations/reservation.js";
import type { NewConversation } from "../feature.js";
import type { Services } from "../services.js";
import { treeRecord } from "../tree/tree-record.js";
import { checkSessionOwner, memberOf, membersOf, sessionRecord } from "./record.js";

/** How long a rival that is being created gets to appear, before its claim is taken away. */
const PATIENCE = { polls: 50, ms: 20 };

/** Whether another conversation holds an assistant's name. */
async function isTaken(services: Services, { address, head }: Draft, claim: Claim): Promise<boolean> {
  if (claim.uid === head.uid) return false;
  // With the same id it is another attempt to create this very conversation, and the head's guard decides.
  const sameId = claim.conversationId === address.id;
  for (let polls = 0; ; polls++) {
    const member = await memberOf(services, address.tenant, claim);
    if (sameId && member?.head) throw new DecideAgain();
    if (!member?.reserved) return member !== undefined && !sameId;
    if (sameId || polls >= PATIENCE.polls) await abandon(treeRecord(services.store, claim.uid));
    else await sleep(PATIENCE.ms);
  }
}

/** The session's claims, with the new conversation's in place of any stale one for its name. */
async function claimsWith(
  services: Services,
  draft: Draft,
  field: string,
  record: SessionRecord,
): Promise<Claim[]> {
  const { assistant, uid } = draft.head;
  const { tenant, id: conversationId } = draft.address;
  const rival = record.claims.find((claim) => claim.assistant === assistant);
  if (rival && (await isTaken(services, draft, rival))) {
    const problem = `this session has a conversation for ${quote(assistant)} already; use that one, or another name`;
    throw fieldError(ErrorReason.ASSISTANT_EXISTS, `${field}.assistant`, problem);
  }
  let others = record.claims.filter((claim) => claim !== rival);
  if (others.length >= limits.assistantsPerSession)
    others = (await membersOf(services, tenant, { ...record, claims: others })).map(({ claim }) => claim);
  if (others.length >= limits.assistantsPerSession) {
    const problem = `a session has at most ${limits.assistantsPerSession} assistants; start another`;
    throw overLimit(`${field}.session_id`, problem);
  }
  return [...others, create(ClaimSchema, { assistant, conversationId, uid })];
}

/** Claims a new conversation's assistant name. The claim counts once the reserved tree has become live. */
export async function joinSession(
  services: Services,
  draft: Draft,
  { caller, field, reservation, copied }: NewConversation,
): Promise<void> {
  const { head, now } = draft;
  if (!head.sessionId) return;
  const { userId, ttlMs, expireMs, idFromUser } = head;
  const { stamp } = draft.attempt;
  const address = sessionAddress(draft.address.tenant, head.sessionId);
  const session = await sessionRecord(services, address).update(async (edit) => {
    checkSessionOwner(caller, address, edit.value, userId, `${field}.session_id`);
    const record =
      edit.value ??
      create(SessionRecordSchema, {
        idFromUser,
        userId,
        ttlMs,
        expireMs,
        createUs: stamp,
        updateUs: stamp,
      });
    const joined = { ...record, claims: await claimsWith(services, draft, field, record) };
    capTtl(services, joined, now);
    edit.value = { ...joined, dueMs: joined.expireMs };
    if (!reservation.held) await reservation.hold(address.tenant, head, now);
    return record;
  });
  // An import keeps the owner that it was exported with, even if that is none.
  if (copied || head.userId) return;
  head.userId = session.userId;
  head.idFromUser = session.idFromUser;
}
