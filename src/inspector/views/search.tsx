import type { TargetedSubmitEvent, VNode } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import {
  ErrorReason,
  hasReason,
  Role,
  type SearchHit,
  SearchOrder,
  snippetParts,
} from "../../client/index.js";
import { parseLabel } from "../../common/labels.js";
import { connection } from "../model/connection.js";
import { timesOf, validDay } from "../model/days.js";
import { clockTime, count, enumLabel, fullTime } from "../model/display.js";
import { conversationLink, type Filters, searchLink } from "../route.js";
import { DayFilter, TextFilter, useFilterFields } from "../ui/filters.js";
import { useChanges, useDebounced, useTitle } from "../ui/hooks.js";
import { EmptyState, ErrorBanner, Loading } from "../ui/notice.js";
import { usePages } from "../ui/pages.js";
import { VirtualList } from "../ui/virtual-list.js";

const roles = new Map([
  ["user", Role.USER],
  ["assistant", Role.ASSISTANT],
  ["tool", Role.TOOL],
  ["system", Role.SYSTEM],
]);

function requestOf({ q = "", user, conversation, tag, role = "", label, from, to, order, group }: Filters) {
  const [key, value = ""] = parseLabel(label ?? "");
  return {
    query: q,
    userId: user,
    conversationId: conversation,
    tag,
    role: roles.get(role),
    labels: key ? { [key]: value } : {},
    ...timesOf(validDay(from), validDay(to)),
    order: order === "newest" ? SearchOrder.NEWEST : undefined,
    onePerConversation: group === "conversation",
    pageSize: 50,
  };
}

const keyOf = ({ conversationId, messageId }: SearchHit) => JSON.stringify([conversationId, messageId]);

export function SearchPage({ filters: typed }: { filters: Filters }): VNode {
  useTitle("Search");
  const filters = useDebounced(typed, [searchLink(typed)]);
  const key = searchLink(filters);
  // With no filter at all, the server would sort every message of the tenant.
  const isBlank = Object.entries(filters).every(
    ([name, value]) => !value || ["order", "group"].includes(name),
  );
  // A listed message may be redacted or deleted. Other writes do not repeat the search, unless it found nothing.
  const changes = useChanges(
    (id): boolean => !isBlank && (!hits?.length || hits.some((hit) => hit.conversationId === id)),
  );
  const { items, lastPage, error, readMore } = usePages(
    key,
    // A blank form sends a query that matches nothing, to learn whether search is on.
    (pageToken, signal) =>
      connection.client.searchMessages(isBlank ? { query: "*" } : { ...requestOf(filters), pageToken }, {
        signal,
      }),
    (page) => page.hits,
    [changes.count],
  );
  // Ranks can move between pages, so that a hit comes twice.
  const hits = useMemo(() => items && [...new Map(items.map((hit) => [keyOf(hit), hit])).values()], [items]);
  useEffect(() => {
    if (lastPage?.indexBehind) changes.note();
  }, [lastPage]);

  const isOff = hasReason(error, ErrorReason.UNSUPPORTED);
  return (
    <>
      <SearchForm filters={typed} onSubmit={changes.note} />
      <ErrorBanner error={changes.error ?? (!isOff && error)} />
      {lastPage?.indexBehind && (
        <p class="banner" role="status">
          The search index is catching up, so some results may be missing. They appear here when it has.
        </p>
      )}
      {isOff ? (
        <EmptyState title="Search is off on this server">
          <p>
            It was started with <code>--search off</code>, or cannot open its index. It says:
          </p>
          <blockquote>{error.message}</blockquote>
        </EmptyState>
      ) : isBlank ? (
        <EmptyState title="Search everything that is stored">
          <p>
            Titles, messages, tool calls and their results, on every fork and in every sub-agent's work. All
            the words must be there, in any order. Put a phrase in "double quotes".
          </p>
        </EmptyState>
      ) : !hits ? (
        !error && <Loading>Searching…</Loading>
      ) : hits.length === 0 ? (
        <EmptyState title="No message matches">
          <p>All the words must be in one message. Reasoning, files and metadata are not searched.</p>
          {filters.q && key !== searchLink({ q: filters.q }) && (
            <a href={searchLink({ q: filters.q })}>Search without the filters</a>
          )}
        </EmptyState>
      ) : (
        <>
          <p class="reading hit-count muted" role="status">
            {count(hits.length)}
            {readMore && "+"} {hits.length === 1 ? "result" : "results"}
          </p>
          <VirtualList
            key={key}
            label="Results"
            scrollKey={key}
            items={hits}
            keyOf={keyOf}
            rowHeight={84}
            onNearEnd={readMore}
          >
            {(hit) => <Hit hit={hit} />}
          </VirtualList>
        </>
      )}
    </>
  );
}

function SearchForm({ filters, onSubmit }: { filters: Filters; onSubmit: () => void }): VNode {
  const field = useFilterFields("search", filters);
  const words = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => {
    if (!filters.q) words.current?.focus();
  }, []);
  const submit = (event: TargetedSubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    onSubmit();
  };
  const { q, ...others } = filters;
  const chosen = Object.values(others).filter(Boolean).length;
  const [open, setOpen] = useState(chosen > 0);
  return (
    <search class="reading search-form">
      <h1 class="visually-hidden">Search</h1>
      <form class="fields" onSubmit={submit}>
        <input
          ref={words}
          type="search"
          aria-label="Search all messages"
          placeholder="Search all messages"
          aria-keyshortcuts="/"
          {...field("q")}
        />
        <button type="button" aria-expanded={open} onClick={() => setOpen(!open)}>
          Filters{chosen > 0 && ` (${chosen})`}
        </button>
      </form>
      {open && (
        <div class="search-filters">
          <TextFilter label="User" {...field("user")} />
          <TextFilter label="Conversation id" {...field("conversation")} />
          <TextFilter label="Tag" {...field("tag")} />
          <TextFilter label="Label" placeholder="Label: key=value" {...field("label")} />
          <select aria-label="Role" {...field("role")}>
            <option value="">Any role</option>
            {[...roles.keys()].map((name) => (
              <option>{name}</option>
            ))}
          </select>
          <select aria-label="Order" {...field("order")}>
            <option value="">Best first</option>
            <option value="newest">Newest first</option>
          </select>
          <DayFilter label="From" {...field("from")} />
          <DayFilter label="To" {...field("to")} />
          <select aria-label="Results shown" {...field("group")}>
            <option value="">Every message</option>
            <option value="conversation">One per conversation</option>
          </select>
        </div>
      )}
    </search>
  );
}

function Hit({ hit }: { hit: SearchHit }): VNode {
  const { conversationId: id, messageId, title, userId, createTime } = hit;
  const parts = snippetParts(hit);
  const mark = parts.find(({ matched }) => matched)?.text;
  const role = messageId ? enumLabel(Role, hit.role) : "title";
  return (
    <a
      class="reading hit column"
      href={conversationLink({ id, message: messageId, mark: messageId && mark })}
      data-row
    >
      <span class="hit-head">
        <span class={`role ${role}`}>{role}</span>
        <span class="hint">
          {title && <bdi class="title">{title}</bdi>} <code>{id}</code> {userId && <bdi>· {userId}</bdi>}
        </span>
        <time title={fullTime(createTime)}>{clockTime(createTime)}</time>
      </span>
      <span class="snippet" dir="auto">
        {parts.map(({ text, matched }) => (matched ? <mark>{text}</mark> : text))}
        {parts.length === 0 && <span class="muted">No text.</span>}
      </span>
    </a>
  );
}
