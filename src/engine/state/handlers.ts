import { create } from "@bufbuild/protobuf";
import { EventKind, GetStateResponseSchema, StateService } from "../../common/api.js";
import { checkId } from "../../domain/checks.js";
import { invalid } from "../../domain/errors.js";
import { position } from "../../domain/preconditions.js";
import { checkChanges } from "../../domain/state-checks.js";
import { totalsOf } from "../../domain/usage.js";
import { addressOf, requireHead } from "../conversations/address.js";
import { tryRead } from "../conversations/read.js";
import { commitRequest } from "../conversations/versioned-write.js";
import { checkRunFields, enforceRuns } from "../replies/runs.js";
import type { Handler } from "../services.js";
import { addsMessages, applyStateChanges } from "./changes.js";

export const getState: Handler<"getState"> = async (services, request, { caller, signal }) => {
  const address = addressOf(caller, request.conversationId);
  const found = await tryRead(services, address, { signal }, async (view) => {
    const head = requireHead(caller, address, view.head);
    return { ...position(head), state: await view.state(), usage: totalsOf(head.usage) };
  });
  return create(GetStateResponseSchema, found ?? { state: {}, usage: {} });
};

export const updateState: Handler<"updateState"> = async (services, request, { caller }) => {
  checkId("conversation_id", request.conversationId);
  if (request.changes.length === 0) throw invalid("changes", "is empty; give one change at least");
  checkChanges("changes", request.changes);
  checkRunFields(request);
  const call = { caller, kind: EventKind.STATE_CHANGED, method: StateService.method.updateState, request };
  return commitRequest(services, call, async (draft) => {
    await enforceRuns(draft, request, addsMessages(request.changes));
    return { results: await applyStateChanges(draft, "changes", request.changes) };
  });
};
