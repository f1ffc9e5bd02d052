import type { ComponentChildren, VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import { type GetUsageRequest, UsageGroup, type UsageTotals } from "../../client/index.js";
import { connection } from "../model/connection.js";
import { addDays, timesOf, timeZone, today, validDay } from "../model/days.js";
import { count, dollars, periodName, plural, tokenCount, totalCost } from "../model/display.js";
import { costliestFirst, type SpendBar, spendBars } from "../model/spend.js";
import { type Filters, listLink, spendLink } from "../route.js";
import { BarChart, BarPicker } from "../ui/bar-chart.js";
import { type Column, FigureTable } from "../ui/figures.js";
import { DayFilter, replaceFilters, TextFilter, useFilterFields } from "../ui/filters.js";
import { useChanges, useDebounced, useRead, useTitle } from "../ui/hooks.js";
import { EmptyState, ErrorBanner, Loading } from "../ui/notice.js";
import { Page } from "../ui/page.js";

/** By their names in the address. Each ends today, and `from` gives its first day. */
const periods = new Map<string, { label: string; from: (today: string) => string }>([
  ["7d", { label: "Last 7 days", from: (day) => addDays(day, -6) }],
  ["", { label: "Last 30 days", from: (day) => addDays(day, -29) }],
  ["90d", { label: "Last 90 days", from: (day) => addDays(day, -89) }],
  ["month", { label: "This month", from: (day) => `${day.slice(0, 8)}01` }],
  ["all", { label: "All time", from: () => "" }],
]);

interface Days {
  from: string;
  to: string;
}

function daysOf({ period = "", from, to }: Filters): Days {
  const preset = from || to ? undefined : periods.get(period);
  if (!preset) return { from: validDay(from), to: validDay(to) };
  const first = preset.from(today());
  return { from: first, to: first && today() };
}

async function readReport(
  request: Pick<GetUsageRequest, "userId" | "startTime" | "endTime">,
  signal: AbortSignal,
) {
  const read = async (group: UsageGroup) => {
    const readPage = (pageToken = "") =>
      connection.client.getUsage({ ...request, timeZone, groupBy: [group], pageToken }, { signal });
    let page = await readPage();
    while (page.nextPageToken) {
      const next = await readPage(page.nextPageToken);
      page = { ...next, rows: page.rows.concat(next.rows) };
    }
    return page;
  };
  const [{ rows, total, backfilling, damaged }, byUser] = await Promise.all([
    read(UsageGroup.DAY),
    read(UsageGroup.USER),
  ]);
  const [models, users] = [costliestFirst(total?.byModel ?? []), costliestFirst(byUser.rows)];
  return { total, days: rows, models, users, backfilling, damaged };
}

export function SpendPage({ filters: typed }: { filters: Filters }): VNode {
  useTitle("Spend");
  const filters = useDebounced(typed, [spendLink(typed)]);
  const { user = "" } = filters;
  const { from, to } = daysOf(filters);
  const isReversed = to !== "" && to < from;
  const changes = useChanges(() => true);
  const { value: report, error } = useRead(
    async (signal) => (isReversed ? undefined : readReport({ userId: user, ...timesOf(from, to) }, signal)),
    [user, from, to],
    [changes.count],
  );
  const table = (label: string, name: Column<UsageTotals>, rows: UsageTotals[]) => (
    <section class="breakdown">
      <h2>{label}</h2>
      <FigureTable label={label} columns={[name, ...columns]} rows={rows} limit={10} />
    </section>
  );
  const dayCell = ({ day }: UsageTotals) => (
    <a href={spendLink({ user, from: day, to: day })}>{periodName(day)}</a>
  );
  const userCell = ({ userId }: UsageTotals) =>
    userId ? <a href={spendLink({ ...filters, user: userId })}>{userId}</a> : "(no user)";
  return (
    <Page name="spend">
      <SpendFilters filters={typed} />
      <ErrorBanner error={changes.error ?? error} />
      {report?.backfilling && (
        <p class="banner">
          Usage from before the upgrade is still being added, so these figures may be too low.
        </p>
      )}
      {report?.damaged && (
        <p class="banner problem">A record of the ledger was damaged, so these figures may be wrong.</p>
      )}
      {isReversed ? (
        <EmptyState title="The first day is after the last" />
      ) : !report ? (
        !error && <Loading />
      ) : !report.total?.responses ? (
        <EmptyState title={from || to ? "Nothing was spent in this period" : "No usage was recorded"}>
          <p>
            A response counts here once it is stored with its <code>usage</code>. Imported ones count on the
            days of their messages.
          </p>
          {(from || to) && <a href={spendLink({ user, period: "all" })}>Show all time</a>}
        </EmptyState>
      ) : (
        <>
          <Summary total={report.total} />
          <Charts days={report.days} from={from} to={to} />
          {table("By model", ["Model", ({ model }) => model || "(not named)"], report.models)}
          {table("By user", ["User", userCell], report.users)}
          {table("By day", ["Day", dayCell], report.days.toReversed())}
          <p class="muted footnote">
            Deleted and expired conversations count too. Days are those of {timeZone}.{" "}
            {user && <a href={listLink({ user })}>See this user's conversations</a>}
          </p>
        </>
      )}
    </Page>
  );
}

function SpendFilters({ filters }: { filters: Filters }): VNode {
  const field = useFilterFields("spend", filters);
  const { user, period = "" } = filters;
  const isCustom = Boolean(filters.from || filters.to) || !periods.has(period);
  const choose = (period: string) =>
    replaceFilters("spend", { user, period, ...(periods.has(period) ? {} : daysOf(filters)) });
  return (
    <div class="spend-head row">
      <h1>Spend</h1>
      <div class="fields">
        <TextFilter label="User" {...field("user")} />
        <select
          aria-label="Period"
          value={isCustom ? "custom" : period}
          onInput={(event) => choose(event.currentTarget.value)}
        >
          {[...periods].map(([name, { label }]) => (
            <option value={name}>{label}</option>
          ))}
          <option value="custom">Choose days…</option>
        </select>
        {isCustom && <DayFilter label="From" {...field("from")} />}
        {isCustom && <DayFilter label="To" {...field("to")} />}
      </div>
    </div>
  );
}

function Summary({ total }: { total: UsageTotals }): VNode {
  const tile = (name: string, figure: string, note: ComponentChildren) => (
    <div>
      <dt>{name}</dt>
      <dd class="figure">{figure}</dd>
      <dd>{note}</dd>
    </div>
  );
  return (
    <dl class="tiles">
      {tile("Cost", totalCost(total), plural(total.responses, "response"))}
      {tile("Recorded", dollars(total.costNanoUsd), "As your application gave it")}
      {tile("Estimated", dollars(total.estimatedCostNanoUsd), "By the provider or a price list")}
      {tile("Unpriced", count(total.unpricedResponses), "Responses left out of the cost")}
    </dl>
  );
}

function Charts({ days, from, to }: Days & { days: UsageTotals[] }): VNode | null {
  const { unit, bars } = useMemo(() => spendBars(days, from, to), [days]);
  const [picked, setPicked] = useState<string>();
  const chosen =
    bars.find(({ period }) => period === picked) ?? bars.findLast((bar) => bar.priced + bar.unpriced > 0);
  if (!chosen || bars.length < 2) return null;
  const choose = (index: number) => setPicked(bars[index]?.period);
  const chart = (
    title: string,
    format: (value: number) => string,
    series: [Exclude<keyof SpendBar, "period">, string][],
    isKnown = true,
  ) => (
    <BarChart<SpendBar>
      title={`${title} per ${unit}`}
      bars={bars}
      series={series.map(([name, label]) => ({
        name,
        label,
        amountIn: (bar) => bar[name],
        figure: format(chosen[name]),
      }))}
      isKnown={isKnown}
      format={format}
      labelOf={({ period }) => periodName(period, "short")}
      mostLabels={4}
      chosen={chosen}
      choose={choose}
    />
  );
  const name = periodName(chosen.period);
  return (
    <>
      <BarPicker
        label="Bar"
        valueText={name}
        count={bars.length}
        index={bars.indexOf(chosen)}
        choose={choose}
      >
        <b class="hint">{name}</b>
      </BarPicker>
      {chart(
        "Cost",
        dollars,
        [
          ["recorded", "Recorded"],
          ["estimated", "Estimated"],
        ],
        bars.some(({ priced }) => priced > 0),
      )}
      {chart("Responses", count, [
        ["priced", "Priced"],
        ["unpriced", "Unpriced"],
      ])}
    </>
  );
}

const orDash = (value: number | bigint, format: (value: number | bigint) => string) =>
  value ? format(value) : "–";

const columns: Column<UsageTotals>[] = [
  ["Cost", (row) => <b>{totalCost(row)}</b>],
  ["Recorded", (row) => orDash(row.costNanoUsd, dollars)],
  ["Estimated", (row) => orDash(row.estimatedCostNanoUsd, dollars)],
  ["Unpriced", (row) => orDash(row.unpricedResponses, count)],
  ["Responses", (row) => count(row.responses)],
  ["Input", (row) => tokenCount(row, "inputTokens")],
  ["Output", (row) => tokenCount(row, "outputTokens")],
];
