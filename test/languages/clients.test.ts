import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";

import { create, fromJsonString } from "@bufbuild/protobuf";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import {
  createTurnstore,
  Format,
  MessageStatus,
  PartSchema,
  SubscribeResponseSchema,
} from "../../src/client/node.js";
import { applyDelta } from "../../src/common/deltas.js";
import { needs } from "../support/needs.js";
import { steadyPorts } from "../support/ports.js";
import { projectRoot } from "../support/process.js";
import { type SpawnedServer, spawnServer } from "../support/server.js";
import { startClockedServer, startRestarter, startSecureServer } from "./servers.js";
import { goExamples, hasToolchain, python, run } from "./toolchain.js";

const SLOW = 480_000;
const NGINX_TESTS = "test/languages/python/test_nginx.py";

describe.skipIf(!hasToolchain())("Python and Go", () => {
  let folder: string;
  let server: SpawnedServer;
  let env: Record<string, string>;

  beforeAll(async () => {
    folder = mkdtempSync(join(tmpdir(), "turnstore-"));
    const ports = await steadyPorts();
    // Built afresh, so that what is tested is the source and not the last setup's copy of it.
    const packages = join(folder, "site-packages");
    const offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"];
    const installing = run(python, ["-m", "pip", "install", ...offline, "--target", packages, "."]);
    const building = run("go", ["-C", "examples/go", "build", "-o", goExamples, "./worker"]);
    const starting = spawnServer({ store: join(folder, "store"), ...ports }).then((started) => {
      server = started;
    });
    await Promise.all([installing, building, starting]);
    env = {
      PYTHONPATH: [packages, process.env.PYTHONPATH].filter(Boolean).join(delimiter),
      PYTHONUTF8: "1",
      OPENAI_AGENTS_DISABLE_TRACING: "1",
      TURNSTORE_URL: server.grpcUrl,
      TURNSTORE_TOKEN: "",
    };
  }, SLOW);

  afterAll(async () => {
    await server?.stop();
    rmSync(folder, { recursive: true, force: true });
  });

  function start(program: string, args: string[], url: string) {
    const child = spawn(program, args, {
      env: { ...process.env, ...env, TURNSTORE_URL: url },
      stdio: ["pipe", "pipe", "inherit"],
    });
    onTestFinished(() => void child.kill("SIGKILL"));
    return { child, exitCode: once(child, "close").then(([code]) => code) };
  }

  test(
    "Python streams a call, Go answers it, and TypeScript reads a branch: every byte is equal",
    async () => {
      const conversationId = "three 😀";
      const text = "a\u0000b 😀 é e\u0301 \u2028 \ufeff";
      const json = `{"z": 9007199254740993, "1": 1.10,"text":${JSON.stringify(text)},"n":-18446744073709551617}`;
      const call = create(PartSchema, {
        kind: { case: "toolCall", value: { id: "c1", name: "echo", arguments: json } },
      });
      const [prose, data] = [
        create(PartSchema, { kind: { case: "text", value: text } }),
        create(PartSchema, { kind: { case: "json", value: json } }),
      ];

      const go = start(`${goExamples}worker`, [conversationId], server.url);
      const frames = [];
      // Not readline, which on Node 24 also ends a line at the text's U+2028.
      let unended = "";
      go.child.stdout.setEncoding("utf8").on("data", (chunk) => {
        const lines = (unended + chunk).split("\n");
        unended = lines.pop();
        for (const line of lines) frames.push(fromJsonString(SubscribeResponseSchema, line).frame);
      });
      const events = () => frames.filter((frame) => frame.case === "event").map((frame) => frame.value);
      const partsSeenLive = () =>
        frames.reduce((parts, frame) => {
          if (frame.case === "reply") return [...frame.value.parts];
          if (frame.case === "deltas") for (const delta of frame.value.deltas) applyDelta(parts, delta);
          return parts;
        }, []);
      const eventually = (check: () => void) => vi.waitFor(check, { timeout: 50_000 });

      const writer = start(
        python,
        [`${projectRoot}test/languages/python/stream_reply.py`, conversationId],
        server.grpcUrl,
      );
      const write = (...step: string[]) => writer.child.stdin.write(`${JSON.stringify(step)}\n`);
      // One UTF-16 unit a chunk, which cuts each emoji in two.
      for (const unit of text.split("")) write("text", unit);
      await eventually(() => expect(partsSeenLive()).toEqual([prose]));

      const restarted = server.restart();
      write("tool_call", "c1", "echo");
      for (const unit of json.split("")) write("tool_arguments", unit);
      await restarted;
      await eventually(() => expect(partsSeenLive()).toEqual([prose, call]));
      writer.child.stdin.end();
      expect(await writer.exitCode).toBe(0);
      await eventually(() => expect(events()).toHaveLength(3));

      const client = createTurnstore({ url: server.url });
      onTestFinished(() => client.close());
      await client.branch({ conversationId, newConversationId: "branch" });
      await client.deleteConversation({ conversationId });
      expect(await go.exitCode).toBe(0);
      expect(events().map((event) => event.version)).toEqual([1n, 2n, 3n, 4n]);

      const { messages, openToolCalls } = await client.getChain({ conversationId: "branch" });
      const result = create(PartSchema, {
        kind: { case: "toolResult", value: { callId: "c1", parts: [prose, data] } },
      });
      expect(messages.map(({ parts, status }) => [parts, status])).toEqual([
        [[prose, call], MessageStatus.COMPLETE],
        [[result], MessageStatus.COMPLETE],
      ]);
      expect(messages).toEqual(
        events()
          .slice(1, 3)
          .flatMap((event) => event.messages),
      );
      expect(openToolCalls).toEqual([]);
      const asChat = await client.getChain({ conversationId: "branch", format: Format.OPENAI_CHAT });
      expect(JSON.parse(asChat.json).messages[0].tool_calls[0].function.arguments).toBe(json);
    },
    SLOW,
  );

  async function expectPytestToPass(selection: string, moreEnv = {}) {
    const options = ["-q", "--tb=short", "-p", "no:cacheprovider", selection];
    const report = await run(python, ["-m", "pytest", ...options], {
      ...env,
      ...moreEnv,
      MAIN_URL: server.url,
      RESTART_ADDRESS: await startRestarter(server),
    });
    expect(report).toMatch(/^\d+ passed in /m);
  }

  test(
    "the Python client, its Agents SDK session, its snippets and its examples pass their own tests",
    async () =>
      expectPytestToPass(`--ignore=${NGINX_TESTS}`, {
        ...(await startSecureServer()),
        ...(await startClockedServer()),
      }),
    SLOW,
  );

  test.skipIf(!needs("nginx", spawnSync("nginx", ["-v"]).status === 0))(
    "the Python client works behind nginx",
    () => expectPytestToPass(NGINX_TESTS),
    SLOW,
  );
});
