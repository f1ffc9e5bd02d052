import { delimiter } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { startTestServer } from "../../src/testing/index.js";
import { projectRoot } from "../support/process.js";
import { run, snippet } from "./toolchain.js";

test.for(["url", "grpcUrl"])("the buf curl recipes work on %s", async (port) => {
  const server = await startTestServer();
  onTestFinished(() => server.close());

  const output = await run("bash", ["-ec", snippet("sh", "buf curl")], {
    TURNSTORE_URL: server[port],
    PATH: `${projectRoot}node_modules/.bin${delimiter}${process.env.PATH}`,
  });

  const [methods, ...answers] = output.split(/^(?=\{)/m);
  const [appended, chain, branched, first, caughtUp] = answers.map((answer) => JSON.parse(answer));
  const messages = [{ id: appended.headId, role: "ROLE_USER", parts: [{ text: "Hello" }] }];
  expect(methods.split("\n")).toContain("turnstore.v1.ConversationService/Append");
  expect(chain).toMatchObject({ messages });
  expect(branched.conversation).toMatchObject({ id: "shell-2", headId: appended.headId });
  expect(first.event).toMatchObject({ kind: "EVENT_KIND_CREATED", messages });
  expect(caughtUp.caughtUp.version).toBe("1");
});
