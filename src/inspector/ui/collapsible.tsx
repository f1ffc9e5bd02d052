import { type ComponentChildren, createContext, type VNode } from "preact";
import { useContext } from "preact/hooks";
import { useRedraw } from "./hooks.js";

/** What the user has opened or closed. Kept outside the rows, which unmount when they scroll out of view. */
export const Toggles = createContext(new Map<string, boolean>());

export function useToggle(name: string, initially = false): [boolean, (on: boolean) => void] {
  const toggles = useContext(Toggles);
  const redraw = useRedraw();
  const set = (on: boolean) => {
    toggles.set(name, on);
    redraw();
  };
  return [toggles.get(name) ?? initially, set];
}

interface Props {
  name: string;
  label: ComponentChildren;
  /** Shown beside the label while it is closed. */
  hint?: string;
  /** The linked message, if it is inside. That opens it, even if the user closed it earlier. */
  holds?: string;
  children: ComponentChildren;
}

export function Collapsible({ name, label, hint, holds = "", children }: Props): VNode {
  const [open, setOpen] = useToggle(`${name} ${holds}`, holds !== "");
  return (
    <details class="fold" open={open} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary class="row" aria-keyshortcuts="o">
        <span class="label">{label}</span>
        {!open && hint && <span class="hint">{hint}</span>}
      </summary>
      {open && <div class="folded">{children}</div>}
    </details>
  );
}
