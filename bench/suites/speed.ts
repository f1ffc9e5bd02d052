import { writeFileSync } from "node:fs";
import { barChart } from "../chart.js";
import { Comparison } from "../comparison.js";
import { median } from "../measure.js";
import { durableStreams, inFreshSchema, ON_POSTGRES, TABLE } from "../peers.js";
import { type Settings, type StoreServer, withServers } from "../servers.js";
import { type Row, rowOf, type Workload } from "../subject.js";
import { goClient, noOp, ownClient, stockClient, withUsage } from "../subjects/turnstore.js";

const TITLES: Record<Workload, string> = { appends: "Appends/s", reads: "Last-50 reads/s", turns: "Turns/s" };
const WORKLOADS = Object.keys(TITLES) as Workload[];
const PIPELINED = 16;

type Makers = Record<string, (name: string) => Promise<Row | undefined>>;

function turnstoreRows({ kind, grpcUrl }: StoreServer): Makers {
  return {
    [`Turnstore, ${kind}: our client`]: (name) => rowOf(name, ownClient(grpcUrl)),
    [`Turnstore, ${kind}: StreamAppend, pipelined`]: (name) => rowOf(name, ownClient(grpcUrl), PIPELINED),
    [`Turnstore, ${kind}: pipelined, with usage`]: (name) =>
      rowOf(name, ownClient(grpcUrl, withUsage), PIPELINED),
    [`Turnstore, ${kind}: unary, grpc-js`]: (name) => rowOf(name, stockClient(grpcUrl)),
    [`Turnstore, ${kind}: unary, Go`]: (name) => goClient(name, grpcUrl),
  };
}

const noOpRows = ({ url, grpcUrl }: StoreServer): Makers => ({
  "No-op call, port 7420": async (name) => noOp(name, url),
  "No-op call, port 7421": async (name) => noOp(name, grpcUrl),
});

export function speed(settings: Settings): Promise<void> {
  const { seconds, stores, chart, only = "" } = settings;
  return withServers(settings, async (servers) => {
    const comparison = new Comparison<Workload>(TABLE, servers);
    const add = async (makers: Makers, server?: StoreServer) => {
      for (const [name, make] of Object.entries(makers)) {
        const row = new RegExp(only, "i").test(name) && (await make(name));
        if (row) comparison.rows.push({ ...row, server });
      }
    };
    try {
      for (const [peer, open] of stores.includes("postgres") ? Object.entries(ON_POSTGRES) : [])
        await add({ [peer]: async (name) => rowOf(name, await inFreshSchema(open)) });
      await add({ "Durable Streams": async (name) => rowOf(name, await durableStreams()) });
      for (const server of servers) await add(turnstoreRows(server), server);
      for (const server of servers.slice(0, 1)) await add(noOpRows(server), server);
      await comparison.measure(WORKLOADS, seconds);
    } finally {
      await comparison.close();
    }
    comparison.printRates("Speed (against the table)", TITLES);
    comparison.printCpuTimes("appends");
    comparison.printCpuTimes("reads");
    comparison.printCpuTimes("turns");
    comparison.printMemory();
    if (!chart) return;
    const names = comparison.rows.map(({ name }) => name);
    const panels = WORKLOADS.map((workload) => ({
      title: TITLES[workload],
      values: names.map((name) => median(comparison.rates(name, workload)) || undefined),
    }));
    writeFileSync(chart, barChart(names, panels));
  });
}
