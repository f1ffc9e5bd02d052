import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { dayLimits } from "../model/days.js";
import { type Filters, type Listing, listingLink } from "../route.js";

export interface Field {
  value: string;
  onInput: (event: { currentTarget: { value: string } }) => void;
}

/** Changes the address without adding to the history. */
export function replaceFilters(page: Listing, filters: Filters): void {
  history.replaceState(history.state, "", listingLink(page, filters));
  // replaceState fires no event. Render now, or another render would undo a keystroke.
  dispatchEvent(new Event("hashchange"));
}

/** Gives the props of a form field whose value is kept in the address. */
export function useFilterFields(page: Listing, filters: Filters): (name: string) => Field {
  // The address gets trimmed values. A field keeps its spaces, or none could be typed between two words.
  const [typed, setTyped] = useState<Filters>({});
  return (name) => ({
    value: typed[name]?.trim() === (filters[name] ?? "") ? typed[name] : (filters[name] ?? ""),
    onInput: ({ currentTarget: { value } }) => {
      setTyped({ ...typed, [name]: value });
      replaceFilters(page, { ...filters, [name]: value.trim() });
    },
  });
}

export function TextFilter({ label, ...field }: Field & { label: string; placeholder?: string }): VNode {
  return <input type="search" aria-label={label} placeholder={label} {...field} />;
}

export function DayFilter({ label, ...field }: Field & { label: string }): VNode {
  return (
    <label class="day">
      {label}
      <input type="date" {...dayLimits} {...field} />
    </label>
  );
}
