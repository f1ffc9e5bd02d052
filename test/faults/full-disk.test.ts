import { execFileSync, spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { statSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { Format, MessageStatus, Role } from "../../src/common/api.js";
import { durationOfMs } from "../../src/domain/time.js";
import { StorageFullError } from "../../src/storage/backend.js";
import { needs } from "../support/needs.js";
import { spawnServer } from "../support/server.js";
import { createFolder } from "../support/stores.js";
import { apiOf, collect, dial } from "./harness/api.js";
import { unmeddled } from "./harness/faulty-store.js";
import { outcome, replicaOn, said } from "./harness/replicas.js";

const conversationId = "c";

test.skipIf(!needs("prlimit", !spawnSync("prlimit", ["--version"]).error))(
  "a server whose folder cannot grow refuses writes, goes on reading, and recovers",
  async () => {
    const folder = await createFolder();
    const server = await spawnServer({ store: folder.url });
    const { transport, close } = dial(server.grpcUrl);
    onTestFinished(async () => {
      close();
      await server.stop();
      await folder.destroy();
    });
    const api = apiOf(transport);
    const limitFiles = (size: number | string) =>
      execFileSync("prlimit", [`--pid=${server.pid}`, `--fsize=${size}:`]);
    const requests = Array.from({ length: 100 }, (_, index) => ({
      conversationId,
      requestId: `r${index}`,
      messages: [said(randomBytes(20_000).toString("base64"), { id: `m${index}` })],
    }));
    const stored = async () => (await api.getChain({ conversationId })).messages.map(({ id }) => id).sort();

    limitFiles(statSync(`${folder.url}/data.mdb`).size + 500_000);
    const outcomes: string[] = [];
    for (let at = 0; at < requests.length; at += 4)
      outcomes.push(
        ...(await Promise.all(requests.slice(at, at + 4).map((each) => outcome(api.append(each))))),
      );
    expect(new Set(outcomes)).toEqual(new Set(["ok", "STORAGE_FULL"]));
    expect(await stored()).toEqual(
      outcomes.flatMap((each, index) => (each === "ok" ? `m${index}` : [])).sort(),
    );
    expect((await api.listConversations({})).conversations).toHaveLength(1);
    expect((await fetch(`${server.url}/healthz`)).status).toBe(200);

    limitFiles("unlimited");
    await Promise.all(requests.map((each) => api.append(each)));
    expect(await stored()).toEqual(requests.map((_, index) => `m${index}`).sort());
    expect((await collect(api.check({}))).flatMap(({ damaged }) => damaged)).toEqual([]);
  },
);

test("reads go on while a full store cannot even record what has expired or lapsed", async () => {
  const replica = await replicaOn();
  const { api } = replica;
  const ttl = durationOfMs(1000);
  const reply = { id: "m", role: Role.ASSISTANT, status: MessageStatus.STREAMING };
  await api.append({ conversationId, messages: [said("a"), reply], lease: ttl });
  await api.createConversation({
    conversation: { id: "expired", ttl, sessionId: "expired", assistant: "a" },
  });
  await api.putSession({ session: { id: "s" } });
  replica.now += 1000;
  replica.meddle = (operation, _argument, perform) =>
    operation === "commit" ? Promise.reject(new StorageFullError()) : perform();

  const calls = {
    getConversation: api.getConversation({ conversationId }),
    getChain: api.getChain({ conversationId }),
    getState: api.getState({ conversationId }),
    getContext: api.getContext({ conversationId, format: Format.ANTHROPIC }),
    exportConversation: collect(api.exportConversation({ conversationId })),
    subscribe: collect(api.subscribe({ conversationId, fromBeginning: true, stopWhenCaughtUp: true })),
    check: collect(api.check({})),
  };
  const outcomes = await Promise.all(Object.values(calls).map(outcome));
  expect(Object.keys(calls).filter((_, index) => outcomes[index] !== "ok")).toEqual([]);
  expect(await outcome(api.getMessage({ conversationId, messageId: "none" }))).toBe("MESSAGE_NOT_FOUND");
  expect(await outcome(api.getChain({ conversationId: "expired" }))).toBe("CONVERSATION_NOT_FOUND");
  expect(await outcome(api.getSession({ sessionId: "expired" }))).toBe("SESSION_NOT_FOUND");
  expect((await api.listConversations({})).conversations).toMatchObject([{ id: conversationId }]);
  expect((await api.listSessions({})).sessions).toMatchObject([{ id: "s" }]);
  expect(await outcome(api.append({ conversationId, messages: [said("b")] }))).toBe("STORAGE_FULL");

  replica.meddle = unmeddled;
  expect((await api.getMessage({ conversationId, messageId: "m" })).message?.status).toBe(
    MessageStatus.INTERRUPTED,
  );
  expect(await replica.leftovers()).toEqual([]);
});
