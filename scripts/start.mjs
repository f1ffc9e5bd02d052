// `npm start`: installs and builds what is needed, then serves in this process.
import "./ready.mjs";

// npm passes a signal to its shell, and some shells die without passing it on. The server then stops too.
const shell = process.ppid;
const watch = setInterval(() => {
  if (process.ppid === shell) return;
  clearInterval(watch);
  process.kill(process.pid, "SIGTERM");
}, 200).unref();

process.argv.splice(2, 1, "serve");
await import("../dist/src/cli/main.js");
