import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

const conditions = ["turnstore-source"];

export default defineConfig({
  resolve: { conditions },
  ssr: { resolve: { conditions } },
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: "test/support/build.ts",
    // Most tests wait on a socket or a child process, so a worker for each core would leave the cores idle.
    maxWorkers: availableParallelism() + 1,
    testTimeout: 60_000,
    hookTimeout: 60_000,
  },
});
