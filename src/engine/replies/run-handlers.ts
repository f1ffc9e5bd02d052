import { ConversationService, EventKind, RunState } from "../../common/api.js";
import { checkId, checkOptionalId } from "../../domain/checks.js";
import { runOf } from "../../domain/settings.js";
import { commitRequest } from "../conversations/versioned-write.js";
import type { Handler } from "../services.js";
import * as runs from "./runs.js";

const { method } = ConversationService;
const kind = EventKind.RUN_CHANGED;

export const startRun: Handler<"startRun"> = async (services, request, { caller }) => {
  const fields = { runId: "", ifBusy: request.ifBusy };
  runs.checkRunFields(fields);
  const leaseMs = runs.leaseMsOf(request.lease) ?? runs.DEFAULT_LEASE_MS;
  return commitRequest(services, { caller, kind, method: method.startRun, request }, async (draft) => {
    await runs.enforceRuns(draft, fields, true);
    return { run: runOf(runs.startRun(draft, leaseMs)) };
  });
};

export const renewRun: Handler<"renewRun"> = async (services, request, { caller }) => {
  checkId("run_id", request.runId);
  const leaseMs = runs.leaseMsOf(request.lease);
  return commitRequest(services, { caller, kind, method: method.renewRun, request }, async (draft) => {
    const run = runOf(await runs.renewRun(draft, request.runId, leaseMs ? { leaseMs } : {}));
    runs.noteRun(draft, run.id, RunState.RENEWED);
    return { run };
  });
};

export const endRun: Handler<"endRun"> = async (services, request, { caller }) => {
  checkId("run_id", request.runId);
  return commitRequest(services, { caller, kind, method: method.endRun, request }, async (draft) => {
    const run = await runs.renewRun(draft, request.runId);
    await runs.endRun(draft, run.id, RunState.ENDED);
  });
};

export const cancelRun: Handler<"cancelRun"> = async (services, request, { caller }) => {
  checkOptionalId("run_id", request.runId);
  return commitRequest(services, { caller, kind, method: method.cancelRun, request }, async (draft) => {
    const stopped = draft.head.runs.filter(({ id }) => !request.runId || id === request.runId);
    for (const { id } of stopped) await runs.endRun(draft, id, RunState.CANCELLED);
    return { cancelled: stopped.length > 0 };
  });
};
