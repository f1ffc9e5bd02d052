import { median } from "./measure.js";

export function figure(value: number): string {
  return value.toLocaleString(
    "en-US",
    value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 },
  );
}

/** The median, and half the range as a share of it. */
export function withSpread(values: readonly number[] | undefined): string {
  if (!values?.length) return "";
  const middle = median(values);
  return `${figure(middle)} ±${Math.round((50 * (Math.max(...values) - Math.min(...values))) / middle)}%`;
}

export const ratio = (value: number, to: number): string => `${(value / to).toFixed(2)}×`;

export const megabytes = (bytes: number): string => `${Math.round(bytes / 1e6)} MB`;

/** Prints Markdown, so that a run can be pasted into the docs. */
export function printTable(
  title: string,
  header: readonly string[],
  rows: readonly (readonly string[])[],
): void {
  const line = (cells: readonly string[]) => `| ${cells.join(" | ")} |`;
  console.log(
    [`\n### ${title}\n`, line(header), line(header.map(() => "---")), ...rows.map(line)].join("\n"),
  );
}

export const progress = (text: string): void => console.error(`… ${text}`);
