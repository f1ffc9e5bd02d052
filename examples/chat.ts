// A terminal chat with any OpenAI-compatible model. The history lives in Turnstore, so the same id goes on
// where it stopped, and other windows can follow a reply as it is written. Ctrl-C stops a reply.
//
//   OPENAI_BASE_URL=http://127.0.0.1:11434/v1 OPENAI_MODEL=llama3.2 npx tsx examples/chat.ts my-chat
import { createInterface } from "node:readline";
import { createTurnstore, Format, IfBusy, type ReplyWriter, Role, textOf, userMessage } from "turnstore/node";
import { complete } from "./model.js";

const { OPENAI_MODEL, TURNSTORE_URL, TURNSTORE_TOKEN } = process.env;
const conversationId = process.argv[2] ?? "chat";

const show = (text: string) => process.stdout.write(text.replace(/[^\P{Cc}\n\t]/gu, ""));

function relay(history: object, reply: ReplyWriter): Promise<void> {
  return reply.pipe(complete(history, reply.signal), {
    format: Format.OPENAI_CHAT,
    onEvent: ({ data }) => data !== "[DONE]" && show(JSON.parse(data).choices?.[0]?.delta?.content ?? ""),
  });
}

const client = createTurnstore({ url: TURNSTORE_URL, token: TURNSTORE_TOKEN });

async function answer(question: string, signal: AbortSignal): Promise<void> {
  // Typing in a second window cancels the answer that the first is writing.
  const request = { conversationId, ifBusy: IfBusy.CANCEL };
  await client.run(
    request,
    async (run) => {
      await run.append(userMessage(question));
      const context = await client.getContext({
        conversationId,
        format: Format.OPENAI_CHAT,
        maxTokens: 8_000,
      });
      await run.reply((reply) => relay(JSON.parse(context.json), reply), { model: OPENAI_MODEL });
    },
    { signal },
  );
}

for (const message of (await client.conversation(conversationId).load()).messages) {
  show(`${message.role === Role.USER ? "> " : ""}${textOf(message)}\n`);
}

const terminal = createInterface({ input: process.stdin, output: process.stdout, prompt: "> " });
let stop: AbortController | undefined;
let open = true;
terminal.on("SIGINT", () => (stop ? stop.abort() : terminal.close()));
terminal.on("close", () => {
  open = false;
});
terminal.prompt();
for await (const line of terminal) {
  if (line.trim() !== "") {
    stop = new AbortController();
    await answer(line, stop.signal).catch((error: Error) => show(` [${error.message}]`));
    stop = undefined;
    show("\n");
  }
  if (open) terminal.prompt();
}
await client.close();
