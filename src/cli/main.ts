#!/usr/bin/env node
import { run } from "./program.js";

// A failed write reaches its writer through `print`. Unheard, the event would end the process with a trace.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

const code = await run(process.argv.slice(2), process);
if (code !== 0) process.exitCode = code;
