// A guided interview with two assistants in one session. The interviewer asks through a tool call and takes
// a form answer; the writer drafts a section from it. Each run is one step, and keeps nothing in memory.
//
//   npx tsx examples/interview.ts my-session                 asks, or repeats the open question
//   npx tsx examples/interview.ts my-session "A tool library"   answers it
import { assistantMessage, change, createTurnstore, toolCall } from "turnstore/node";

const [sessionId = "interview", answer] = process.argv.slice(2);

const questions = [
  { id: "q-idea", name: "idea", label: "What do you want to start?" },
  { id: "q-audience", name: "audience", label: "Who is it for?" },
];

const client = createTurnstore({ url: process.env.TURNSTORE_URL, token: process.env.TURNSTORE_TOKEN });
await client.putSession({ session: { id: sessionId, templateId: "project-brief" } });

const assistant = (name: string) =>
  client.conversation(`${sessionId}/${name}`, { create: { sessionId, assistant: name } });
const interviewer = assistant("interviewer");
const writer = assistant("writer");

/** The call, its label, its form field and the place to resume are one commit. */
async function ask({ id, name }: (typeof questions)[number]): Promise<void> {
  const callId = `call-${await interviewer.incrementSequence()}`;
  await interviewer.append(assistantMessage(toolCall(callId, "ask_question", { id })), {
    stateChanges: [
      change.setQuestionDefinitions(questions),
      change.storeQuestionLabel({ predefinedId: id }),
      change.storeFormField(name, callId),
      change.setSkill("interview", name),
    ],
  });
}

async function takeAnswer(field: string, value: string): Promise<void> {
  const callId = await interviewer.lookUpFormField(field);
  await interviewer.update([
    change.enqueueToolOutput(callId, { [field]: value }),
    change.setVariable(field, value),
    change.clearSkill(),
  ]);
}

/** An answer leaves the queue only once it is drafted, so a crash in between loses nothing. */
async function draftPending(): Promise<void> {
  const { state } = await interviewer.load();
  for (const { callId } of state.pendingToolOutputs) {
    const name = state.formFields.find((field) => field.callId === callId)?.name ?? "";
    const title = state.questionLabels.find((question) => question.name === name)?.label;
    const notes = `${title} ${await interviewer.getVariable(name)}`;
    // A real writer would send `messages` to a model here.
    const text = await client.turn(writer.id, notes, () => `In their own words: ${notes}`, {
      create: { sessionId, assistant: "writer" },
    });
    await writer.putDraftBlock({ id: name, title, text, questionNames: [name] });
    await interviewer.clearToolOutputs(1);
  }
}

const waitingFor = (await interviewer.load()).state.skill?.resumeAt;
if (waitingFor && answer !== undefined) await takeAnswer(waitingFor, answer);
await draftPending();

const { state } = await interviewer.load();
const next = questions.find(({ name }) => !state.variables.some((variable) => variable.name === name));
if (next && !state.skill) await ask(next);

for (const { id, text } of (await writer.load()).state.draftBlocks) console.log(`[${id}] ${text}`);
console.log(next ? `Question: ${next.label}` : "The brief is complete.");
await client.close();
