import { type CpuTime, cpuTime, SPENDERS } from "./cpu.js";
import { median } from "./measure.js";
import { figure, megabytes, printTable, progress, ratio, withSpread } from "./report.js";
import type { StoreServer } from "./servers.js";

const ROUNDS = 3;

/** One line of a table: what it can be measured at, in operations a second. */
export interface Row<Workload extends string> {
  readonly name: string;
  readonly workloads: Partial<Record<Workload, (seconds: number) => Promise<number>>>;
  close(): Promise<unknown>;
}

/** One measurement: operations a second, and the CPU time of one. */
type Sample = CpuTime & { readonly rate: number };

/** Rows that are measured side by side, against a baseline among them. */
export class Comparison<Workload extends string> {
  readonly rows: (Row<Workload> & { readonly server?: StoreServer })[] = [];
  readonly #samples = new Map<string, Sample[]>();
  readonly #peakBytes = new Map<string, number>();

  constructor(
    private readonly baseline: string,
    private readonly servers: readonly StoreServer[],
  ) {}

  /**
   * Every row in turn, round after round, so that a slow minute of the machine falls on all alike. Only a row's
   * own server runs meanwhile, so that no row pays for the indexing of another's writes.
   */
  async measure(workloads: readonly Workload[], seconds: number): Promise<void> {
    for (let round = 0; round <= ROUNDS; round++) {
      progress(round === 0 ? "warming up" : `round ${round} of ${ROUNDS}`);
      for (const workload of workloads) {
        for (const { name, workloads, server } of this.rows) {
          for (const each of this.servers) each.setPaused(each !== server);
          const sample = await this.#sample(async () => workloads[workload]?.(seconds));
          if (sample && round > 0) this.#samples.set(name + workload, [...this.#of(name, workload), sample]);
        }
      }
    }
  }

  rates(name: string, workload: Workload): number[] {
    return this.#of(name, workload).map(({ rate }) => rate);
  }

  printRates(title: string, columns: Record<Workload, string>): void {
    const cell = (name: string, workload: Workload): string => {
      const [own, baseline] = [this.rates(name, workload), this.rates(this.baseline, workload)];
      const compared = own.length > 0 && baseline.length > 0 && name !== this.baseline;
      return withSpread(own) + (compared ? ` (${ratio(median(own), median(baseline))})` : "");
    };
    const workloads = Object.keys(columns) as Workload[];
    const lines = this.rows.map(({ name }) => [name, ...workloads.map((workload) => cell(name, workload))]);
    printTable(title, ["", ...Object.values<string>(columns)], lines);
  }

  printCpuTimes(workload: Workload): void {
    const lines = this.rows.flatMap(({ name }) => {
      const samples = this.#of(name, workload);
      const middle = (spender: keyof CpuTime) => Math.max(0, median(samples.map((each) => each[spender])));
      return samples.length > 0 ? [[name, ...SPENDERS.map((each) => figure(Math.round(middle(each))))]] : [];
    });
    printTable(`CPU time for one of those ${workload}, in µs`, ["", ...SPENDERS], lines);
  }

  printMemory(): void {
    const lines = Array.from(this.#peakBytes, ([kind, bytes]) => [kind, megabytes(bytes)]);
    printTable("Anonymous memory under that load", ["Store", "Highest"], lines);
  }

  async close(): Promise<void> {
    for (const server of this.servers) server.setPaused(false);
    for (const row of this.rows) await row.close();
  }

  #of(name: string, workload: Workload): Sample[] {
    return this.#samples.get(name + workload) ?? [];
  }

  async #sample(run: () => Promise<number | undefined>): Promise<Sample | undefined> {
    const [start, before] = [performance.now(), cpuTime(this.servers)];
    const rate = await run();
    const [elapsed, spent] = [(performance.now() - start) / 1000, cpuTime(this.servers)];
    if (!rate) return undefined;
    for (const spender of SPENDERS) spent[spender] = (spent[spender] - before[spender]) / (rate * elapsed);
    for (const { kind, anonymousBytes } of this.servers)
      this.#peakBytes.set(kind, Math.max(this.#peakBytes.get(kind) ?? 0, anonymousBytes()));
    return { ...spent, rate };
  }
}
