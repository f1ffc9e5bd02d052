import { DurableStreamTestServer, FileBackedStreamStore } from "@durable-streams/server";

const server = new DurableStreamTestServer({ host: "127.0.0.1", port: 0, compression: false });
// Its own file store keeps 100 files open, and fails appends when more streams than that are written at once.
server.store = new FileBackedStreamStore({ dataDir: process.argv[2], maxFileHandles: 5000 });
console.log(await server.start());
