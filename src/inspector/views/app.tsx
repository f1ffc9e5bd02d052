import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { connection } from "../model/connection.js";
import { historyEntry } from "../model/history.js";
import { type Filters, type Listing, listingLink, parseRoute, type Route } from "../route.js";
import { Dialog } from "../ui/dialog.js";
import { useListener, useObserved, usePreference, useRedraw, useWhileVisible } from "../ui/hooks.js";
import { Icon, IconButton } from "../ui/icon.js";
import { useControlKeys, useScrollKeys } from "../ui/keys.js";
import { PlainText } from "../ui/markdown.js";
import { Facts } from "../ui/notice.js";
import { ConversationPage } from "./conversation.js";
import { ListPage } from "./list.js";
import { SearchPage } from "./search.js";
import { SignIn } from "./sign-in.js";
import { SpendPage } from "./spend.js";

const statusWords = { connecting: "Connecting…", live: "Live", reconnecting: "Reconnecting…", idle: "" };

const pages = [
  { page: "list", label: "Conversations", icon: "list", shortcut: "u" },
  { page: "search", label: "Search", icon: "search", shortcut: "s" },
  { page: "spend", label: "Spend", icon: "chart", shortcut: "$" },
] as const;

function pageAt(route: Route): VNode {
  switch (route.page) {
    case "list":
      return <ListPage query={route.filters} />;
    case "search":
      return <SearchPage filters={route.filters} />;
    case "spend":
      return <SpendPage filters={route.filters} />;
    case "conversation":
      return <ConversationPage key={route.place.id} place={route.place} />;
  }
}

export function App(): VNode {
  useListener("hashchange", useRedraw());
  useControlKeys();
  useScrollKeys();
  useWhileVisible((signal) => connection.checkRole(signal), []);
  const [plainText, setPlainText] = usePreference("plain-text");
  const { status, needsToken, token } = useObserved(connection);
  // First, since it may replace the address.
  historyEntry();
  const route = parseRoute(location.hash);
  // Links back to a page keep its last filters.
  const lastFilters = useRef<Partial<Record<Listing, Filters>>>({}).current;
  if (route.page !== "conversation") lastFilters[route.page] = route.filters;
  const linkTo = (page: Listing) => listingLink(page, lastFilters[page]);
  return (
    <PlainText value={Boolean(plainText)}>
      <header class="bar row">
        <a class="brand row" href={linkTo("list")}>
          <img src="icon.svg" alt="" />
          <span class="wide-label">Turnstore</span>
        </a>
        <nav aria-label="Pages">
          {!needsToken &&
            pages.map(({ page, label, icon, shortcut }) => (
              <a
                class="row"
                href={linkTo(page)}
                aria-current={page === route.page ? "page" : undefined}
                aria-keyshortcuts={shortcut}
              >
                <Icon name={icon} />
                <span class="wide-label">{label}</span>
              </a>
            ))}
        </nav>
        <span class={`status ${status}`} role="status">
          {!needsToken && statusWords[status] && <span class="wide-label">{statusWords[status]}</span>}
        </span>
        {token && !needsToken && (
          <button type="button" onClick={() => connection.useToken("")}>
            Sign out
          </button>
        )}
        {route.page === "conversation" && !needsToken && (
          <IconButton
            icon="text"
            label="Plain text"
            shortcut="p"
            pressed={Boolean(plainText)}
            onClick={() => setPlainText(plainText ? "" : "on")}
          />
        )}
        <ThemeSwitch />
        <Help />
      </header>
      <main>{needsToken ? <SignIn /> : pageAt(route)}</main>
    </PlainText>
  );
}

/** Overrides the system's theme. Switching back to the system's theme removes the override. */
function ThemeSwitch(): VNode {
  const [chosen, setChosen] = usePreference("theme");
  useLayoutEffect(() => {
    document.documentElement.style.colorScheme = chosen;
  }, [chosen]);
  const toggle = () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (chosen || system) === "dark" ? "light" : "dark";
    setChosen(next === system ? "" : next);
  };
  return <IconButton icon="theme" label="Light or dark" onClick={toggle} />;
}

const shortcuts: [string, string][] = [
  ["Next or previous row", "j k"],
  ["First or last row", "g G"],
  ["Find in this list or conversation", "/"],
  ["Back to the list", "u"],
  ["Search all messages", "s"],
  ["Spend", "$"],
  ["Switch view", "1 2 3 4 5 6"],
  ["Previous or next alternative", "h l"],
  ["Open or close what is folded", "o"],
  ["Raw JSON", "r"],
  ["Plain text or Markdown", "p"],
  ["Label, edit or redact", "t e x"],
  ["Branch from here", "b"],
];

function Help(): VNode {
  const [open, setOpen] = useState(false);
  return (
    <>
      <IconButton icon="keyboard" label="Keyboard shortcuts" shortcut="?" onClick={() => setOpen(true)} />
      {open && (
        <Dialog title="Keyboard shortcuts" onClose={() => setOpen(false)}>
          <Facts
            facts={shortcuts.map(([name, keys]) => [name, keys.split(" ").map((key) => <kbd>{key}</kbd>)])}
          />
        </Dialog>
      )}
    </>
  );
}
