import { create, type MessageShape } from "@bufbuild/protobuf";
import {
  ConversationService,
  EventKind,
  RedactMessageResponseSchema,
  UpdateMessageResponseSchema,
} from "../../common/api.js";
import { checkId, checkMetadata, checkProviderFields } from "../../domain/checks.js";
import { invalid } from "../../domain/errors.js";
import { checkLabels } from "../../domain/messages.js";
import { position } from "../../domain/preconditions.js";
import { fieldsToUpdate, updated } from "../../domain/revisions.js";
import type { Address } from "../../storage/layout.js";
import { likeStored } from "../attachments/compare.js";
import { formOf, type MediaForm, messageIn } from "../attachments/inline.js";
import { addressOf } from "../conversations/address.js";
import { Draft } from "../conversations/draft.js";
import { identityOf } from "../conversations/request-ids.js";
import { decideWrite, type Write } from "../conversations/versioned-write.js";
import { requireFinished, rewriteMessage } from "../messages/rewrite.js";
import type { Handler, Services } from "../services.js";
import { beginRedaction, finishRedaction, redactionName } from "./redaction.js";

const { method } = ConversationService;

type Response = typeof UpdateMessageResponseSchema | typeof RedactMessageResponseSchema;

/** The message is added to the response afterwards, so that the request's stored outcome holds no copy of it. */
function commitRevision<Desc extends Response>(
  services: Services,
  address: Address,
  messageId: string,
  form: MediaForm,
  write: Write<Desc>,
): Promise<MessageShape<Desc>> {
  return services.queue.submit(address, async (tx) => {
    const response = await decideWrite(services, tx, write);
    const draft = tx.head && new Draft(tx.attempt, tx.head, tx.batch);
    const record = await draft?.tree.find(messageId);
    return { ...response, message: draft && record && (await messageIn(form, draft, record)) };
  });
}

export const updateMessage: Handler<"updateMessage"> = async (services, request, { caller }) => {
  const address = addressOf(caller, request.conversationId);
  const given = request.message;
  if (!given) throw invalid("message", "is missing; give its id and the new values");
  checkId("message.id", given.id);
  const names = fieldsToUpdate(given, request.updateMask?.paths ?? []);
  if (names.includes("metadataJson")) checkMetadata("message.metadata_json", given.metadataJson);
  if (names.includes("labels")) checkLabels("message.labels", given.labels);
  if (names.includes("providerFields")) checkProviderFields("message.provider_fields", given.providerFields);
  // A change of labels or metadata answers with references, so it does not depend on the bucket.
  const changesContent = names.includes("parts") || names.includes("providerFields");
  return commitRevision(services, address, given.id, changesContent ? formOf(request) : "reference", {
    caller,
    kind: EventKind.MESSAGE_UPDATED,
    identity: identityOf(method.updateMessage, request),
    expected: request,
    async apply(draft) {
      const before = await requireFinished(draft, "message.id", given.id);
      const after = updated(before.message, await likeStored(draft, before, given), names);
      await rewriteMessage(draft, "message", before, after);
      return () => create(UpdateMessageResponseSchema, position(draft.head));
    },
  });
};

export const redactMessage: Handler<"redactMessage"> = async (services, request, { caller }) => {
  const { messageId, parts } = request;
  const address = addressOf(caller, request.conversationId);
  checkId("message_id", messageId);
  const response = await commitRevision(services, address, messageId, formOf(request), {
    caller,
    kind: EventKind.MESSAGE_REDACTED,
    identity: identityOf(method.redactMessage, request),
    expected: request,
    async apply(draft) {
      await beginRedaction(draft, caller, await requireFinished(draft, "message_id", messageId), parts);
      return () => create(RedactMessageResponseSchema, position(draft.head));
    },
  });
  // A retry gets here too, and finishes what the first attempt left.
  await finishRedaction(services, caller.tenant, redactionName(response));
  return response;
};
