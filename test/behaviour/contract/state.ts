import { expect } from "vitest";
import { EventKind, Role } from "../../../src/common/api.js";
import { invalid, missing, refused } from "../calls.js";
import { call, change, part, range, talk, user } from "../messages.js";

const output = (callId: string, kind = "text", value = "done", more = {}) =>
  change("enqueueToolOutput", { callId, output: { case: kind, value }, ...more });
const label = (name: string, kind: string, value: string) =>
  change("storeQuestionLabel", { name, question: { case: kind, value } });
const variable = (name: string, valueJson: string) => change("setVariable", { name, valueJson });
const increment = change("incrementSequence");

export const fullState = {
  questionDefinitions: [{ id: "q", label: "Age?", name: "age" }],
  questionLabels: [{ name: "age", label: "Age?" }],
  formFields: [{ name: "age", callId: "c1" }],
  sequenceNumber: 41n,
  draftBlocks: [{ id: "intro", title: "Intro", text: "Once", questionNames: ["age"] }],
  skill: { skillKey: "interview", resumeAt: "2" },
  skillCancelled: true,
  variables: [{ name: "n", valueJson: "9007199254740993" }],
};

export function workingState(it) {
  it("has defaults for an unknown id, which a read does not create", async ({ chat }) => {
    const state = { pendingToolOutputs: [], sequenceNumber: 0n, skillCancelled: false, variables: [] };
    expect(await chat.getState()).toMatchObject({ state, usage: { inputTokens: 0n }, version: 0n, uid: "" });
    await missing(chat.get());
    const { uid } = await chat.updateState({ changes: [increment], create: { title: "Made" } });
    expect(await chat.get()).toMatchObject({ uid, title: "Made", version: 1n });
  });

  it("enqueues tool outputs into the history and the queue, and clears the first N", async ({ chat }) => {
    const { stateResults, headId } = await chat.add([user("u"), call("c1"), call("c2")], {
      stateChanges: [output("c1"), output("c2", "json", '{"n": 1.0}', { isError: true })],
    });
    const [first, second] = stateResults.map(({ messageId }) => messageId);
    expect(headId).toBe(second);
    const holding = (id, value) => ({ id, role: Role.TOOL, parts: [part("toolResult", value)] });
    expect((await chat.chain()).slice(3)).toMatchObject([
      holding(first, { callId: "c1", parts: [part("text", "done")] }),
      holding(second, { callId: "c2", isError: true, parts: [part("json", '{"n": 1.0}')] }),
    ]);
    await invalid(chat.apply(change("clearToolOutputs", {})), "changes[0].clear_tool_outputs.count");
    expect(await chat.apply(change("clearToolOutputs", { count: 0 }))).toMatchObject([{ removed: 0 }]);
    expect(await chat.apply(change("clearToolOutputs", { count: 1 }))).toMatchObject([{ removed: 1 }]);
    expect((await chat.state()).pendingToolOutputs).toMatchObject([{ callId: "c2", messageId: second }]);
    expect(await chat.apply(change("clearToolOutputs", { count: 9 }))).toMatchObject([{ removed: 1 }]);
    expect(await chat.chain()).toHaveLength(5);
  });

  it("queues no output whose message the conversation lacks", async ({ chat }) => {
    await chat.add([...talk("u"), call("c")], { stateChanges: [output("c")] });
    const copy = await chat.fork({ fromMessageId: "u", copyState: true });
    expect((await copy.state()).pendingToolOutputs).toEqual([]);
    await chat.replaceMessages({ messages: talk("u"), erase: true });
    expect((await chat.state()).pendingToolOutputs).toEqual([]);
  });

  it("stores labels of predefined and generated questions", async ({ chat }) => {
    await chat.apply(change("setQuestionDefinitions", { definitions: fullState.questionDefinitions }));
    const results = await chat.apply(
      label("", "predefinedId", "q"),
      label("other", "predefinedId", "q"),
      label("other", "generatedText", "Why?"),
    );
    expect(results.map(({ label }) => label)).toEqual(["Age?", "Age?", "Why?"]);
    const labels = [...fullState.questionLabels, { name: "other", label: "Why?" }];
    expect((await chat.state()).questionLabels).toMatchObject(labels);
    expect(await chat.apply(change("clearQuestionLabels"))).toMatchObject([{ removed: 2 }]);
    expect(await chat.state()).toMatchObject({ questionLabels: [], questionDefinitions: [{ id: "q" }] });
  });

  it("stores and looks up form fields", async ({ chat }) => {
    for (const callId of ["c1", "c2"])
      await chat.apply(change("storeFormField", { name: "__proto__", callId }));
    const found = await chat.apply(
      ...["__proto__", "toString"].map((name) => change("lookUpFormField", { name })),
    );
    expect(found.map(({ callId }) => callId)).toEqual(["c2", ""]);
    expect((await chat.state()).formFields).toHaveLength(1);
  });

  it("answers 100 concurrent increments with 1 to 100", async ({ chat, replica }) => {
    const writers = [chat, (await replica()).open(chat.id)];
    const results = await Promise.all(range(100).map((index) => writers[index % 2].apply(increment)));
    const values = results.map(([{ sequenceNumber }]) => Number(sequenceNumber) - 1);
    expect(values.sort((a, b) => a - b)).toEqual(range(100));
  });

  it("keeps draft blocks in order", async ({ chat }) => {
    const put = (id, text, position?) => change("putDraftBlock", { block: { id, text }, position });
    const texts = async () => (await chat.state()).draftBlocks.map(({ text }) => text).join("");
    await chat.apply(put("a", "a"), put("b", "b"), put("c", "c", 0), put("a", "A"));
    expect(await texts()).toBe("cAb");
    await chat.apply(put("c", "C", 2));
    expect(await texts()).toBe("AbC");
    const remove = change("deleteDraftBlock", { id: "b" });
    expect(await chat.apply(remove, remove)).toMatchObject([{ removed: 1 }, { removed: 0 }]);
    expect(await texts()).toBe("AC");
  });

  it("flags a cancelled skill, but not a completed or absent one", async ({ chat }) => {
    const { skill } = fullState;
    const after = async (...changes) => {
      const returned = (await chat.apply(...changes)).at(-1).skill;
      const state = await chat.state();
      return [returned?.skillKey, state.skill?.resumeAt, state.skillCancelled];
    };
    expect(await after(change("setSkill", skill))).toEqual([undefined, "2", false]);
    expect(await after(change("clearSkill"), change("cancelSkill"))).toEqual([undefined, undefined, false]);
    expect(await after(change("setSkill", skill), change("cancelSkill"))).toEqual([
      "interview",
      undefined,
      true,
    ]);
    expect(await after(change("cancelSkill"))).toEqual([undefined, undefined, true]);
    expect(await after(change("clearSkillCancelled"))).toEqual([undefined, undefined, false]);
  });

  it("keeps variables as given, in the order first set", async ({ chat }) => {
    await chat.apply(
      variable("2", "1"),
      variable("1", "null"),
      variable("x", "0"),
      variable("2", '{"b":1, "a":1e999}'),
    );
    expect(await chat.apply(change("deleteVariable", { name: "x" }))).toMatchObject([{ removed: 1 }]);
    expect((await chat.state()).variables).toMatchObject([
      { name: "2", valueJson: '{"b":1, "a":1e999}' },
      { name: "1", valueJson: "null" },
    ]);
  });

  it("replaces the whole state, and tells subscribers each change as it was sent", async ({ chat }) => {
    await chat.apply(variable("old", "1"));
    const changes = [change("replaceState", fullState), increment, variable("n", "2")];
    const results = await chat.apply(...changes);
    const variables = [{ name: "n", valueJson: "2" }];
    expect(await chat.state()).toMatchObject({ ...fullState, sequenceNumber: 42n, variables });
    const event = (await chat.events()).at(-1);
    expect(event).toMatchObject({
      kind: EventKind.STATE_CHANGED,
      stateChanges: changes,
      stateResults: results,
    });
  });

  it("refuses a list of over 10,000 entries, alone or in a whole state", async ({ chat }) => {
    const many = Array.from({ length: 10_001 }, (_, index) => ({ id: `q${index}`, label: "?" }));
    const cases = [
      ["set_question_definitions.definitions", change("setQuestionDefinitions", { definitions: many })],
      ["replace_state.question_definitions", change("replaceState", { questionDefinitions: many })],
    ];
    for (const [field, tooLong] of cases)
      await refused(chat.apply(tooLong), "LIMIT_EXCEEDED", `changes[0].${field}`);
  });

  it("names the field of a bad change, and applies nothing of its request", async ({ chat }) => {
    await chat.add([user("u"), call("c")], { stateChanges: [increment] });
    const before = await chat.getState();
    const twice = [...fullState.questionDefinitions, ...fullState.questionDefinitions];
    const cases = [
      ["", {}],
      [".enqueue_tool_output.call_id", output("")],
      [".enqueue_tool_output.json", output("c", "json", "{")],
      [".enqueue_tool_output", change("enqueueToolOutput", { callId: "c" })],
      [
        ".set_question_definitions.definitions[1].id",
        change("setQuestionDefinitions", { definitions: twice }),
      ],
      [".store_question_label.predefined_id", label("n", "predefinedId", "unknown")],
      [".store_question_label.name", label("", "generatedText", "Why?")],
      [".store_form_field.name", change("storeFormField", { callId: "c" })],
      [".store_form_field.call_id", change("storeFormField", { name: "n" })],
      [".look_up_form_field.name", change("lookUpFormField")],
      [".record_usage.usage", change("recordUsage")],
      [".record_usage.usage.cost_nano_usd", change("recordUsage", { usage: { costNanoUsd: -1n } })],
      [".put_draft_block.block.id", change("putDraftBlock", { block: {} })],
      [".delete_draft_block.id", change("deleteDraftBlock")],
      [".set_skill.skill_key", change("setSkill")],
      [".set_variable.name", variable("", "1")],
      [".set_variable.value_json", variable("n", "")],
      [
        ".replace_state.variables[0].value_json",
        change("replaceState", { variables: [{ name: "n", valueJson: "{" }] }),
      ],
    ];
    await Promise.all(cases.map(([field, bad]) => invalid(chat.apply(increment, bad), `changes[1]${field}`)));
    await invalid(chat.apply(), "changes");
    const stateChanges = [increment, change("recordUsage", { usage: { inputTokens: 1n } }), output("none")];
    await refused(chat.add([user("v")], { stateChanges }), "ORPHAN_TOOL_RESULT", "state_changes[2]");
    await refused(chat.replaceMessages({ stateChanges, erase: true }), "ORPHAN_TOOL_RESULT");
    expect(await chat.getState()).toEqual(before);
    expect(await chat.apply(increment)).toMatchObject([{ sequenceNumber: 2n }]);
  });
}
