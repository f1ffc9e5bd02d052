import type { VNode } from "preact";

const paths = {
  branch: "M5 2.5v11M5 10c0-3 6.5-1.5 6.5-5.5V3M9.5 5l2-2 2 2",
  link: "M6.5 9.5l3-3M7.5 4.5l1-1a2.83 2.83 0 014 4l-1 1M8.5 11.5l-1 1a2.83 2.83 0 01-4-4l1-1",
  json: "M6 2.5c-3 0-.5 5.5-3.5 5.5 3 0 .5 5.5 3.5 5.5M10 2.5c3 0 .5 5.5 3.5 5.5-3 0-.5 5.5-3.5 5.5",
  copy: "M5.5 5.5h8v8h-8zM10.5 3.5v-1h-8v8h1",
  check: "M3 8.5l3.5 3.5 6.5-8",
  previous: "M10 3.5L5.5 8l4.5 4.5",
  next: "M6 3.5L10.5 8 6 12.5",
  download: "M8 2.5v8M4.5 7L8 10.5 11.5 7M3 13.5h10",
  trash: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.5 9h7l.5-9",
  stop: "M4 4h8v8H4z",
  theme: "M8 2.5a5.5 5.5 0 100 11 5.5 5.5 0 000-11v11M10 3v10M12 4.5v7",
  text: "M3 5V3h10v2M8 3v10M6 13h4",
  list: "M2.5 3h11v8H7l-3 2.5V11H2.5z",
  search: "M7 2.5a4.5 4.5 0 100 9 4.5 4.5 0 000-9zM10.3 10.3l3.2 3.2",
  chart: "M3.5 13.5v-4M8 13.5v-11M12.5 13.5v-7",
  label: "M2.5 2.5h5l6 6-5 5-6-6zM5.3 5.3h.01",
  edit: "M2.5 13.5l.7-3.2 7.8-7.8 2.5 2.5-7.8 7.8zM9.5 4l2.5 2.5",
  erase: "M6 13.5l-3.5-3.5 7-7.5 4.5 4.5-6.5 6.5zM5.5 7l4.3 4.3M7.5 13.5h6",
  close: "M4 4l8 8M12 4l-8 8",
  keyboard: "M1.5 4h13v8.5h-13zM4.5 7h.01M7 7h.01M9.5 7h.01M12 7h.01M5 10h6",
};

export type IconName = keyof typeof paths;

export function Icon({ name }: { name: IconName }): VNode {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={paths[name]} />
    </svg>
  );
}

interface ButtonProps {
  icon: IconName;
  label: string;
  shortcut?: string;
  pressed?: boolean;
  /** Unlike `disabled`, it keeps the focus. */
  inactive?: boolean;
  onClick: () => void;
}

export function IconButton({ icon, label, shortcut, pressed, inactive, onClick }: ButtonProps): VNode {
  return (
    <button
      type="button"
      class="icon-button"
      title={shortcut ? `${label} (${shortcut})` : label}
      aria-label={label}
      aria-keyshortcuts={shortcut}
      aria-pressed={pressed}
      aria-disabled={inactive}
      onClick={inactive ? undefined : onClick}
    >
      <Icon name={icon} />
    </button>
  );
}
