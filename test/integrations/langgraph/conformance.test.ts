import { deltaChannelHistoryTests, validate } from "@langchain/langgraph-checkpoint-validation";
import * as vitest from "vitest";
import { TurnstoreSaver } from "../../../src/integrations/langgraph/index.js";
import { startTestServer, type TestServer } from "../../../src/testing/index.js";

// The suite expects vitest's globals.
Object.assign(globalThis, vitest);

let server: TestServer;
const initializer = {
  checkpointerName: "TurnstoreSaver",
  async beforeAll() {
    server = await startTestServer();
  },
  afterAll: () => server.close(),
  createCheckpointer: () => new TurnstoreSaver({ client: server.client }),
  destroyCheckpointer: () => server.reset(),
};

validate(initializer);
deltaChannelHistoryTests(initializer);
