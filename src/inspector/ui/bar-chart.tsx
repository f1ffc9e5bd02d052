import type { ComponentChildren, VNode } from "preact";

export interface Series<Bar> {
  /** Its class, which gives its colour. */
  name: string;
  label: string;
  amountIn: (bar: Bar) => number;
  /** Its figure in the chosen bar. */
  figure: string;
}

interface Props<Bar> {
  title: string;
  bars: Bar[];
  /** From the bottom of a bar up. */
  series: Series<Bar>[];
  /** False if no bar has a figure, not even zero. */
  isKnown: boolean;
  format: (value: number) => string;
  labelOf: (bar: Bar) => string;
  mostLabels: number;
  chosen: Bar;
  choose: (index: number) => void;
}

/** Stacked bars, with the figures of the chosen one in the legend. */
export function BarChart<Bar>(props: Props<Bar>): VNode {
  const { bars, series, format, chosen } = props;
  const highest = Math.max(...bars.map((bar) => series.reduce((sum, each) => sum + each.amountIn(bar), 0)));
  const top = roundUp(highest);
  const labelEvery = Math.ceil(bars.length / props.mostLabels);
  return (
    <figure class="chart">
      <figcaption>
        <h2>{props.title}</h2>
        {!props.isKnown ? (
          <span class="muted">Unknown: none was recorded.</span>
        ) : (
          <span class="legend">
            {series.map(({ name, label, figure }) => (
              <span class={name}>
                {label} <b>{figure}</b>
              </span>
            ))}
          </span>
        )}
      </figcaption>
      {highest > 0 && (
        <div class="plot" aria-hidden="true">
          <div class="axis">
            <span>{format(top)}</span>
            <span>{format(top / 2)}</span>
            <span>0</span>
          </div>
          {bars.map((bar, index) => (
            <div
              class={bar === chosen ? "stack chosen" : "stack"}
              data-label={index % labelEvery === 0 ? props.labelOf(bar) : undefined}
              onPointerEnter={() => props.choose(index)}
            >
              {series.map((each) => (
                <i class={each.name} style={{ height: `${(100 * each.amountIn(bar)) / top}%` }} />
              ))}
            </div>
          ))}
        </div>
      )}
    </figure>
  );
}

/** Rounds an axis maximum up to a number whose half is also round, and whole. */
function roundUp(value: number): number {
  const unit = 10 ** Math.floor(Math.log10(value));
  const tops = [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].map((step) => step * unit);
  return tops.find((top) => top >= value && top % 2 === 0) ?? 10 * unit;
}

interface PickerProps {
  label: string;
  valueText: string;
  count: number;
  index: number;
  choose: (index: number) => void;
  children: ComponentChildren;
}

/** Names the chosen bar, and chooses another without a mouse. */
export function BarPicker({ label, valueText, count, index, choose, children }: PickerProps): VNode {
  return (
    <div class="bar-picker row">
      {children}
      <input
        type="range"
        aria-label={label}
        aria-valuetext={valueText}
        max={count - 1}
        value={index}
        onInput={(event) => choose(event.currentTarget.valueAsNumber)}
      />
    </div>
  );
}
