// The first release and this one, side by side on one store, as in a rolling upgrade.
import { describe, expect, onTestFinished, test } from "vitest";
import { TurnstoreChats } from "../../src/integrations/ai-sdk/index.js";
import { startServer } from "../../src/server/index.js";
import { openStore } from "../../src/storage/index.js";
import { allEntries, allKeys } from "../support/records.js";
import { hasRelease, importReleased } from "../support/release.js";
import { storeKind } from "../support/stores.js";
import { connect, grpcPort } from "./calls.js";
import { live, talk, words } from "./messages.js";
import { ownWorld } from "./world.js";

const settings = { port: 0, grpcPort: 0, sweepIntervalMs: 0, logLevel: "silent", shutdownGraceMs: 100 };

describe.skipIf(!hasRelease()).each(["folder", "postgres"].map(storeKind))("on $name", (kind) => {
  test.skipIf(!kind.available)(
    "a replica of the first release cannot touch what this one wrote",
    async () => {
      const released = await importReleased("src/server/index.ts");
      const store = await kind.create();
      onTestFinished(store.destroy);
      const start = async (startIt) => {
        const server = await startIt({ ...settings, store: store.url });
        const clients = connect(server, grpcPort);
        onTestFinished(() => Promise.resolve(clients.hangUp()).then(server.close));
        return clients;
      };
      const old = await start(released.startServer);
      const create = { userId: "ann", sessionId: "s", assistant: "helper" };
      await old.open("moved").add([...talk("u", "a", "v"), live("b")], { create });
      await old.open("moved").appendDelta({ messageId: "b", deltas: words("Begun, ") });
      for (const id of ["untouched", "deleted"]) await old.open(id).add(talk("u"));

      const current = await start(startServer);
      await current
        .open("moved")
        .appendDelta({ messageId: "b", index: 1, deltas: words("ended."), finish: {} });
      await current.api.putSession({ session: { id: "s", fieldsJson: '{"a":1}' } });
      await current.open("deleted").deleteConversation();

      const keyv = await openStore(store.url);
      onTestFinished(() => keyv.disconnect());
      const everything = async () => [await keyv.getMany(await allKeys(keyv)), await allEntries(keyv)];
      const before = await everything();
      const moved = old.open("moved");
      const attempts = [
        () => moved.chain(),
        () => moved.add(talk("w")),
        () => moved.deleteConversation(),
        () => old.api.deleteSession({ sessionId: "s" }),
        () => old.api.purge({ userId: "ann" }),
        () => old.api.sweep({}),
      ];
      for (const attempt of attempts) await expect(attempt()).rejects.toThrow("[internal]");
      expect(await everything()).toEqual(before);

      await old.open("untouched").add(talk("w"));
      expect(await current.open("untouched").ids()).toEqual(["u", "w"]);
      expect(await current.open("moved").texts()).toEqual(["u", "a", "v", "Begun, ended."]);
      expect((await current.api.sweep({})).freedMessages).toBe(1);
      await expect(start(released.startServer)).rejects.toThrow("the store has format 2");
    },
  );
});

test.skipIf(!hasRelease())("a redaction reaches the branches that the first release made", async () => {
  const store = await storeKind("folder").create();
  onTestFinished(store.destroy);
  const released = await importReleased("src/server/index.ts");
  const oldServer = await released.startServer({ ...settings, store: store.url });
  const old = connect(oldServer, grpcPort);
  await old.open("source").add(talk("u", "secret"));
  const middle = await old.open("source").fork();
  const branches = [await middle.fork(), await old.open("source").fork()];
  await middle.deleteConversation();
  old.hangUp();
  await oldServer.close();

  const server = await startServer({ ...settings, store: store.url });
  const { open, hangUp } = connect(server, grpcPort);
  onTestFinished(() => Promise.resolve(hangUp()).then(server.close));
  await open(branches[0].id).redactMessage({ messageId: "secret" });
  for (const { id } of [{ id: "source" }, ...branches]) expect(await open(id).texts()).toEqual(["u", ""]);
});

test.skipIf(!hasRelease())("the first release's chats do not write a stopped answer again", async () => {
  const { server, chat } = await ownWorld();
  const { createTurnstore } = await importReleased("src/client/index.ts");
  const released = await importReleased("src/integrations/ai-sdk/index.ts");
  const chats = new released.TurnstoreChats({ client: createTurnstore({ url: server.url }) });
  await chat.add([...talk("u"), live("a")]);
  await chat.appendDelta({ messageId: "a", deltas: words("It is") });
  // What a page has that watched the answer.
  const watched = [
    { id: "u", role: "user", parts: [{ type: "text", text: "u" }] },
    { id: "a", role: "assistant", parts: [{ type: "step-start" }, { type: "text", text: "It is" }] },
  ];
  await chats.stop(chat.id);
  await chats.save(chat.id, watched);
  expect(await chat.tree()).toHaveLength(2);
  const [, answer] = await new TurnstoreChats({ client: server.client }).load(chat.id);
  expect(answer).toEqual({ ...watched[1], stopped: "cancelled" });
});
