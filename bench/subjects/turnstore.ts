import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { promisify } from "node:util";
import {
  create,
  type DescMessage,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import { Client, credentials } from "@grpc/grpc-js";
import {
  ConversationService,
  createTurnstore,
  Format,
  type MessageSchema,
  Role,
  type SubscribeResponse,
  type Turnstore,
  textOf,
} from "turnstore/node";
import { Health } from "../../gen/ts/grpc/health/v1/health_pb.js";
import { projectRoot } from "../../test/support/process.js";
import { CONVERSATIONS, range, rate, WINDOW } from "../measure.js";
import type { Relay } from "../relay.js";
import type { Server } from "../servers.js";
import type { Row, Subject, Workload, Written } from "../subject.js";

const run = promisify(execFile);
const { append, getChain } = ConversationService.method;

export const typed = ({ role, text }: Written): MessageInitShape<typeof MessageSchema> => ({
  role: role === "user" ? Role.USER : Role.ASSISTANT,
  parts: [{ kind: { case: "text", value: text } }],
});

const RESPONSE = { model: "gpt-4o", usage: { inputTokens: 1000n, outputTokens: 250n } };

/** An assistant's message is then priced, and gets an entry in the ledger. */
export const withUsage: typeof typed = (written) =>
  Object.assign(typed(written), written.role === "assistant" ? RESPONSE : {});

/** Our client as it comes: request ids, retries, one stream for writes, and its cache of chains. */
export function ownClient(url: string, toMessage = typed): Subject {
  const client = createTurnstore({ url });
  return {
    append: (conversationId, messages) =>
      client.append({ conversationId, messages: messages.map(toMessage) }),
    newest: async (conversationId) =>
      (await client.getChain({ conversationId, limit: WINDOW })).messages.map(textOf),
    close: () => client.close(),
  };
}

/** Replies through `reply.pipe`. The writers and the subscribers share one client. */
export function ownRelay(server: Server): Relay {
  const client = createTurnstore({ url: server.grpcUrl });
  return {
    server,
    async open(conversationId, onText) {
      const messages = [typed({ role: "user", text: "What do the docs say?" })];
      const reply = await client.startReply({ conversationId, messages });
      const frames = await caughtUp(client, conversationId);
      const reading = readReply(frames, onText);
      return (chunks) =>
        Promise.all([reply.pipe(chunks, { format: Format.OPENAI_CHAT }).then(() => reply.finish()), reading]);
    },
    close: () => client.close(),
  };
}

export type Frames = AsyncGenerator<SubscribeResponse, void>;

export async function caughtUp(client: Turnstore, conversationId: string): Promise<Frames> {
  const frames = client.subscribe({ conversationId });
  while ((await frames.next()).value?.frame.case !== "caughtUp");
  return frames;
}

/** Gives `onText` what is new in each frame, until the reply has ended. */
async function readReply(frames: Frames, onText: (text: string) => void): Promise<void> {
  let length = 0;
  const add = (text: string) => {
    length += text.length;
    onText(text);
  };
  for await (const { frame } of frames) {
    if (frame.case === "deltas") {
      for (const { change } of frame.value.deltas) if (change.case === "text") add(change.value);
    } else if (frame.case === "reply") add(textOf(frame.value).slice(length));
    else if (frame.case === "event") return add(frame.value.messages.map(textOf).join("").slice(length));
  }
}

interface Method<Input extends DescMessage, Output extends DescMessage> {
  readonly name: string;
  readonly parent: { readonly typeName: string };
  readonly input: Input;
  readonly output: Output;
}

function unary<Input extends DescMessage, Output extends DescMessage>(
  client: Client,
  { name, parent, input, output }: Method<Input, Output>,
  request: MessageInitShape<Input>,
): Promise<MessageShape<Output>> {
  return new Promise((resolve, reject) => {
    client.makeUnaryRequest(
      `/${parent.typeName}/${name}`,
      (message: MessageShape<Input>) => Buffer.from(toBinary(input, message)),
      (bytes) => fromBinary(output, bytes),
      create(input, request),
      (error, response) => (response ? resolve(response) : reject(error)),
    );
  });
}

const grpcJs = (url: string): Client => new Client(new URL(url).host, credentials.createInsecure());

/** One unary call for each operation, with a request id on each write. */
export function stockClient(url: string): Subject {
  const client = grpcJs(url);
  return {
    append: (conversationId, messages) =>
      unary(client, append, { conversationId, requestId: randomUUID(), messages: messages.map(typed) }),
    newest: async (conversationId) =>
      (await unary(client, getChain, { conversationId, limit: WINDOW })).messages.map(textOf),
    close: async () => client.close(),
  };
}

/** The health check, whose answer is ready: the most that a unary call from grpc-js can do on a port. */
export function noOp(name: string, url: string): Row {
  const client = grpcJs(url);
  const call = () => unary(client, Health.method.check, {});
  const appends = (seconds: number) =>
    rate(
      seconds,
      range(CONVERSATIONS).map(() => call),
    );
  return { name, workloads: { appends }, close: async () => client.close() };
}

/** Undefined without Go. */
export async function goClient(name: string, url: string): Promise<Row | undefined> {
  const program = `${projectRoot}.tools/bench-go`;
  try {
    await run("go", ["build", "-o", program, "."], { cwd: `${projectRoot}bench/go` });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    throw error;
  }
  const measure = (workload: Workload) => async (seconds: number) =>
    Number((await run(program, [new URL(url).host, workload, `${seconds}s`])).stdout);
  const workloads = { appends: measure("appends"), reads: measure("reads"), turns: measure("turns") };
  return { name, workloads, close: async () => {} };
}
