import { execFileSync } from "node:child_process";
import { cpus } from "node:os";
import { parseArgs } from "node:util";
import { progress } from "./report.js";
import type { Settings } from "./servers.js";
import { agent } from "./suites/agent.js";
import { attachments } from "./suites/attachments.js";
import { disk } from "./suites/disk.js";
import { history } from "./suites/history.js";
import { langgraph } from "./suites/langgraph.js";
import { live } from "./suites/live.js";
import { population } from "./suites/population.js";
import { replies } from "./suites/replies.js";
import { search } from "./suites/search.js";
import { speed } from "./suites/speed.js";
import { spend } from "./suites/spend.js";
import { start } from "./suites/start.js";
import { worst } from "./suites/worst.js";

const SUITES = new Map(
  Object.entries({
    speed,
    agent,
    replies,
    history,
    population,
    disk,
    start,
    live,
    spend,
    attachments,
    worst,
    search,
    langgraph,
  }),
);
const USAGE = `npm run bench -- [${[...SUITES.keys()].join("|")}]… [options]

  --stores a,b   of folder, postgres and redis; default: all that are there
  --seconds N    for each measurement of a rate; default 2
  --only REGEXP  only the rows of the speed, replies and worst tables that match. Of search and spend,
                 the parts, named as in "user at 100000 on folder": build, user, tenant, backlog and report
  --keep NAME    keep the stores of search and spend, as temporary folders or schemas that begin
                 with NAME, so that one run can build them and later ones time them
  --chart FILE   draw the speed table as SVG
  --no-search    with search off, in the speed, agent and replies tables
  --quick        a tenth of the data

PostgreSQL and Redis come from: eval "$(.ci/services start postgres redis)"`;

const { values, positionals, tokens } = parseArgs({
  allowPositionals: true,
  tokens: true,
  options: {
    stores: { type: "string" },
    seconds: { type: "string", default: "2" },
    only: { type: "string" },
    keep: { type: "string" },
    chart: { type: "string" },
    "no-search": { type: "boolean" },
    quick: { type: "boolean" },
    help: { type: "boolean" },
  },
});
if (values.help || positionals.some((name) => !SUITES.has(name))) {
  console.error(USAGE);
  process.exit(values.help ? 0 : 2);
}

const served = ["postgres", "redis"].filter((kind) => process.env[`TEST_${kind.toUpperCase()}_URL`]);
if (served.length < 2 && !values.stores)
  progress("without PostgreSQL or Redis, their rows are left out: see --help");
const settings: Settings = {
  ...values,
  stores: values.stores?.split(",") ?? ["folder", ...served],
  seconds: Number(values.seconds),
  flags: values["no-search"] ? ["--search", "off"] : [],
  shrink: values.quick ? 10 : 1,
};

if (positionals.length === 1) {
  console.log(`Node ${process.version}, ${cpus().length} cores of ${cpus()[0]?.model}`);
  await SUITES.get(positionals[0] as string)?.(settings);
} else {
  // A process for each, because code that V8 has compiled for one load runs the next at another speed.
  const options = tokens.flatMap((token) =>
    token.kind === "option" ? [token.rawName, ...(token.value === undefined ? [] : [token.value])] : [],
  );
  for (const name of positionals.length > 0 ? positionals : SUITES.keys()) {
    const args = [...process.execArgv, process.argv[1] as string, name, ...options];
    execFileSync(process.execPath, args, { stdio: "inherit" });
  }
}
