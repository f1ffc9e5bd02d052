import { once } from "node:events";
import { Worker } from "node:worker_threads";
import type { Sql } from "./database.js";

export interface Connection {
  /** One statement at a time. */
  readonly sql: Sql;
  close(): Promise<unknown>;
}

/** An SQLite connection on a thread of its own, which keeps the process alive only while it has work. */
export function connect(path: string): Connection {
  const worker = new Worker(new URL("./sqlite-worker.js", import.meta.url), {
    workerData: path,
    execArgv: [],
    // It only passes statements on, and V8 would let its garbage grow to tens of megabytes.
    resourceLimits: { maxYoungGenerationSizeMb: 2 },
  });
  let failure: unknown;
  worker.on("error", (error) => {
    failure = error;
  });
  return {
    async sql(text, ...values) {
      if (failure) throw failure;
      worker.ref();
      worker.postMessage({ text, values });
      const [{ rows, error }] = await once(worker, "message").finally(() => worker.unref());
      if (error) throw Object.assign(new Error(error.message), { code: error.code });
      return rows;
    },
    close: () => worker.terminate(),
  };
}
