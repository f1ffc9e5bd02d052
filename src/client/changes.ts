import type { MessageInitShape } from "@bufbuild/protobuf";
import {
  type DraftBlockSchema,
  type QuestionDefinitionSchema,
  type StateChange,
  type StateChangeResult,
  StateChangeSchema,
  type UsageSchema,
  type WorkingStateSchema,
} from "../common/api.js";
import { checked } from "./check.js";
import { invalid } from "./errors.js";
import { jsonText } from "./json.js";
import { toolOutput } from "./messages.js";
import { checkKeys } from "./options.js";

export type StateChangeInit = MessageInitShape<typeof StateChangeSchema>;

type Question =
  | { name?: string; predefinedId: string; generatedText?: undefined }
  | { name: string; generatedText: string; predefinedId?: undefined };

const of = (init: StateChangeInit["change"]): StateChange => checked(StateChangeSchema, { change: init });

/** Builds state changes, for a list that applies at once: `stateChanges` of an append, or a handle's `update`. */
export const change = {
  /** Adds a call's result to the history and to the queue. A string is text, any other value JSON. */
  enqueueToolOutput: (callId: string, output: unknown, { isError }: { isError?: boolean } = {}) =>
    of({ case: "enqueueToolOutput", value: { callId, output: toolOutput(output), isError } }),
  /** Drops the oldest `count` from the queue. */
  clearToolOutputs: (count: number) => of({ case: "clearToolOutputs", value: { count } }),
  setQuestionDefinitions: (definitions: MessageInitShape<typeof QuestionDefinitionSchema>[]) =>
    of({ case: "setQuestionDefinitions", value: { definitions } }),
  /** Stores what was asked: a predefined question's label, or a generated question's text. */
  storeQuestionLabel: (asked: Question) => {
    checkKeys(asked, ["name", "predefinedId", "generatedText"]);
    if ((asked.predefinedId === undefined) === (asked.generatedText === undefined)) {
      throw invalid("question", "give either predefinedId or generatedText");
    }
    const question =
      asked.predefinedId === undefined
        ? ({ case: "generatedText", value: asked.generatedText } as const)
        : ({ case: "predefinedId", value: asked.predefinedId } as const);
    return of({ case: "storeQuestionLabel", value: { name: asked.name, question } });
  },
  clearQuestionLabels: () => of({ case: "clearQuestionLabels", value: {} }),
  /** Remembers which tool call a form field answers. */
  storeFormField: (name: string, callId: string) => of({ case: "storeFormField", value: { name, callId } }),
  lookUpFormField: (name: string) => of({ case: "lookUpFormField", value: { name } }),
  incrementSequence: () => of({ case: "incrementSequence", value: {} }),
  /** Counts usage that belongs to no message. */
  recordUsage: (usage: MessageInitShape<typeof UsageSchema>, model?: string) =>
    of({ case: "recordUsage", value: { usage, model } }),
  putDraftBlock: (block: MessageInitShape<typeof DraftBlockSchema>, position?: number) =>
    of({ case: "putDraftBlock", value: { block, position } }),
  deleteDraftBlock: (id: string) => of({ case: "deleteDraftBlock", value: { id } }),
  setSkill: (skillKey: string, resumeAt?: string) => of({ case: "setSkill", value: { skillKey, resumeAt } }),
  /** Ends the skill normally. */
  clearSkill: () => of({ case: "clearSkill", value: {} }),
  /** Ends the skill and, if there was one, sets `skillCancelled`. */
  cancelSkill: () => of({ case: "cancelSkill", value: {} }),
  clearSkillCancelled: () => of({ case: "clearSkillCancelled", value: {} }),
  /** A value that JSON cannot hold is refused, with its path. */
  setVariable: (name: string, value: unknown) =>
    of({ case: "setVariable", value: { name, valueJson: jsonText(value) } }),
  deleteVariable: (name: string) => of({ case: "deleteVariable", value: { name } }),
  replaceState: (state: MessageInitShape<typeof WorkingStateSchema>) =>
    of({ case: "replaceState", value: state }),
} satisfies Record<NonNullable<StateChange["change"]["case"]>, unknown>;

type Name = keyof typeof change;

/** The field of its result that a change's method returns. */
const returned = {
  enqueueToolOutput: "messageId",
  clearToolOutputs: "removed",
  storeQuestionLabel: "label",
  clearQuestionLabels: "removed",
  lookUpFormField: "callId",
  incrementSequence: "sequenceNumber",
  deleteDraftBlock: "removed",
  cancelSkill: "skill",
  deleteVariable: "removed",
} as const satisfies Partial<Record<Name, keyof StateChangeResult>>;

/** A method for each change, which commits it alone. */
export type ChangeMethods = {
  [N in keyof typeof change]: (
    ...args: Parameters<(typeof change)[N]>
  ) => Promise<N extends keyof typeof returned ? StateChangeResult[(typeof returned)[N]] : undefined>;
};

export function changeMethods(
  apply: (changes: StateChange[]) => Promise<StateChangeResult[]>,
): ChangeMethods {
  const fields: Partial<Record<string, keyof StateChangeResult>> = returned;
  const methods = Object.entries(change).map(([name, build]: [string, (...args: never[]) => StateChange]) => [
    name,
    async (...args: never[]) => {
      const [result] = await apply([build(...args)]);
      const field = fields[name];
      return field && result?.[field];
    },
  ]);
  return Object.fromEntries(methods);
}
