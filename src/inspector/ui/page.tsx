import type { ComponentChildren, VNode } from "preact";

/** The scrolling body of a view that is not a list. */
export function Page({ name = "", children }: { name?: string; children: ComponentChildren }): VNode {
  return (
    <div class={`page column ${name}`} tabIndex={-1} data-scroller>
      {children}
    </div>
  );
}
