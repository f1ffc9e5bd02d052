import { Option } from "commander";
import type { RunningServer } from "../server/index.js";
import { parseAs, type Setting, type Settings, settingEntries, variableOf } from "../server/settings.js";
import type { CliCommand } from "./cli-command.js";
import { tuneMemory } from "./memory.js";
import { type Io, oneLine } from "./terminal.js";

const stopSignals = ["SIGINT", "SIGTERM"] as const;

export function addServeCommand(program: CliCommand, io: Io): void {
  const command = program.command("serve").description("run the server");
  const flags = settingEntries.map(([name, setting]) => ({ name, setting, option: optionOf(setting) }));
  for (const { option } of flags) command.addOption(option);
  command
    .addHelpText(
      "after",
      "\nEach flag is also a variable: --grpc-port is TURNSTORE_GRPC_PORT. Give secrets that way.",
    )
    .examples(
      "turnstore serve",
      "turnstore serve --store memory: --default-ttl 24h",
      "TURNSTORE_OPERATOR_TOKEN=… turnstore serve --host 0.0.0.0 --store postgres://db/turnstore",
    )
    .action(async (given: Record<string, string | boolean | undefined>) => {
      const settings: Partial<Settings> = Object.fromEntries(
        flags.map(({ name, setting, option }) => [name, read(setting, given[option.attributeName()], io)]),
      );
      tuneMemory();
      const { startServer } = await import("../server/server.js");
      const server = await startServer(settings);
      const stopped = stopSignal();
      io.stdout.write(greeting(server, settings));
      await stopped;
      await server.close();
    });
}

function optionOf({ flag, kind, help, fallback }: Setting): Option {
  if (!kind.placeholder) return new Option(`--${flag}`, help);
  const shown = fallback === undefined ? "" : kind.show(fallback);
  const isList = Array.isArray(fallback);
  const note = isList ? " (repeat it, or use commas)" : shown && ` (default: ${shown})`;
  return new Option(`--${flag} <${kind.placeholder}>`, help + note).argParser((value, earlier?: string) =>
    isList && earlier ? `${earlier},${value}` : value,
  );
}

function read(setting: Setting, flagValue: string | boolean | undefined, { env }: Io): unknown {
  if (flagValue !== undefined) return parseAs(setting.kind, `--${setting.flag}`, String(flagValue));
  const variable = variableOf(setting);
  const value = env[variable];
  // Kubernetes sets TURNSTORE_PORT=tcp://… when a Service is named turnstore.
  if (value === undefined || (variable.endsWith("PORT") && value.startsWith("tcp://"))) return undefined;
  // An empty variable counts as unset, except where that could turn auth off or put data in the wrong folder.
  if (value === "" && !/(TOKEN|SECRET|STORE)$/.test(variable)) return undefined;
  return parseAs(setting.kind, variable, value);
}

/** Resolves at the first signal. A second one then ends the process at once. */
function stopSignal(): Promise<void> {
  return new Promise((resolve) => {
    const stop = () => {
      for (const signal of stopSignals) process.off(signal, stop);
      resolve();
    };
    for (const signal of stopSignals) process.on(signal, stop);
  });
}

function greeting(
  { url, grpcUrl, storeDescription, auth }: RunningServer,
  { operatorToken }: Partial<Settings>,
): string {
  const body = '{"conversationId":"hello","messages":[{"role":"ROLE_USER","parts":[{"text":"Hello"}]}]}';
  const withAuth = operatorToken
    ? `turnstore keys create --role write --url ${url} --token "$TURNSTORE_OPERATOR_TOKEN"`
    : `turnstore list --url ${url} --token YOUR_TOKEN`;
  const firstCommand = auth
    ? withAuth
    : `curl ${url}/turnstore.v1.ConversationService/Append -H 'content-type: application/json' \\\n    -d '${body}'`;
  return `Turnstore is ready.
  API and inspector  ${url}
  gRPC only          ${grpcUrl}
  Store              ${oneLine(storeDescription)}
  Auth               ${auth ? "on" : "off: whoever can reach these ports can read and delete everything"}

Try:
  ${firstCommand}
`;
}
