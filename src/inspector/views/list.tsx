import type { TargetedSubmitEvent, VNode } from "preact";
import { useMemo } from "preact/hooks";
import {
  type Conversation,
  ConversationOrder,
  ConversationStatus,
  ErrorReason,
  hasReason,
} from "../../client/index.js";
import { connection } from "../model/connection.js";
import { ago, compact, cost, count, fromNow, fullTime, plural } from "../model/display.js";
import { remembered } from "../model/history.js";
import { LiveList } from "../model/live-list.js";
import { conversationLink, type Filters, listLink, searchLink } from "../route.js";
import { Code } from "../ui/code.js";
import { TextFilter, useFilterFields } from "../ui/filters.js";
import { useNow, useObserved, useRead, useTitle, useWhileVisible } from "../ui/hooks.js";
import { Badge, EmptyState, ErrorBanner, Loading } from "../ui/notice.js";
import { VirtualList } from "../ui/virtual-list.js";
import { StatusBadge } from "./details.js";

const statuses = new Map([
  ["active", ConversationStatus.ACTIVE],
  ["completed", ConversationStatus.COMPLETED],
  ["archived", ConversationStatus.ARCHIVED],
]);

const searchFor = ({ find, user, tag }: Filters) => searchLink({ q: find, user, tag });

const idOf = ({ id }: Conversation) => id;

export function ListPage({ query }: { query: Filters }): VNode {
  useTitle("Conversations");
  const filters = {
    userId: query.user ?? "",
    sessionId: query.session ?? "",
    tag: query.tag ?? "",
    status: statuses.get(query.status ?? ""),
    order: query.order === "created" ? ConversationOrder.CREATION : undefined,
  };
  const key = `list ${JSON.stringify(filters)}`;
  const list = useObserved(useMemo(() => remembered(key, () => new LiveList(filters)), [key]));
  useWhileVisible((signal) => list.follow(signal), [list]);
  const now = useNow();

  const find = query.find ?? "";
  const { conversations, damagedIds, hasMore } = list;
  useRead(async (signal) => find && list.readFirstMessages(signal), [list, find !== ""], [conversations]);
  const matches = (text = "") => text.toLowerCase().includes(find.toLowerCase());
  const shown = find
    ? conversations?.filter(
        (each) => matches(each.id) || matches(each.title || list.cachedFirstMessage(each)),
      )
    : conversations;
  const filtered = Boolean(find || filters.userId || filters.sessionId || filters.tag || filters.status);
  const readMore = hasMore && (
    <button type="button" onClick={() => list.readMore()}>
      Load more
    </button>
  );

  return (
    <>
      <div class="list-head row">
        <h1>Conversations</h1>
        {conversations && (
          <span class="muted">
            {find && `${count(shown?.length ?? 0)} of `}
            {count(conversations.length)}
            {hasMore && " loaded"}
          </span>
        )}
        {readMore}
        <ListFilters query={query} only={shown?.length === 1 ? shown[0]?.id : undefined} />
      </div>
      {find && (
        <p class="list-note muted">
          This looks at titles and ids. <a href={searchFor(query)}>Search all messages for these words</a>
        </p>
      )}
      <ErrorBanner error={list.error} />
      {damagedIds.length > 0 && (
        <p class="banner problem">
          {plural(damagedIds.length, "damaged conversation")}:
          {damagedIds.slice(0, 20).map((id) => (
            <a href={conversationLink({ id })}>{id}</a>
          ))}
        </p>
      )}
      {!shown ? (
        !list.error && <Loading />
      ) : shown.length > 0 ? (
        <>
          <div class="listed columns" aria-hidden="true">
            {["Conversation", "User", "Status", "Messages", "Tokens", "Cost", "Last activity", "Expires"].map(
              (name) => (
                <span>{name}</span>
              ),
            )}
          </div>
          <VirtualList
            key={key}
            label="Conversations"
            scrollKey={`${key} ${find}`}
            items={shown}
            keyOf={idOf}
            rowHeight={53}
            onNearEnd={find ? undefined : () => list.readMore()}
          >
            {(conversation) => (
              <Row key={conversation.uid} conversation={conversation} list={list} now={now} />
            )}
          </VirtualList>
        </>
      ) : filtered ? (
        <EmptyState title={hasMore ? "No match among those loaded" : "No conversation matches"}>
          <p class="fields">
            {find && <a href={conversationLink({ id: find })}>Open by this id</a>}
            <a href={listLink()}>Clear the filters</a>
          </p>
        </EmptyState>
      ) : (
        <FirstCommand />
      )}
    </>
  );
}

/**
 * Enter opens the conversation with exactly the typed id or, failing that, `only`: the one that matches. With
 * neither, it searches the messages.
 */
function ListFilters({ query, only }: { query: Filters; only?: string }): VNode {
  const field = useFilterFields("list", query);
  const open = async (event: TargetedSubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    const { find } = query;
    if (!find) return;
    const { hash } = location;
    const id = only !== find && (await isUnusedId(find)) ? only : find;
    if (location.hash === hash) location.hash = id ? conversationLink({ id }) : searchFor(query);
  };
  return (
    <div class="fields filters">
      <form onSubmit={open}>
        <input
          type="search"
          aria-label="Title or id"
          placeholder="Title or id"
          aria-keyshortcuts="/"
          {...field("find")}
        />
      </form>
      <TextFilter label="User" {...field("user")} />
      <TextFilter label="Session" {...field("session")} />
      <TextFilter label="Tag" {...field("tag")} />
      <select aria-label="Status" {...field("status")}>
        <option value="">Any status</option>
        {[...statuses.keys()].map((name) => (
          <option>{name}</option>
        ))}
      </select>
      <select aria-label="Order" {...field("order")}>
        <option value="">Most recent</option>
        <option value="created">Oldest</option>
      </select>
    </div>
  );
}

/** Asks the server, since the conversation may be beyond the loaded rows or outside the filters. */
const isUnusedId = (conversationId: string): Promise<boolean> =>
  connection.client.getConversation({ conversationId }).then(
    () => false,
    (error) => hasReason(error, ErrorReason.CONVERSATION_NOT_FOUND, ErrorReason.INVALID_ARGUMENT),
  );

function Row({
  conversation,
  list,
  now,
}: {
  conversation: Conversation;
  list: LiveList;
  now: number;
}): VNode {
  const { id, title, usage, updateTime, expireTime } = conversation;
  const { value: firstMessage = list.cachedFirstMessage(conversation) } = useRead(
    (signal) => list.readFirstMessage(conversation, signal),
    [],
    [conversation.version],
  );
  const tokens = usage ? usage.inputTokens + usage.outputTokens : 0;
  const name = title || firstMessage;
  return (
    <a class="listed" href={conversationLink({ id })} data-row>
      <span class="name">
        <bdi class={title ? "title" : ""}>{name || id}</bdi>
        <span class="muted">
          <code>{name ? id : "untitled"}</code>
          {conversation.branchedFrom && <Badge>branch</Badge>}
          {conversation.tags.map((tag) => (
            <Badge>{tag}</Badge>
          ))}
        </span>
      </span>
      <bdi>{conversation.userId}</bdi>
      <span>
        <StatusBadge conversation={conversation} />
      </span>
      <span data-unit={conversation.chainLength === 1 ? "message" : "messages"}>
        {count(conversation.chainLength)}
      </span>
      <span data-unit="tokens">{tokens ? compact(tokens) : undefined}</span>
      <span>{(usage && cost(usage)) || undefined}</span>
      <span title={fullTime(updateTime)}>{updateTime && ago(updateTime, now)}</span>
      <span title={fullTime(expireTime)} class="expiry">
        {expireTime && fromNow(expireTime, now)}
      </span>
    </a>
  );
}

function FirstCommand(): VNode {
  if (!useObserved(connection).canWrite) return <EmptyState title="No conversations yet" />;
  const command = [
    `curl ${connection.url}/turnstore.v1.ConversationService/Append`,
    "-H 'content-type: application/json'",
    ...(connection.token ? ['-H "authorization: Bearer $TURNSTORE_TOKEN"'] : []),
    `-d '{"conversationId":"hello","messages":[{"role":"ROLE_USER","parts":[{"text":"Hello"}]}]}'`,
  ].join(" \\\n  ");
  return (
    <EmptyState title="No conversations yet">
      <p>Store a first message, and it appears here as it arrives:</p>
      <Code text={command} />
      <p>
        Or import the samples, or files of your own. Run this in the folder where you ran{" "}
        <code>npm start</code>:
      </p>
      <Code text={`node dist/src/cli/main.js import samples/chat.jsonl --url ${connection.url}`} />
      <p>
        Where Turnstore is installed, the command is <code>turnstore import</code>.
      </p>
    </EmptyState>
  );
}
