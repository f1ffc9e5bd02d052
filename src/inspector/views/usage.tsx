import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import type { UsageTotals } from "../../client/index.js";
import {
  count,
  dollars,
  duration,
  millis,
  plural,
  preview,
  tokenCount,
  totalCost,
  unknown,
} from "../model/display.js";
import { type Measure, type TurnUsage, toBars, usageByTurn } from "../model/turn-usage.js";
import { conversationLink } from "../route.js";
import { BarChart, BarPicker, type Series } from "../ui/bar-chart.js";
import { type Column, FigureTable } from "../ui/figures.js";
import { useRemembered } from "../ui/hooks.js";
import { Badge, EmptyState } from "../ui/notice.js";
import { Page } from "../ui/page.js";
import type { ViewProps } from "./view-props.js";

interface Chart {
  title: string;
  format: (value: number) => string;
  /** From the bottom of a bar up. */
  series: [Measure, string][];
  /** Stacked above those, and named only if some bar has them. */
  extraSeries: [Measure, string][];
}

const charts: Chart[] = [
  {
    title: "Tokens",
    format: count,
    series: [
      ["cached", "Cached input"],
      ["uncached", "Other input"],
      ["output", "Output"],
    ],
    extraSeries: [
      ["alternativeTokens", "Alternatives"],
      ["inheritedTokens", "Inherited"],
    ],
  },
  {
    title: "Cost",
    format: dollars,
    series: [["cost", "Recorded"]],
    extraSeries: [
      ["estimated", "Estimated"],
      ["alternativeCost", "Alternatives"],
      ["inheritedCost", "Inherited"],
    ],
  },
  {
    title: "Latency",
    format: millis,
    series: [
      ["waiting", "To first token"],
      ["writing", "Writing"],
    ],
    extraSeries: [["unsplit", "Whole response"]],
  },
];

const mostBars = 80;

export function UsageView({ live, conversation, place, chain }: ViewProps): VNode | null {
  const { uid, usage, branchedFrom } = conversation;
  const { tree } = live;
  const turns = useMemo(() => usageByTurn(chain.messages, tree, branchedFrom?.messageId), [chain]);
  const bars = useMemo(() => toBars(turns, mostBars), [turns]);
  const [chosen, choose] = useRemembered(`turn ${uid}`, Infinity);
  if (!live.isFullyLoaded) return null;
  if (!usage?.responses && !turns.some((turn) => turn.inheritedTokens || turn.inheritedCost)) {
    return (
      <EmptyState title="No usage was recorded here">
        <p>
          Give a message its <code>usage</code>, or append the provider's response object, to see tokens, cost
          and latency for each turn.
        </p>
      </EmptyState>
    );
  }
  const uncharted = turns.reduce((left, turn) => left - turn.responses, usage?.responses ?? 0);
  const index = Math.min(chosen, bars.length - 1);
  const bar = bars[index];
  return (
    <Page>
      {bar && (
        <>
          <BarPicker
            label="Turn"
            valueText={`Turn ${bar.first}`}
            count={bars.length}
            index={index}
            choose={choose}
          >
            <b>
              {bar.first === bar.last
                ? `Turn ${count(bar.first)}`
                : `Mean of turns ${count(bar.first)}–${count(bar.last)}`}
            </b>
            {bar.inherited && <Badge>inherited</Badge>}
            <a class="hint" href={conversationLink({ id: place.id, message: bar.opening.id })}>
              {preview(bar.opening) || bar.opening.id}
            </a>
          </BarPicker>
          {charts.map((chart) => (
            <BarChart
              title={`${chart.title} per turn`}
              bars={bars}
              series={seriesOf(chart, bars, bar)}
              isKnown={[...chart.series, ...chart.extraSeries].some(([name]) =>
                bars.some((bar) => name in bar),
              )}
              format={chart.format}
              labelOf={({ first }) => count(first)}
              mostLabels={8}
              chosen={bar}
              choose={choose}
            />
          ))}
        </>
      )}
      <h2>By model</h2>
      <p class="muted">
        All that was spent in this conversation, alternatives and sub-agents included.
        {branchedFrom && " What it inherited counts in the conversation that it was branched from."}
        {usage?.estimatedCostNanoUsd ? " A cost with ~ includes estimates." : ""}
        {usage?.unpricedResponses
          ? ` The cost leaves out ${plural(usage.unpricedResponses, "response")} with no price.`
          : ""}
        {uncharted > 0 &&
          ` The charts leave out ${plural(uncharted, "response")} recorded without a message, or in erased or cleared history.`}
      </p>
      {usage?.responses ? <Totals usage={usage} /> : <p>Nothing yet.</p>}
    </Page>
  );
}

function seriesOf(
  { series, extraSeries, format }: Chart,
  bars: TurnUsage[],
  chosen: TurnUsage,
): Series<TurnUsage>[] {
  const shown = [...series, ...extraSeries.filter(([measure]) => bars.some((bar) => measure in bar))];
  // A turn whose figures are inherited or estimated has none of its own, rather than unknown ones.
  const isElsewhere = shown.some(([measure]) => /^(inherited|estimated)/.test(measure) && measure in chosen);
  return shown.map(([name, label], position) => {
    const value = chosen[name];
    const absent = isElsewhere || position >= series.length ? "–" : unknown;
    return {
      name,
      label,
      amountIn: (bar) => bar[name] ?? 0,
      figure: value === undefined ? absent : format(value),
    };
  });
}

const columns: Column<UsageTotals>[] = [
  ["Model", (totals) => (totals.byModel.length > 0 ? <b>All</b> : totals.model || "(not named)")],
  ["Responses", (totals) => count(totals.responses)],
  ["Input", (totals) => tokenCount(totals, "inputTokens")],
  ["Cache read", (totals) => tokenCount(totals, "cacheReadTokens")],
  ["Cache write", (totals) => tokenCount(totals, "cacheWriteTokens")],
  ["Output", (totals) => tokenCount(totals, "outputTokens")],
  ["Reasoning", (totals) => tokenCount(totals, "reasoningTokens")],
  ["Cost", totalCost],
  ["First token", (totals) => duration(totals.meanTimeToFirstToken) || unknown],
  ["Last token", (totals) => duration(totals.meanTimeToLastToken) || unknown],
];

function Totals({ usage }: { usage: UsageTotals }): VNode {
  const rows = usage.byModel.length === 1 ? usage.byModel : [...usage.byModel, usage];
  return <FigureTable label="By model" columns={columns} rows={rows} />;
}
