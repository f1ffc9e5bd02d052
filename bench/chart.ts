import { figure } from "./report.js";

export interface Panel {
  readonly title: string;
  /** One for each name, or none. */
  readonly values: readonly (number | undefined)[];
}

const [LABELS, PANEL, LINE, TOP] = [300, 220, 22, 40];

/** Bars for each name, in a panel for each workload, as SVG. Turnstore's are coloured. */
export function barChart(names: readonly string[], panels: readonly Panel[]): string {
  const [width, height] = [LABELS + PANEL * panels.length, TOP + LINE * names.length + 10];
  const y = (row: number) => TOP + LINE * row;
  const labels = names.map(
    (name, row) => `<text x="${LABELS - 12}" y="${y(row) + 12}" text-anchor="end">${name}</text>`,
  );
  const bars = panels.flatMap(({ title, values }, column) => {
    const x = LABELS + PANEL * column;
    const most = Math.max(...values.map((value) => value ?? 0));
    const marks = values.flatMap((value, row) => {
      if (value === undefined) return [];
      const length = Math.max(1, Math.round(((PANEL - 65) * value) / most));
      const fill = names[row]?.startsWith("Turnstore") ? "#2f6fde" : "#9aa3af";
      return `<rect x="${x}" y="${y(row)}" width="${length}" height="15" fill="${fill}"/><text x="${x + length + 5}" y="${y(row) + 12}">${figure(value)}</text>`;
    });
    return [`<text x="${x}" y="24" font-weight="bold">${title}</text>`, ...marks];
  });
  const style = 'font-family="system-ui, sans-serif" font-size="12" fill="#1f2430"';
  const frame = `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" ${style}>`;
  return [
    frame,
    "<title>Operations a second</title>",
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...labels,
    ...bars,
    "</svg>\n",
  ].join("\n");
}
