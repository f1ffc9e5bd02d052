import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { cliArgs } from "./process.js";

export interface SpawnOptions {
  store: string;
  port?: number;
  grpcPort?: number;
  args?: string[];
  env?: Record<string, string | undefined>;
}

export interface SpawnedServer {
  readonly url: string;
  readonly grpcUrl: string;
  readonly pid: number;
  /** What the current process has printed. */
  readonly output: { stdout: string; stderr: string };
  /** Sends a signal and, unless it is SIGSTOP or SIGCONT, waits for the exit. Gives the exit code. */
  kill(signal?: NodeJS.Signals): Promise<number | null>;
  /** Shuts it down in good order. */
  stop(): Promise<number | null>;
  /** Stops it if it still runs, and starts it again on the same ports, which should be `steadyPorts`. */
  restart(): Promise<void>;
}

const running = new Set<ChildProcess>();
process.once("exit", () => {
  for (const child of running) child.kill("SIGKILL");
});

async function start({ store, port = 0, grpcPort = 0, args = [], env }: SpawnOptions) {
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("TURNSTORE_"));
  const serve = ["serve", "--store", store, "--port", String(port), "--grpc-port", String(grpcPort), ...args];
  const child = spawn(process.execPath, cliArgs(...serve), {
    env: { ...Object.fromEntries(inherited), ...env },
    stdio: ["ignore", "pipe", "pipe"],
  });
  running.add(child);
  const exited = once(child, "close").then(() => {
    running.delete(child);
    return child.exitCode;
  });
  const output = { stdout: "", stderr: "" };
  child.stderr.setEncoding("utf8").on("data", (text) => {
    output.stderr += text;
  });
  const [url, grpcUrl] = await new Promise<[string, string]>((resolve, reject) => {
    child.stdout.setEncoding("utf8").on("data", (text) => {
      output.stdout += text;
      const [main, fast] = output.stdout.match(/https?:\/\/\S+(?=\n)/g) ?? [];
      if (main && fast) resolve([main, fast]);
    });
    exited.then((code) => reject(new Error(`The server exited with ${code}: ${output.stderr}`)), reject);
  });
  return { child, exited, output, url, grpcUrl };
}

/** `turnstore serve` in a process of its own. It resolves once the server is ready. */
export async function spawnServer(options: SpawnOptions): Promise<SpawnedServer> {
  let current = await start(options);
  const { url, grpcUrl } = current;
  const kill = async (signal: NodeJS.Signals = "SIGKILL") => {
    current.child.kill(signal);
    return signal === "SIGSTOP" || signal === "SIGCONT" ? null : current.exited;
  };
  const stop = () => {
    current.child.kill("SIGCONT");
    return kill("SIGTERM");
  };
  return {
    url,
    grpcUrl,
    get pid() {
      return current.child.pid as number;
    },
    get output() {
      return current.output;
    },
    kill,
    stop,
    async restart() {
      await stop();
      current = await start({
        ...options,
        port: Number(new URL(url).port),
        grpcPort: Number(new URL(grpcUrl).port),
      });
    },
  };
}
