import { create, type DescMessage, type DescMethodUnary, type MessageShape } from "@bufbuild/protobuf";
import type { EventKind } from "../../common/api.js";
import { copyHead } from "../../domain/copies.js";
import { checkPreconditions, type Preconditions, position } from "../../domain/preconditions.js";
import type { Address } from "../../storage/layout.js";
import type { Caller } from "../call.js";
import type { Services } from "../services.js";
import { addressOf, alreadyExists, notFound, requireHead } from "./address.js";
import {
  beginCreation,
  type Creation,
  type CreationFields,
  checkIntendedOwner,
  completeCreation,
  creationOf,
  newHead,
} from "./creation.js";
import { Draft } from "./draft.js";
import { DecideAgain, type Transaction } from "./group-commit.js";
import { capTtl, checkTtl } from "./max-ttl.js";
import { earlierOutcome, identityOf, type RequestIdentity, saveOutcome, versionOf } from "./request-ids.js";

/** A request that makes one version of a conversation. */
export interface Write<Response extends DescMessage> {
  readonly caller: Caller;
  readonly identity: RequestIdentity<Response>;
  readonly kind: EventKind;
  readonly expected?: Preconditions;
  /** Set if the request creates a conversation that is missing. */
  readonly creates?: Creation | undefined;
  /** Makes the changes. It returns a function, because the response is built from the finished head. */
  apply(draft: Draft): Promise<Respond<Response>> | Respond<Response>;
}

type Respond<Response extends DescMessage> = () => MessageShape<Response> | Promise<MessageShape<Response>>;

/** The steps of every versioned write, in the order in which the API promises its errors. */
export async function decideWrite<Response extends DescMessage>(
  services: Services,
  tx: Transaction,
  write: Write<Response>,
): Promise<MessageShape<Response>> {
  const { attempt, batch, head: existing } = tx;
  const { address } = attempt;
  const { caller, creates, identity } = write;
  if (!existing && !creates) throw notFound(address);
  const start = existing
    ? requireHead(caller, address, existing)
    : (creates?.prepared?.head ?? newHead(services, address, attempt.stamp));
  const draft = new Draft(attempt, copyHead(start), batch);
  if (existing) {
    const earlier = identity.requestId && (await earlierOutcome(draft, identity));
    // The first attempt committed after this head was read, and parts of its answer are read through the head.
    if (earlier && versionOf(earlier) > existing.version) throw new DecideAgain();
    if (earlier) return earlier;
    if (creates?.idField) throw alreadyExists(creates.idField, address);
    if (creates && caller.userId === undefined) await checkIntendedOwner(services, draft, creates);
  }
  if (write.expected) checkPreconditions(existing, write.expected);

  const creation = existing ? undefined : creates;
  if (creation?.settings?.ttl && !creation.prepared)
    checkTtl(services, `${creation.field}.ttl`, creation.settings.ttl);
  draft.beginVersion(write.kind, identity.requestId);
  if (creation) await beginCreation(draft, caller, creation);
  draft.renewTtl();
  const respond = await write.apply(draft);
  capTtl(services, draft.head, attempt.now);
  if (creation) await completeCreation(services, draft, caller, creation);
  else {
    const { features } = services;
    if (draft.hasUnattached) for (const feature of features) await feature.onMessages?.(draft, caller);
    if (draft.head.userId !== start.userId)
      for (const feature of features) await feature.onOwnerChange?.(draft);
  }
  draft.endVersion();

  const response = await respond();
  if (identity.requestId) saveOutcome(draft, identity, response);
  tx.head = draft.head;
  return response;
}

export function commitWrite<Response extends DescMessage>(
  services: Services,
  address: Address,
  write: Write<Response>,
): Promise<MessageShape<Response>> {
  return services.queue.submit(address, (tx) => decideWrite(services, tx, write));
}

/** A call of an RPC that names its conversation in `conversation_id`. */
interface RpcCall<Request extends DescMessage, Response extends DescMessage> {
  readonly caller: Caller;
  readonly kind: EventKind;
  readonly method: DescMethodUnary<Request, Response>;
  readonly request: MessageShape<Request> & Preconditions & CreationFields & { readonly requestId: string };
}

/** `commitWrite` for the usual RPC, whose response is the conversation's position and what `apply` returns. */
export function commitRequest<Request extends DescMessage, Response extends DescMessage>(
  services: Services,
  { caller, kind, method, request }: RpcCall<Request, Response>,
  apply: (draft: Draft) => Promise<Partial<MessageShape<Response>> | undefined>,
): Promise<MessageShape<Response>> {
  return commitWrite(services, addressOf(caller, request.conversationId), {
    caller,
    kind,
    identity: identityOf(method, request),
    expected: request,
    creates: creationOf(request),
    async apply(draft) {
      const fields = await apply(draft);
      return () => Object.assign(create(method.output), position(draft.head), fields);
    },
  });
}
