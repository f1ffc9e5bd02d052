import type { GetContextResponse } from "../../../src/common/api.js";
import { type Facts, placeOf } from "../harness/facts.js";

/** A context that came as changes to an earlier one is, once joined, the same as any other of that version. */
export function* wholeContexts(facts: Facts): Generator<string> {
  const piecesById = new Map<string, string[]>();
  const textByVersion = new Map<string, string>();
  for (const call of facts.calls("GetContext")) {
    const response: GetContextResponse | undefined = call.replies[0]?.message;
    if (!response) continue;
    const previous = piecesById.get(call.request.previousContextId) ?? [];
    const pieces = response.pieces.flatMap(({ json, copyFrom, copyCount }) =>
      copyCount > 0 ? previous.slice(copyFrom, copyFrom + copyCount) : json,
    );
    if (response.contextId) piecesById.set(response.contextId, pieces);
    const text = response.json || pieces.join("");
    const version = `${response.uid} ${response.version}`;
    if ((textByVersion.get(version) ?? text) !== text)
      yield `${placeOf(call)} has two contexts at version ${response.version}: see tick ${call.start}`;
    textByVersion.set(version, text);
  }
}
