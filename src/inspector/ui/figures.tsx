import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import { count } from "../model/display.js";

export type Column<Row> = [heading: string, cell: (row: Row) => ComponentChildren];

interface Props<Row> {
  label: string;
  /** The first names the row, and the others are its figures. */
  columns: Column<Row>[];
  rows: Row[];
  /** How many rows to begin with. Default: all. */
  limit?: number;
}

export function FigureTable<Row>({ label, columns, rows, limit = Infinity }: Props<Row>): VNode {
  const [shown, setShown] = useState(limit);
  return (
    <div>
      <div class="scrolls">
        <table class="figures" aria-label={label}>
          <thead>
            <tr>
              {columns.map(([heading]) => (
                <th>{heading}</th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.slice(0, shown).map((row) => (
              <tr>
                {columns.map(([, cell]) => (
                  <td>{cell(row)}</td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {rows.length > shown && (
        <button type="button" class="more" onClick={() => setShown(shown * 5)}>
          Show more ({count(rows.length - shown)} left)
        </button>
      )}
    </div>
  );
}
