import { clone, create, type MessageInitShape } from "@bufbuild/protobuf";
import {
  type EnqueueToolOutput,
  type Message,
  MessageSchema,
  type PutDraftBlock,
  QuestionLabelSchema,
  Role,
  type StateChange,
  type StateChangeResultSchema,
  type StoreQuestionLabel,
  type WorkingState,
  WorkingStateSchema,
} from "../common/api.js";
import { invalid, overLimit, quote } from "./errors.js";

export type ChangeResult = MessageInitShape<typeof StateChangeResultSchema>;

/** The changes that touch nothing but the state. */
type OwnChange = Exclude<StateChange["change"], { case: "enqueueToolOutput" | "recordUsage" | undefined }>;

function putNamed<Entry extends { name: string }>(entries: Entry[], entry: Entry): ChangeResult {
  const at = entries.findIndex(({ name }) => name === entry.name);
  entries[at < 0 ? entries.length : at] = entry;
  return {};
}

function remove<Entry>(entries: Entry[], matches: (entry: Entry) => boolean): ChangeResult {
  const at = entries.findIndex(matches);
  return { removed: at < 0 ? 0 : entries.splice(at, 1).length };
}

function storeLabel(
  field: string,
  state: WorkingState,
  { name, question }: StoreQuestionLabel,
): ChangeResult {
  let entry = { name, label: question.value ?? "" };
  if (question.case === "predefinedId") {
    const definition = state.questionDefinitions.find(({ id }) => id === question.value);
    if (!definition) {
      throw invalid(
        `${field}.predefined_id`,
        `no question is defined as ${quote(question.value)}; define it with set_question_definitions first`,
      );
    }
    entry = { name: name || definition.name, label: definition.label };
    if (!entry.name) throw invalid(`${field}.name`, "is empty, and the definition has no name; give one");
  }
  putNamed(state.questionLabels, create(QuestionLabelSchema, entry));
  return { label: entry.label };
}

function putBlock(state: WorkingState, { block, position }: PutDraftBlock): ChangeResult {
  if (!block) return {};
  const blocks = state.draftBlocks;
  const at = blocks.findIndex(({ id }) => id === block.id);
  if (at >= 0) blocks.splice(at, 1);
  blocks.splice(position ?? (at < 0 ? blocks.length : at), 0, block);
  return {};
}

/** Applies one checked change to `state`, in place. */
export function applyChange(field: string, state: WorkingState, change: OwnChange): ChangeResult {
  switch (change.case) {
    case "clearToolOutputs":
      return { removed: state.pendingToolOutputs.splice(0, change.value.count).length };
    case "setQuestionDefinitions":
      state.questionDefinitions = change.value.definitions;
      return {};
    case "storeQuestionLabel":
      return storeLabel(field, state, change.value);
    case "clearQuestionLabels":
      return { removed: state.questionLabels.splice(0).length };
    case "storeFormField":
      return putNamed(state.formFields, change.value);
    case "lookUpFormField":
      return { callId: state.formFields.find(({ name }) => name === change.value.name)?.callId };
    case "incrementSequence":
      if (state.sequenceNumber === 2n ** 64n - 1n)
        throw overLimit(field, "the number is at the limit of 64 bits");
      return { sequenceNumber: ++state.sequenceNumber };
    case "putDraftBlock":
      return putBlock(state, change.value);
    case "deleteDraftBlock":
      return remove(state.draftBlocks, ({ id }) => id === change.value.id);
    case "setSkill":
      state.skill = change.value;
      return {};
    case "clearSkill":
    case "cancelSkill": {
      const { skill } = state;
      state.skill = undefined;
      if (!skill || change.case === "clearSkill") return { removed: skill ? 1 : 0 };
      state.skillCancelled = true;
      return { skill, removed: 1 };
    }
    case "clearSkillCancelled":
      state.skillCancelled = false;
      return {};
    case "setVariable":
      return putNamed(state.variables, change.value);
    case "deleteVariable":
      return remove(state.variables, ({ name }) => name === change.value.name);
    case "replaceState":
      Object.assign(state, { skill: undefined }, clone(WorkingStateSchema, change.value));
      return {};
  }
}

/** The message that an enqueued output adds to the history. */
export function messageOfOutput({ callId, output, isError }: EnqueueToolOutput): Message {
  return create(MessageSchema, {
    role: Role.TOOL,
    parts: [{ kind: { case: "toolResult", value: { callId, isError, parts: [{ kind: output }] } } }],
  });
}

/** A change as its event keeps it: an enqueued output is in the event's message already. */
export function changeForLog(given: StateChange): StateChange {
  const { change } = given;
  if (change.case !== "enqueueToolOutput") return given;
  return { ...given, change: { case: change.case, value: { ...change.value, output: { case: undefined } } } };
}
