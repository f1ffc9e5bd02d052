import type { ComponentChildren, VNode } from "preact";
import { explain } from "../model/errors.js";

export function ErrorBanner({
  error,
  children,
}: {
  error: unknown;
  children?: ComponentChildren;
}): VNode | null {
  if (!error) return null;
  const { text, details } = explain(error);
  return (
    <div class="banner problem" role="alert">
      <span>{text}</span>
      {details && (
        <details>
          <summary>Details</summary>
          {details}
        </details>
      )}
      {children}
    </div>
  );
}

/** The placeholder of a view that has nothing to show. */
export function EmptyState({ title, children }: { title: string; children?: ComponentChildren }): VNode {
  return (
    <div class="blank column">
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function Loading({ children = "Loading…" }: { children?: ComponentChildren }): VNode {
  return (
    <p class="blank loading column" role="status">
      {children}
    </p>
  );
}

export function Badge({ tone = "", children }: { tone?: string; children: ComponentChildren }): VNode {
  return <span class={`badge ${tone}`}>{children}</span>;
}

/** Names with their values. Those with no value are left out. */
export function Facts({ facts }: { facts: [string, ComponentChildren][] }): VNode {
  return (
    <dl class="facts">
      {facts.map(([name, value]) =>
        value ? (
          <div>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ) : null,
      )}
    </dl>
  );
}
