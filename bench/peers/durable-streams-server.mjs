import { DurableStreamTestServer } from "@durable-streams/server";

const server = new DurableStreamTestServer({
  host: "127.0.0.1",
  port: 0,
  dataDir: process.argv[2],
  compression: false,
});
console.log(await server.start());
