#!/usr/bin/env node
import { run } from "./program.js";

for (const stream of [process.stdout, process.stderr]) {
  stream.on("error", (error: NodeJS.ErrnoException) => {
    if (error.code !== "EPIPE") {
      if (stream === process.stdout)
        process.stderr.write(`turnstore: cannot write the output: ${error.message}\n`);
      process.exit(1);
    }
    // The reader has had enough, as `head` does. Work that is not for the reader's sake goes on.
    if (stream === process.stdout) process.exit(0);
  });
}

const code = await run(process.argv.slice(2), process);
if (code !== 0) process.exitCode = code;
