import { create } from "@bufbuild/protobuf";
import {
  ConversationSchema,
  ConversationService,
  CreateConversationResponseSchema,
  EventKind,
  GetConversationResponseSchema,
  UpdateConversationResponseSchema,
} from "../../common/api.js";
import { invalid } from "../../domain/errors.js";
import {
  checkSettings,
  checkTagChanges,
  settingsToUpdate,
  withSettings,
  withTagChanges,
} from "../../domain/settings.js";
import { userFor } from "../call.js";
import type { Handler } from "../services.js";
import { addressOf, generateConversationId } from "./address.js";
import { checkTtl } from "./max-ttl.js";
import { read } from "./read.js";
import { identityOf } from "./request-ids.js";
import { changeSettings } from "./settings.js";
import { writeTombstone } from "./tombstones.js";
import { commitWrite } from "./versioned-write.js";

const { method } = ConversationService;

export const createConversation: Handler<"createConversation"> = async (services, request, { caller }) => {
  const settings = request.conversation;
  const id = settings?.id || generateConversationId(caller, request.requestId, "create");
  const address = addressOf(caller, id, "conversation.id");
  if (settings) checkSettings("conversation", settings);
  return commitWrite(services, address, {
    caller,
    kind: EventKind.CREATED,
    identity: identityOf(method.createConversation, request),
    expected: request,
    creates: { field: "conversation", settings, idField: "conversation.id" },
    apply: (draft) => async () =>
      create(CreateConversationResponseSchema, { conversation: await draft.conversation() }),
  });
};

export const getConversation: Handler<"getConversation"> = async (services, request, call) => {
  return read(services, call, request.conversationId, async (view) =>
    create(GetConversationResponseSchema, { conversation: await view.conversation() }),
  );
};

export const updateConversation: Handler<"updateConversation"> = async (services, request, { caller }) => {
  const given = request.conversation ?? create(ConversationSchema);
  const address = addressOf(caller, request.conversationId || given.id);
  if (given.id && given.id !== address.id)
    throw invalid("conversation.id", "differs from conversation_id; an id cannot change");
  const names = settingsToUpdate(request);
  const changesTags = checkTagChanges(request);
  if (names.length === 0 && !changesTags)
    throw invalid("update_mask", "is empty, and no setting is given; name what to change");
  const settings = withSettings(create(ConversationSchema), given, names);
  checkSettings("conversation", settings);
  if (names.includes("ttl")) checkTtl(services, "conversation.ttl", settings.ttl);
  settings.userId = userFor(caller, "conversation.user_id", settings.userId);
  return commitWrite(services, address, {
    caller,
    kind: EventKind.UPDATED,
    identity: identityOf(method.updateConversation, request),
    expected: request,
    async apply(draft) {
      const { head } = draft;
      const { userId } = head;
      if (settings.summaryThroughId)
        await draft.tree.require("conversation.summary_through_id", settings.summaryThroughId);
      await changeSettings(draft, settings, names);
      if (changesTags) {
        const tags = withTagChanges((await draft.settings()).tags, request);
        await changeSettings(draft, create(ConversationSchema, { tags }), ["tags"]);
      }
      // A new owner means that a backend has taken charge of the id.
      head.idFromUser &&= userId === head.userId;
      if (userId && userId !== head.userId) writeTombstone(draft.attempt, draft.batch, head, [{ userId }]);
      draft.renewTtl();
      return async () =>
        create(UpdateConversationResponseSchema, { conversation: await draft.conversation() });
    },
  });
};
