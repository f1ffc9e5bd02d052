import type { UIMessage } from "ai";
import { MessageStatus, type ReplyWriter, type RunHandle, type Turnstore } from "../../client/index.js";
import { sameJson } from "../json.js";
import type { Answer, StepReport } from "./answer.js";
import { save } from "./messages.js";
import { hasResult, isTool, newResults, remainder, STEP_START, typedPart, type UiPart } from "./steps.js";

const endings = { error: MessageStatus.INTERRUPTED, abort: MessageStatus.CANCELLED };

const contentOf = (step: UiPart[]): UiPart[] => step.filter(({ type }) => type !== STEP_START);

function describe({ usage, finishReason, response }: StepReport) {
  return {
    model: response.modelId,
    finishReason,
    usage: {
      inputTokens: BigInt(usage.inputTokens ?? 0),
      cacheReadTokens: BigInt(usage.inputTokenDetails.cacheReadTokens ?? 0),
      cacheWriteTokens: BigInt(usage.inputTokenDetails.cacheWriteTokens ?? 0),
      outputTokens: BigInt(usage.outputTokens ?? 0),
      reasoningTokens: BigInt(usage.outputTokenDetails.reasoningTokens ?? 0),
    },
  };
}

/** Keeps a live reply's parts equal to a step's. Text that grew goes as a delta, any other change whole. */
function mirrorInto(reply: ReplyWriter, inputs: ReadonlyMap<string, string>): (step: UiPart[]) => void {
  const written: { shape: string; length: number }[] = [];
  return (step) => {
    for (const [index, part] of contentOf(step).entries()) {
      const streamsInput = isTool(part) && part.state === "input-streaming";
      // The provider's tools are opaque, and would be written whole for each piece of their input.
      const shown = streamsInput ? { ...part, input: undefined, rawInput: undefined } : part;
      const empty = typedPart(shown, "");
      const shape = JSON.stringify(empty, (_key, value) =>
        value instanceof Uint8Array ? value.length : value,
      );
      const grows = empty.kind?.case === "toolCall" ? "arguments" : empty.kind?.case;
      const text = String((streamsInput ? inputs.get(String(part.toolCallId)) : part.text) ?? "");
      const held = written[index];
      let length = held?.shape === shape && held.length <= text.length ? held.length : undefined;
      if (length === undefined) {
        // Half of a surrogate pair is left to the delta, which holds it back for the other.
        length = text.length - (/[\ud800-\udbff]/.test(text.slice(-1)) ? 1 : 0);
        reply.part(typedPart(shown, text.slice(0, length).toWellFormed()), index);
      }
      if (text.length > length && (grows === "text" || grows === "reasoning" || grows === "arguments")) {
        reply.delta({ part: index, change: { case: grows, value: text.slice(length) } });
      }
      written[index] = { shape, length: text.length };
    }
  };
}

/** Stores an answer as it is made: each step a live reply, followed by a message with its tools' results. */
export async function record(
  client: Turnstore,
  run: RunHandle,
  before: readonly UIMessage[],
  answer: Answer,
  reports: (StepReport | undefined)[],
): Promise<void> {
  const target = { conversationId: run.id, runId: run.runId };
  const continued = answer.steps;
  let metadata = answer.message?.metadata;

  for (let index = Math.max(0, continued.length - 1), more = true; more; index++) {
    const step = () => answer.steps[index] ?? [];
    const superseded = () => answer.steps.length > index + 1;
    const isEmpty = () => contentOf(step()).length === 0;
    let stored = continued[index];
    if (!stored) {
      while (isEmpty() && !superseded() && (await answer.advance()));
      const { stepsEnded } = answer;
      const form = step()[0]?.type !== STEP_START && "unmarked";
      const stream = async (reply: ReplyWriter) => {
        const mirror = mirrorInto(reply, answer.inputs);
        // A step that has no results to put after it stays open, for the metadata that ends a message.
        const over = () => superseded() || (answer.stepsEnded > stepsEnded && step().some(hasResult));
        do {
          reply.signal.throwIfAborted();
          mirror(step());
        } while (!over() && (await answer.advance()));
        const report = answer.stepsEnded > stepsEnded ? reports[stepsEnded] : undefined;
        if (report) reports[stepsEnded] = undefined;
        const changed = !sameJson(metadata, answer.message?.metadata);
        metadata = answer.message?.metadata;
        return {
          ...(report && describe(report)),
          status: answer.ending && !over() ? endings[answer.ending] : undefined,
          providerFields: changed ? remainder({ metadata }, form) : undefined,
        };
      };
      if (!isEmpty()) {
        const changed = !sameJson(metadata, answer.message?.metadata);
        const providerFields = remainder(changed ? { metadata: answer.message?.metadata } : {}, form);
        await run.reply(stream, { groupId: answer.message?.id, providerFields });
      }
    }
    do {
      const results = newResults(answer.message?.id ?? "", stored ?? [], step());
      if (results) await client.append({ ...target, messages: [results] });
      stored = step();
    } while (!superseded() && (await answer.advance()));
    more = superseded();
  }

  // A stream can change a step that is closed: a data part, a late result. Then this writes that step again.
  const { message } = answer;
  if (message && !answer.ending && contentOf(answer.steps.flat()).length > 0) {
    await save(client, target, [...before.slice(-1), message]);
  }
  const changes = reports.flatMap((report) => {
    if (!report) return [];
    const { usage, model } = describe(report);
    return { change: { case: "recordUsage" as const, value: { usage, model } } };
  });
  if (changes.length > 0) await client.append({ ...target, stateChanges: changes });
}
