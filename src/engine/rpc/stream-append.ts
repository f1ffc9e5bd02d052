import { ErrorReason, type StreamAnswer, type StreamWrite } from "../../common/api.js";
import { limits } from "../../common/limits.js";
import { fieldError, invalid } from "../../domain/errors.js";
import type { Core } from "../core.js";
import type { Caller, WriteStream } from "../types.js";
import type { Decide, Progress } from "../writer.js";
import { prepareAppend } from "./append.js";
import { prepareDelta } from "./append-delta.js";

const MOST_REMEMBERED = 10_000;
const FORGOTTEN: Progress = { failed: true };

export function openWriteStream(core: Core, caller: Caller): WriteStream {
  /** Each conversation's latest write, while it is under way or if it failed. */
  const latest = new Map<string, Progress>();
  /** Once a failure has been forgotten, a write that follows nothing known may be following it. */
  let unknown: Progress | undefined;

  async function submit(
    { request }: StreamWrite,
    previous: Progress | undefined,
    progress: Progress,
  ): Promise<StreamAnswer> {
    if (!request.case) throw invalid("requests", "has an empty entry; set append or delta");
    const prepared =
      request.case === "append"
        ? prepareAppend(core, request.value, caller)
        : prepareDelta(request.value, caller);
    const decide: Decide<unknown> = (desk) => {
      if (!previous?.failed) return prepared.decide(desk);
      throw fieldError(
        ErrorReason.PREVIOUS_REFUSED,
        "follows",
        "the write before this one failed; mend that and send both again",
      );
    };
    progress.failed = false;
    const value = await core.writer.submit(prepared.address, decide, progress);
    return { $typeName: "turnstore.v1.StreamAnswer", result: { case: request.case, value } } as StreamAnswer;
  }

  return async (write) => {
    const id = write.request.value?.conversationId.slice(0, limits.idBytes + 1) ?? "";
    const previous = write.follows ? (latest.get(id) ?? unknown) : undefined;
    // It counts as failed until it has passed its checks.
    const progress = { failed: true };
    latest.set(id, progress);
    try {
      return await submit(write, previous, progress);
    } finally {
      const forget = progress.failed
        ? latest.size > MOST_REMEMBERED
        : !unknown || latest.size > MOST_REMEMBERED;
      if (forget && latest.get(id) === progress) {
        latest.delete(id);
        if (progress.failed) unknown = FORGOTTEN;
      }
    }
  };
}
