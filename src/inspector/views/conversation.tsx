import type { VNode } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import { LiveConversation } from "../model/live-conversation.js";
import { conversationLink, listLink, type Place, views } from "../route.js";
import { Toggles } from "../ui/collapsible.js";
import { useObserved, useRemembered, useTitle, useWhileVisible } from "../ui/hooks.js";
import { EmptyState, ErrorBanner, Loading } from "../ui/notice.js";
import { Actions, DeleteButton, MakeActive } from "./actions.js";
import { ContextView } from "./context.js";
import { Details, StatusBadge } from "./details.js";
import { DocumentsView } from "./documents.js";
import { StateView } from "./state.js";
import { TranscriptView } from "./transcript.js";
import { TreeView } from "./tree.js";
import { UsageView } from "./usage.js";

const tabs = {
  transcript: { label: "Transcript", View: TranscriptView },
  tree: { label: "Tree", View: TreeView },
  usage: { label: "Usage", View: UsageView },
  state: { label: "State", View: StateView },
  context: { label: "Context", View: ContextView },
  documents: { label: "Documents", View: DocumentsView },
};

const absences = {
  missing: "No conversation has this id",
  deleted: "This conversation was deleted",
  expired: "This conversation expired",
};

export function ConversationPage({ place }: { place: Place }): VNode {
  const live = useObserved(useState(() => new LiveConversation(place.id))[0]);
  useEffect(() => () => live.close(), []);
  const [toggles] = useRemembered(`toggles ${place.id}`, new Map<string, boolean>());
  useWhileVisible((signal) => live.follow(signal), []);
  const { conversation, tree, headId } = live;
  useTitle(conversation?.title || place.id);

  const chain = useMemo(() => {
    const active = { leafId: headId, ...tree.chain(headId) };
    const anchor = tree.mainChainAnchor(place.message);
    if (!anchor || active.messages.some(({ id }) => id === anchor))
      return { ...active, targetNotFound: false };
    if (!live.isFullyLoaded || !tree.get(anchor)) return { ...active, targetNotFound: true };
    const leafId = tree.latestUnder(anchor);
    return { leafId, ...tree.chain(leafId), targetNotFound: false };
  }, [tree, tree.structureVersion, headId, live.isFullyLoaded, place.message]);
  // Only the whole tree can say which chain a message is on, and where that ends.
  const needsAllMessages = chain.targetNotFound || place.view === "tree" || place.view === "usage";
  useEffect(() => {
    if (conversation && needsAllMessages) live.readAll();
  }, [needsAllMessages, tree]);

  const problem = (
    <ErrorBanner error={live.error}>
      <button type="button" onClick={() => location.reload()}>
        Reload
      </button>
      {!conversation && live.isDamaged && <DeleteButton id={place.id} />}
    </ErrorBanner>
  );
  if (live.absence) {
    return (
      <EmptyState title={absences[live.absence]}>
        <p>
          It appears here if <code>{place.id}</code> is created.{" "}
          <a href={listLink()}>See all conversations</a>
        </p>
      </EmptyState>
    );
  }
  if (!conversation) return live.error ? problem : <Loading />;

  const { View } = tabs[place.view];
  const props = { live, conversation, place, chain };
  return (
    <Toggles value={toggles}>
      <div class="conversation-head row">
        <h1 dir="auto">{conversation.title || conversation.id}</h1>
        <StatusBadge conversation={conversation} />
        <Actions {...props} />
        <nav class="tabs" aria-label="Views">
          {views.map((view, index) => (
            <a
              href={conversationLink({ ...place, view })}
              aria-current={view === place.view ? "page" : undefined}
              aria-keyshortcuts={String(index + 1)}
            >
              {tabs[view].label}
            </a>
          ))}
        </nav>
      </div>
      <div class="panes">
        <div class="view">
          {problem}
          {needsAllMessages && !live.isFullyLoaded && !live.error && (
            <p class="banner floating" role="status">
              Reading the whole tree…
            </p>
          )}
          <View key={conversation.uid} {...props} />
          {chain.targetNotFound && live.isFullyLoaded && (
            <p class="banner">
              No message has the id <code>{place.message}</code>
            </p>
          )}
          {chain.leafId !== headId && <MakeActive key={chain.leafId} {...props} />}
        </div>
        <aside aria-label="Details">
          <Details conversation={conversation} />
        </aside>
      </div>
    </Toggles>
  );
}
