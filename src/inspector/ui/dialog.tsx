import type { ComponentChildren, TargetedSubmitEvent, VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useListener } from "./hooks.js";
import { ErrorBanner } from "./notice.js";

interface Props {
  title: string;
  wide?: boolean;
  /** The submit button. The dialog closes when `run` succeeds, and shows the error if that fails. */
  action?: { label: string; danger?: boolean; run: (form: FormData) => Promise<void> };
  onClose: () => void;
  children: ComponentChildren;
}

export function Dialog({ title, wide, action, onClose, children }: Props): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const [{ busy, error }, setOutcome] = useState<{ busy?: boolean; error?: unknown }>({});
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const close = () => dialog.current?.close();
  useListener("hashchange", close);
  const submit = (event: TargetedSubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    if (busy) return;
    setOutcome({ busy: true });
    action?.run(new FormData(event.currentTarget)).then(close, (error) => setOutcome({ error }));
  };
  return (
    <dialog ref={dialog} class={wide ? "wide" : undefined} aria-label={title} onClose={onClose}>
      <form class="column" onSubmit={submit} onInput={() => setOutcome({ busy })}>
        <h2>{title}</h2>
        {children}
        <ErrorBanner error={error} />
        <footer>
          <button type="button" autofocus={action?.danger} onClick={close}>
            {action ? "Cancel" : "Close"}
          </button>
          {action && (
            <button type="submit" class={action.danger ? "primary danger" : "primary"} aria-disabled={busy}>
              {action.label}
            </button>
          )}
        </footer>
      </form>
    </dialog>
  );
}
