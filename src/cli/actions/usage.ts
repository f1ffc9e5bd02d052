import { toJsonString } from "@bufbuild/protobuf";
import { type Timestamp, timestampFromMs } from "@bufbuild/protobuf/wkt";
import {
  type GetUsageResponse,
  type Turnstore,
  UsageGroup,
  type UsageTotals,
  UsageTotalsSchema,
} from "../../client/node.js";
import { pages } from "../../common/pages.js";
import { type Io, print, printJson, printNote, screenOf } from "../terminal.js";
import { formatDollars, formatNumber, pluralize } from "../view/format.js";
import { type Column, renderTable } from "../view/table.js";

type Group = "day" | "model" | "user";

interface UsageOptions {
  by: Group[];
  user?: string;
  from?: string;
  to?: string;
  timeZone?: string;
  json?: boolean;
}

const QUARTER_MS = 15 * 60_000;
const DAY_MS = 86_400_000;

/** In the order by which rows are sorted. */
const groups = [
  { name: "day", value: UsageGroup.DAY, field: "day" },
  { name: "user", value: UsageGroup.USER, field: "userId" },
  { name: "model", value: UsageGroup.MODEL, field: "model" },
] as const;

function figure(
  heading: string,
  of: (row: UsageTotals) => number | bigint,
  optional = true,
): Column<UsageTotals> {
  return { heading, cell: (row) => (of(row) ? formatNumber(of(row)) : ""), alignRight: true, optional };
}

function costOf({ costNanoUsd, estimatedCostNanoUsd, responses, unpricedResponses }: UsageTotals): string {
  const cost = costNanoUsd + estimatedCostNanoUsd;
  if (cost === 0n) return unpricedResponses === responses ? "" : "$0";
  return (estimatedCostNanoUsd ? "~" : "") + formatDollars(cost);
}

const figures: Column<UsageTotals>[] = [
  figure("RESPONSES", (row) => row.responses),
  figure("INPUT", (row) => row.inputTokens),
  figure("OUTPUT", (row) => row.outputTokens),
  figure("CACHED", (row) => row.cacheReadTokens),
  { heading: "COST", cell: costOf, alignRight: true },
  figure("UNPRICED", (row) => row.unpricedResponses, false),
];

/** When a day begins in a time zone. `days` moves it on. */
function startOfDay(date: string, timeZone: string, days = 0): Timestamp {
  const format = new Intl.DateTimeFormat("sv", { timeZone });
  const utc = Date.parse(date) + days * DAY_MS;
  const wanted = new Date(utc).toJSON().slice(0, 10);
  let time = Math.max(0, utc - DAY_MS);
  while (format.format(time) < wanted) time += QUARTER_MS;
  return timestampFromMs(time);
}

export async function usage(client: Turnstore, options: UsageOptions, io: Io): Promise<void> {
  const { from, to, timeZone = new Intl.DateTimeFormat().resolvedOptions().timeZone } = options;
  const chosen = groups.filter(({ name }) => options.by.includes(name));
  const request = {
    userId: options.user,
    groupBy: chosen.map(({ value }) => value),
    timeZone,
    startTime: from ? startOfDay(from, timeZone) : undefined,
    endTime: to ? startOfDay(to, timeZone, 1) : undefined,
  };
  const rows: UsageTotals[] = [];
  let last: GetUsageResponse | undefined;
  for await (last of pages((pageToken) => client.getUsage({ ...request, pageToken }))) {
    if (!options.json) rows.push(...last.rows);
    else for (const row of last.rows) await printJson(io.stdout, toJsonString(UsageTotalsSchema, row));
  }

  const total = last?.total;
  if (total && rows.length > 0) {
    const names = chosen.map(({ name, field }, index) => ({
      heading: name.toUpperCase(),
      cell: (row: UsageTotals) => (row !== total ? row[field] || "(none)" : index === 0 ? "Total" : " "),
    }));
    await print(io.stdout, renderTable([...names, ...figures], [...rows, total], screenOf(io)));
    if (total.estimatedCostNanoUsd) printNote(io, "~ marks a cost that includes estimates.");
    if (total.unpricedResponses > 0) {
      const count = pluralize(total.unpricedResponses, "response");
      printNote(
        io,
        `The cost leaves out ${count} with no price. \`turnstore serve --prices FILE\` prices new ones.`,
      );
    }
  } else if (!options.json) printNote(io, "No usage matches.");
  if (last?.backfilling) printNote(io, "Usage from before the upgrade is still being added.");
  if (last?.damaged) printNote(io, "A record of the ledger was damaged, so these figures may be wrong.");
}
