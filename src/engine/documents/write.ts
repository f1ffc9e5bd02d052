import { create } from "@bufbuild/protobuf";
import {
  DocumentService,
  EventKind,
  IfBusy,
  type WriteDocumentsRequest,
  type WriteDocumentsResponse,
  WriteDocumentsResponseSchema,
} from "../../common/api.js";
import { invalid } from "../../domain/errors.js";
import { position } from "../../domain/preconditions.js";
import { DocumentOutcomeSchema } from "../../domain/records.js";
import { spaceKeys } from "../../storage/layout.js";
import type { Caller } from "../call.js";
import { addressOf } from "../conversations/address.js";
import { creationOf } from "../conversations/creation.js";
import { checkTtl } from "../conversations/max-ttl.js";
import { checkSameRequest, identityOf } from "../conversations/request-ids.js";
import { commitWrite } from "../conversations/versioned-write.js";
import type { KeyQueue } from "../records/key-queue.js";
import { checkRunFields, enforceRuns } from "../replies/runs.js";
import type { Services } from "../services.js";
import { checkScope, checkWrites } from "./checks.js";
import { applyDocumentWrites } from "./conversation.js";
import { isConditional, keyOfWrite } from "./editor.js";
import { OUTCOME_MS, outcomeRecord } from "./outcomes.js";
import { Space } from "./space.js";
import { SpaceEditor } from "./space-editor.js";

const method = DocumentService.method.writeDocuments;

function writeToConversation(
  services: Services,
  caller: Caller,
  conversationId: string,
  request: WriteDocumentsRequest,
): Promise<WriteDocumentsResponse> {
  const run = { runId: request.runId, ifBusy: IfBusy.UNSPECIFIED };
  checkRunFields(run);
  return commitWrite(services, addressOf(caller, conversationId), {
    caller,
    kind: EventKind.DOCUMENTS_CHANGED,
    identity: identityOf(method, request),
    expected: request,
    creates: creationOf({ conversationId, create: request.create, mustExist: request.mustExist }),
    async apply(draft) {
      await enforceRuns(draft, run, false);
      const skippedWrites = await applyDocumentWrites(draft, "writes", request.writes);
      return () => create(WriteDocumentsResponseSchema, { ...position(draft.head), skippedWrites });
    },
  });
}

function refuseConversationFields(request: WriteDocumentsRequest): void {
  const given = {
    expected_head_id: request.expectedHeadId !== undefined,
    expected_version: request.expectedVersion !== undefined,
    expected_uid: request.expectedUid !== undefined,
    run_id: request.runId !== "",
    create: request.create !== undefined,
    must_exist: request.mustExist,
  };
  for (const [field, isGiven] of Object.entries(given))
    if (isGiven) throw invalid(field, "is only for a conversation's documents; leave it out");
}

function writeToSpace(
  services: Services,
  space: Space,
  request: WriteDocumentsRequest,
): Promise<WriteDocumentsResponse> {
  refuseConversationFields(request);
  const { writes } = request;
  for (const [index, { put }] of writes.entries())
    if (put?.ttl && !put.updateTime) checkTtl(services, `writes[${index}].put.ttl`, put.ttl);
  const identity = identityOf(method, request);
  const outcome = identity.requestId
    ? outcomeRecord(services.store, space.tenant, spaceKeys.outcome(space.name, identity.requestId))
    : undefined;
  const keys = writes.flatMap((write) => keyOfWrite(write) ?? []);
  const recordsOf = (some: string[]): string[] => some.map((key) => space.keys.record(key));
  const conditions = recordsOf(writes.filter(isConditional).flatMap((write) => keyOfWrite(write) ?? []));
  const respond = ({ version, skipped }: { version: number; skipped: number[] }) =>
    create(WriteDocumentsResponseSchema, { version: BigInt(version), skippedWrites: skipped });

  return space.write(keys.length === writes.length ? keys : undefined, async (write) => {
    const editor = new SpaceEditor(services, space, write);
    await editor.load(recordsOf(keys), conditions);
    // After the documents: if they show this request's own first attempt, so does the outcome.
    const earlier = (await outcome?.load())?.value;
    if (earlier) {
      checkSameRequest(identity, earlier.digest);
      return respond(earlier);
    }
    const result = { version: write.version, skipped: await editor.apply("writes", writes, editor.now) };
    if (outcome) {
      const expireMs = editor.now + OUTCOME_MS;
      const kept = create(DocumentOutcomeSchema, { ...result, digest: identity.digest, expireMs });
      outcome.add(write.batch, kept);
    }
    return respond(result);
  });
}

export async function writeDocuments(
  services: Services,
  queue: KeyQueue,
  request: WriteDocumentsRequest,
  caller: Caller,
): Promise<WriteDocumentsResponse> {
  const { conversationId, userId } = checkScope(caller, request.scope);
  if (request.writes.length === 0) throw invalid("writes", "is empty; give one write at least");
  checkWrites("writes", request.writes, conversationId !== "");
  return conversationId
    ? writeToConversation(services, caller, conversationId, request)
    : writeToSpace(services, new Space(services.store, queue, caller.tenant, userId), request);
}
