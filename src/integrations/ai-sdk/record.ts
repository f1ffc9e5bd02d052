import type { UIMessage } from "ai";
import {
  ErrorReason,
  hasReason,
  MessageStatus,
  type ReplyWriter,
  type RunHandle,
  type Turnstore,
} from "../../client/index.js";
import { STEP_START } from "../../common/marks.js";
import type { Target } from "../history.js";
import { sameJson } from "../json.js";
import type { Answer } from "./answer.js";
import { type Relink, relinkParts, storingFiles } from "./files.js";
import { save } from "./messages.js";
import { hasResult, isTool, newResults, remainder, typedPart, type UiPart } from "./steps.js";
import { describe, type StepReports } from "./usage.js";

const endings = { error: MessageStatus.INTERRUPTED, abort: MessageStatus.CANCELLED };

const contentOf = (step: UiPart[]): UiPart[] => step.filter(({ type }) => type !== STEP_START);

/**
 * Mirrors a step's parts into a live reply. Appended text is sent as a delta; any other change replaces the
 * part.
 */
function mirrorInto(reply: ReplyWriter, inputs: ReadonlyMap<string, string>): (step: UiPart[]) => void {
  const written: { shape: string; length: number }[] = [];
  return (step) => {
    for (const [index, part] of contentOf(step).entries()) {
      const streamsInput = isTool(part) && part.state === "input-streaming";
      // Omit streaming input: a provider-run tool is an opaque part, and would be rewritten for every chunk
      // of it.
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
        // Leave a trailing half of a surrogate pair to the delta, which waits for the other half.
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
export class Recorder {
  readonly #client: Turnstore;
  readonly #run: RunHandle;
  readonly #answer: Answer;
  readonly #reports: StepReports;
  readonly #target: Target;
  /** The reference of each file that is stored, by its URL. */
  readonly #files = new Map<string, string>();
  #storedMetadata: unknown;
  /** The index of the step being recorded. */
  #index = 0;

  constructor(client: Turnstore, run: RunHandle, answer: Answer, reports: StepReports) {
    this.#client = client;
    this.#run = run;
    this.#answer = answer;
    this.#reports = reports;
    this.#target = { conversationId: run.id, runId: run.runId };
    this.#storedMetadata = answer.message?.metadata;
  }

  /** Reads the answer to its end. `previous` is the message before it. */
  async record(previous: UIMessage | undefined): Promise<void> {
    const answer = this.#answer;
    const continued = answer.steps;
    this.#index = Math.max(0, continued.length - 1);
    for (; ; this.#index++) {
      const stored = continued[this.#index];
      if (!stored) await this.#writeStep();
      await this.#writeResults(stored ?? []);
      if (!this.#superseded) break;
    }
    // A late data part or result can change a step that is already stored, so save the final message too.
    if (answer.message && !answer.ending && contentOf(answer.steps.flat()).length > 0) {
      await save(this.#client, this.#target, previous ? [previous, answer.message] : [answer.message], true);
    }
  }

  get #step(): UiPart[] {
    return this.#answer.steps[this.#index] ?? [];
  }

  get #superseded(): boolean {
    return this.#answer.steps.length > this.#index + 1;
  }

  readonly #storeFile: Relink = async (file) => {
    const reference = this.#files.get(file.url) ?? (await storingFiles(this.#client, this.#target)(file));
    this.#files.set(file.url, reference);
    return reference;
  };

  async #writeStep(): Promise<void> {
    const answer = this.#answer;
    while (contentOf(this.#step).length === 0) {
      if (this.#superseded || !(await answer.advance())) return;
    }
    const { stepsEnded } = answer;
    // A step without tool results stays open, so that the message's final metadata can be stored on it.
    const isOver = () => this.#superseded || (answer.stepsEnded > stepsEnded && this.#step.some(hasResult));
    let discarded = false;
    const stream = async (reply: ReplyWriter) => {
      const mirror = mirrorInto(reply, answer.inputs);
      try {
        do {
          reply.signal.throwIfAborted();
          discarded = contentOf(this.#step).length === 0;
          if (discarded) return { status: MessageStatus.INTERRUPTED };
          mirror(await relinkParts(this.#step, this.#storeFile));
        } while (!isOver() && (await answer.advance()));
      } catch (error) {
        // Through the reply, so that a stopped step counts as one response.
        const stopped = hasReason(reply.signal.reason, ErrorReason.RUN_CANCELLED, ErrorReason.RUN_LAPSED);
        const report = stopped ? this.#reports.take(stepsEnded) : undefined;
        if (report) await reply.finish(describe(report));
        throw error;
      }
      const report = answer.stepsEnded > stepsEnded ? this.#reports.take(stepsEnded) : undefined;
      const providerFields = this.#messageFields();
      this.#storedMetadata = answer.message?.metadata;
      const status = answer.ending && !isOver() ? endings[answer.ending] : undefined;
      return { ...(report && describe(report)), status, providerFields };
    };
    const opening = { groupId: answer.message?.id, providerFields: this.#messageFields() };
    const { messageId } = await this.#run.reply(stream, opening);
    if (!discarded) return;
    // The SDK has reset the step to try it again, so the next attempt takes this one's place.
    const { message } = await this.#client.getMessage({ conversationId: this.#run.id, messageId });
    await this.#client.setHead({ ...this.#target, messageId: message?.parentId });
    await this.#writeStep();
  }

  #messageFields() {
    const metadata = this.#answer.message?.metadata;
    const fields = sameJson(metadata, this.#storedMetadata) ? {} : { metadata };
    return remainder(fields, this.#step[0]?.type !== STEP_START && "unmarked");
  }

  /** Appends the step's results as they come, until the next step begins. */
  async #writeResults(stored: UiPart[]): Promise<void> {
    let written = stored;
    do {
      const results = newResults(this.#answer.message?.id ?? "", written, this.#step);
      if (results) await this.#client.append({ ...this.#target, messages: [results] });
      written = this.#step;
    } while (!this.#superseded && (await this.#answer.advance()));
  }
}
