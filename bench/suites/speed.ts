import { writeFileSync } from "node:fs";
import { storeKind } from "../../test/support/stores.js";
import { barChart } from "../chart.js";
import { type CpuTime, cpuTime, SPENDERS } from "../cpu.js";
import { median } from "../measure.js";
import { durableStreams, inFreshSchema, ON_POSTGRES, TABLE } from "../peers.js";
import { figure, megabytes, printTable, progress, ratio, withSpread } from "../report.js";
import { type Server, type Settings, serve } from "../servers.js";
import { type Row, rowOf, type Workload } from "../subject.js";
import { goClient, noOp, ownClient, stockClient } from "../subjects/turnstore.js";

const TITLES: Record<Workload, string> = { appends: "Appends/s", reads: "Last-50 reads/s", turns: "Turns/s" };
const WORKLOADS = Object.keys(TITLES) as Workload[];
const PIPELINED = 16;
const ROUNDS = 3;

type Makers = Record<string, (name: string) => Promise<Row | undefined>>;

function turnstoreRows(kind: string, { grpcUrl }: Server): Makers {
  return {
    [`Turnstore, ${kind}: our client`]: (name) => rowOf(name, ownClient(grpcUrl)),
    [`Turnstore, ${kind}: StreamAppend, pipelined`]: (name) => rowOf(name, ownClient(grpcUrl), PIPELINED),
    [`Turnstore, ${kind}: unary, grpc-js`]: (name) => rowOf(name, stockClient(grpcUrl)),
    [`Turnstore, ${kind}: unary, Go`]: (name) => goClient(name, grpcUrl),
  };
}

/** One measurement: operations a second, and the CPU time of one. */
type Sample = CpuTime & { readonly rate: number };

/** Every row in turn, round after round, so that a slow minute of the machine falls on all alike. */
async function interleave(
  rows: readonly Row[],
  seconds: number,
  servers: readonly Server[],
  afterEach: () => void,
): Promise<Map<string, Sample[]>> {
  const results = new Map<string, Sample[]>();
  for (let round = 0; round <= ROUNDS; round++) {
    progress(round === 0 ? "warming up" : `round ${round} of ${ROUNDS}`);
    for (const workload of WORKLOADS) {
      for (const { name, workloads } of rows) {
        const [start, before] = [performance.now(), cpuTime(servers)];
        const rate = await workloads[workload]?.(seconds);
        const [elapsed, sample] = [(performance.now() - start) / 1000, cpuTime(servers)];
        afterEach();
        if (!rate || round === 0) continue;
        for (const spender of SPENDERS)
          sample[spender] = (sample[spender] - before[spender]) / (rate * elapsed);
        results.set(name + workload, [...(results.get(name + workload) ?? []), { ...sample, rate }]);
      }
    }
  }
  return results;
}

export async function speed({ seconds, stores: kinds, chart, only = "" }: Settings): Promise<void> {
  const makers: Makers = {};
  for (const [peer, open] of kinds.includes("postgres") ? Object.entries(ON_POSTGRES) : []) {
    makers[peer] = async (name) => rowOf(name, await inFreshSchema(open));
  }
  makers["Durable Streams"] = async (name) => rowOf(name, await durableStreams());
  const servers = await Promise.all(
    kinds.map(async (kind) => {
      const store = await storeKind(kind).create();
      return { kind, store, server: await serve(store.url), peak: 0 };
    }),
  );
  for (const { kind, server } of servers) Object.assign(makers, turnstoreRows(kind, server));
  makers["No-op call, port 7420"] = async (name) => noOp(name, servers[0]?.server.url ?? "");
  makers["No-op call, port 7421"] = async (name) => noOp(name, servers[0]?.server.grpcUrl ?? "");

  const rows: Row[] = [];
  try {
    for (const [name, make] of Object.entries(makers)) {
      const row = new RegExp(only, "i").test(name) ? await make(name) : undefined;
      if (row) rows.push(row);
    }
    const results = await interleave(
      rows,
      seconds,
      servers.map(({ server }) => server),
      () => {
        for (const each of servers) each.peak = Math.max(each.peak, each.server.anonymousBytes());
      },
    );
    const rates = (name: string, workload: Workload) => results.get(name + workload)?.map(({ rate }) => rate);
    const cell = (name: string, workload: Workload): string => {
      const [own, table] = [rates(name, workload), rates(TABLE, workload)];
      return (
        withSpread(own) + (own && table && name !== TABLE ? ` (${ratio(median(own), median(table))})` : "")
      );
    };
    const lines = rows.map(({ name }) => [name, ...WORKLOADS.map((workload) => cell(name, workload))]);
    printTable("Speed (against the table)", ["", ...Object.values(TITLES)], lines);
    for (const workload of ["appends", "reads"] as const) {
      const spent = rows.flatMap(({ name }) => {
        const samples = results.get(name + workload);
        const middle = (spender: keyof CpuTime) =>
          Math.max(0, median(samples?.map((each) => each[spender]) ?? []));
        return samples ? [[name, ...SPENDERS.map((spender) => figure(Math.round(middle(spender))))]] : [];
      });
      printTable(`CPU time for one of those ${workload}, in µs`, ["", ...SPENDERS], spent);
    }
    printTable(
      "Anonymous memory under that load",
      ["Store", "Highest"],
      servers.map(({ kind, peak }) => [kind, megabytes(peak)]),
    );
    if (!chart) return;
    const names = rows.map(({ name }) => name);
    const middle = (values: number[] | undefined) => values && median(values);
    const panels = WORKLOADS.map((workload) => ({
      title: TITLES[workload],
      values: names.map((name) => middle(rates(name, workload))),
    }));
    writeFileSync(chart, barChart(names, panels));
  } finally {
    for (const row of rows) await row.close();
    for (const { server, store } of servers) await server.stop().then(store.destroy);
  }
}
