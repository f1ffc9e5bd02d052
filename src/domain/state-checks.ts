import {
  type DraftBlock,
  type FormField,
  type QuestionDefinition,
  type StateChange,
  type Variable,
  type WorkingState,
  WorkingStateSchema,
} from "../common/api.js";
import { limits } from "../common/limits.js";
import { checkCount, checkId, checkJson, checkOptionalId, checkSize } from "./checks.js";
import { invalid, quote } from "./errors.js";
import { checkUsage } from "./usage.js";

function checkGiven(field: string, text: string, what: string): void {
  if (!text) throw invalid(field, `is empty; give ${what}`);
}

function checkKeyedList<Key extends string, Entry extends Record<Key, string>>(
  field: string,
  entries: readonly Entry[],
  key: Key,
  check: (field: string, entry: Entry) => void,
): void {
  const seen = new Set<string>();
  for (const [index, entry] of entries.entries()) {
    const path = `${field}[${index}]`;
    check(path, entry);
    if (seen.has(entry[key]))
      throw invalid(`${path}.${key}`, `${quote(entry[key])} is there twice; keep one`);
    seen.add(entry[key]);
  }
}

function checkDefinition(field: string, definition: QuestionDefinition): void {
  checkId(`${field}.id`, definition.id);
  checkOptionalId(`${field}.name`, definition.name);
  checkGiven(`${field}.label`, definition.label, "what the user is shown");
}

function checkFormField(field: string, formField: FormField): void {
  checkId(`${field}.name`, formField.name);
  checkGiven(`${field}.call_id`, formField.callId, "the id of the tool call");
}

function checkDraftBlock(field: string, block: DraftBlock): void {
  checkId(`${field}.id`, block.id);
  for (const [index, name] of block.questionNames.entries())
    checkId(`${field}.question_names[${index}]`, name);
}

function checkVariable(field: string, variable: Variable): void {
  checkId(`${field}.name`, variable.name);
  checkJson(`${field}.value_json`, variable.valueJson, limits.stateBytes);
}

/** A change looks through a list, so their lengths bound a request's work. */
export function checkListLengths(field: string, state: WorkingState): void {
  for (const { name, localName, fieldKind } of WorkingStateSchema.fields) {
    const list = state[localName as keyof WorkingState];
    if (fieldKind === "list" && Array.isArray(list))
      checkCount(`${field}.${name}`, list.length, limits.entriesPerStateList);
  }
}

export function checkState(field: string, state: WorkingState): void {
  checkListLengths(field, state);
  for (const [index, output] of state.pendingToolOutputs.entries()) {
    checkGiven(`${field}.pending_tool_outputs[${index}].call_id`, output.callId, "the id of the tool call");
    checkId(`${field}.pending_tool_outputs[${index}].message_id`, output.messageId);
  }
  checkKeyedList(`${field}.question_definitions`, state.questionDefinitions, "id", checkDefinition);
  checkKeyedList(`${field}.question_labels`, state.questionLabels, "name", (path, { name }) =>
    checkId(`${path}.name`, name),
  );
  checkKeyedList(`${field}.form_fields`, state.formFields, "name", checkFormField);
  checkKeyedList(`${field}.draft_blocks`, state.draftBlocks, "id", checkDraftBlock);
  checkKeyedList(`${field}.variables`, state.variables, "name", checkVariable);
  if (state.skill) checkId(`${field}.skill.skill_key`, state.skill.skillKey);
}

/** The path of a change's arguments, such as `changes[2].set_skill`. */
export function pathOfChange(list: string, index: number, { change }: StateChange): string {
  const name = change.case?.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  return name ? `${list}[${index}].${name}` : `${list}[${index}]`;
}

function checkChange(field: string, { change }: StateChange): void {
  switch (change.case) {
    case undefined:
      throw invalid(field, "is empty; set one change, such as set_variable");
    case "enqueueToolOutput": {
      const { callId, output } = change.value;
      checkGiven(`${field}.call_id`, callId, "the id of the call that this answers");
      if (!output.case) throw invalid(field, "has no output; set text or json");
      if (output.case === "json") checkJson(`${field}.json`, output.value);
      break;
    }
    case "clearToolOutputs":
      if (change.value.count === undefined)
        throw invalid(`${field}.count`, "is missing; say how many to drop");
      break;
    case "setQuestionDefinitions":
      checkCount(`${field}.definitions`, change.value.definitions.length, limits.entriesPerStateList);
      checkKeyedList(`${field}.definitions`, change.value.definitions, "id", checkDefinition);
      break;
    case "storeQuestionLabel": {
      const { name, question } = change.value;
      if (!question.value) throw invalid(field, "has no question; set predefined_id or generated_text");
      if (name || question.case === "generatedText") checkId(`${field}.name`, name);
      break;
    }
    case "storeFormField":
      checkFormField(field, change.value);
      break;
    case "lookUpFormField":
    case "deleteVariable":
      checkId(`${field}.name`, change.value.name);
      break;
    case "recordUsage":
      if (!change.value.usage) throw invalid(`${field}.usage`, "is missing; give what was spent");
      checkUsage(`${field}.usage`, change.value.usage);
      checkSize(`${field}.model`, change.value.model, limits.idBytes);
      break;
    case "putDraftBlock":
      if (!change.value.block) throw invalid(`${field}.block`, "is missing; give the block");
      checkDraftBlock(`${field}.block`, change.value.block);
      break;
    case "deleteDraftBlock":
      checkId(`${field}.id`, change.value.id);
      break;
    case "setSkill":
      checkId(`${field}.skill_key`, change.value.skillKey);
      break;
    case "setVariable":
      checkVariable(field, change.value);
      break;
    case "replaceState":
      checkState(field, change.value);
  }
}

/** All that can be checked without the conversation. */
export function checkChanges(list: string, changes: readonly StateChange[]): void {
  checkCount(list, changes.length, limits.changesPerRequest);
  for (const [index, change] of changes.entries()) checkChange(pathOfChange(list, index, change), change);
}
