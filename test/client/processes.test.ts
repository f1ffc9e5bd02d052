import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { createTurnstore as overFetch } from "../../src/client/index.js";
import { createTurnstore, MessageStatus, textOf } from "../../src/client/node.js";
import { startTestServer } from "../../src/testing/index.js";
import { steadyPorts } from "../support/ports.js";
import { spawnServer } from "../support/server.js";
import { collect, runFile, until } from "./support.js";

const store = mkdtempSync(join(tmpdir(), "turnstore-client-"));
let server = null;
beforeAll(async () => {
  server = await spawnServer({ store, ...(await steadyPorts()) });
});
afterAll(async () => {
  await server.kill();
  rmSync(store, { recursive: true, force: true });
});

/** A writer in a process of its own, and a reader of each kind in this one. */
function startReply(conversationId, leaseMs, { url, grpcUrl } = server) {
  const clients = [createTurnstore({ url: grpcUrl }), overFetch({ url })];
  onTestFinished(() => Promise.all(clients.map((client) => client.close())));
  const views = clients.map((client) => client.follow(conversationId, { wait: true }));
  for (const view of views) collect(view);
  const writer = runFile("test/client/writer-process.ts", [grpcUrl, conversationId, String(leaseMs)]);
  const matches = (message, text, status) => message?.status === status && textOf(message) === text;
  return {
    client: clients[0],
    writer,
    write: (...tokens) => writer.child.stdin.write(`${tokens.join("\n")}\n`),
    async everyReaderSees(text, status) {
      await until(() => views.every((view) => matches(view.current.messages[0], text, status)));
      const { messages } = await clients[0].getChain({ conversationId });
      expect(messages.map((message) => [textOf(message), message.status])).toEqual([[text, status]]);
    },
  };
}

test("a writer killed in mid-reply leaves the partial reply, marked interrupted, for every reader", async () => {
  // The clock stands still until the writer is dead, so that no stall can lapse the short lease sooner.
  const own = await startTestServer({ sweepIntervalMs: 50 });
  onTestFinished(own.close);
  own.clock.advance(0);
  const { writer, write, everyReaderSees } = startReply("killed", 2_000, own);
  write("Half ", "a rep");
  await everyReaderSees("Half a rep", MessageStatus.STREAMING);
  writer.child.kill("SIGKILL");
  await writer.exit;
  // A renewal that was on its way may still arrive, so time goes on passing.
  const passing = setInterval(() => own.clock.advance(2_000), 50);
  onTestFinished(() => clearInterval(passing));
  await everyReaderSees("Half a rep", MessageStatus.INTERRUPTED);
});

test("a cancel from a third process stops the writer", async () => {
  const { client, writer, write, everyReaderSees } = startReply("cancelled", 3_600_000);
  write("So far");
  await everyReaderSees("So far", MessageStatus.STREAMING);
  await client.cancelRun({ conversationId: "cancelled" });
  expect([await writer.exit, writer.stdout]).toEqual([0, "RUN_CANCELLED\n"]);
  await everyReaderSees("So far", MessageStatus.CANCELLED);
});

test.each([
  ["other text", "No, \ndo not pay\n"],
  ["no text", ""],
])("a retry from another process that writes %s fails, and is not spliced", async (id, input) => {
  const client = createTurnstore({ url: server.grpcUrl });
  onTestFinished(() => client.close());
  const stored = async () => (await client.getChain({ conversationId: id })).messages.map(textOf).join("|");
  const attempt = () => runFile("test/client/writer-process.ts", [server.grpcUrl, id, "3600000", "r"]);
  const first = attempt();
  first.child.stdin.write("Yes, \n");
  await until(async () => (await stored().catch(() => "")) === "Yes, ");
  first.child.kill("SIGKILL");

  const second = attempt();
  second.child.stdin.end(input);
  await second.exit;
  expect([second.stdout, await stored()]).toEqual(["CONFLICT\n", "Yes, "]);
});

test("a server killed in mid-reply comes back, writer and readers carry on, and the text is exact", async () => {
  const { client, writer, write, everyReaderSees } = startReply("restarted", 3_600_000);
  const frames = collect(client.subscribe({ conversationId: "restarted", fromBeginning: true, wait: true }));
  let text = "Begun ";
  write(text);
  await everyReaderSees(text, MessageStatus.STREAMING);
  const model = setInterval(() => {
    const token = `${text.length}🙂 `;
    text += token;
    write(token);
  }, 3);
  onTestFinished(() => clearInterval(model));
  const deltaFrames = () => frames.items.filter(({ frame }) => frame.case === "deltas").length;
  await until(() => deltaFrames() > 5);
  await server.kill("SIGKILL");
  await server.restart();
  const before = deltaFrames();
  await until(() => deltaFrames() > before);
  clearInterval(model);
  writer.child.stdin.end();

  expect([await writer.exit, writer.stdout]).toEqual([0, "finished\n"]);
  await everyReaderSees(text, MessageStatus.COMPLETE);
  const versions = () =>
    frames.items.flatMap(({ frame }) => (frame.case === "event" ? [frame.value.version] : []));
  await until(() => versions().length >= 2);
  expect(versions()).toEqual([1n, 2n]);
});
