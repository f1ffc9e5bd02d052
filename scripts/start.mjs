// `npm start`: one process from here on, so that a signal sent to npm reaches the server.
import "./ready.mjs";

process.argv.splice(2, 1, "serve");
await import("../dist/src/cli/main.js");
