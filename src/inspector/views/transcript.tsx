import type { VNode } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import type { Message } from "../../client/index.js";
import { holdsToolResults } from "../../common/turns.js";
import { historyEntry } from "../model/history.js";
import { type Entry, entryShowing, toEntries } from "../model/transcript.js";
import { conversationLink } from "../route.js";
import { EmptyState, Loading } from "../ui/notice.js";
import { VirtualList } from "../ui/virtual-list.js";
import { BranchDialog } from "./actions.js";
import { Origin } from "./details.js";
import { EditDialog, RedactDialog } from "./edit-message.js";
import { LabelsDialog } from "./labels.js";
import { MessageBlock, Sidechains } from "./message.js";
import { type MessageDialog, TranscriptContext } from "./transcript-context.js";
import type { ViewProps } from "./view-props.js";

const dialogs = { branch: BranchDialog, labels: LabelsDialog, edit: EditDialog, redact: RedactDialog };

// Alternatives share a key, so that stepping between them keeps the row's place and its focus.
const keyOf = ({ message }: Entry) => message.parentId;

/**
 * A page may begin with results whose calls are on the page before. Their rows would disappear when that
 * page arrives, and take the scroll position with them, so they are not shown until then.
 */
function withoutLeadingResults({ messages, unloadedId }: ViewProps["chain"]): Message[] {
  if (!unloadedId) return messages;
  const start = messages.findIndex((message) => !holdsToolResults(message));
  return start < 0 ? [] : messages.slice(start);
}

export function TranscriptView({ live, conversation, place, chain }: ViewProps): VNode {
  const { tree } = live;
  // Kept here, since a row unmounts when new messages push it out of view.
  const [dialog, setDialog] = useState<{ Shown: (typeof dialogs)[MessageDialog]; message: Message }>();
  const openDialog = (name: MessageDialog, message: Message) => setDialog({ Shown: dialogs[name], message });
  const entries = useMemo(() => toEntries(withoutLeadingResults(chain), tree), [chain]);
  const index = useMemo(() => {
    const anchor = tree.mainChainAnchor(place.message);
    // A sub-agent that ran before the first message is shown in that message's row.
    if (place.message && !anchor) return chain.unloadedId ? -1 : 0;
    return entryShowing(entries, anchor);
  }, [entries]);
  const readOlder = () => live.readChain(chain.unloadedId);
  const goToStart = async () => {
    await live.readAll();
    location.replace(conversationLink({ id: place.id, message: tree.chain(chain.leafId).messages[0]?.id }));
  };
  useEffect(() => {
    const hidesTarget = index < 0 && tree.get(place.message);
    if (entries.length === 0 || hidesTarget) readOlder();
  }, [chain.unloadedId, place.message]);

  // A run may have stopped after some of a message's results, when the head was the last of them.
  const stops = useMemo(
    () =>
      new Map(
        [...live.stoppedRuns].map(([id, label]) => [entries[entryShowing(entries, id)]?.message.id, label]),
      ),
    [entries, live.stoppedRuns],
  );
  const stopLabel = ({ id }: Message) => stops.get(tree.mainChainAnchor(id));
  const onOpenCall = () => live.readStoppedRuns();

  const origin = conversation.branchedFrom;
  const isOrigin = (entry: Entry) => origin && entryShowing([entry], origin.messageId) === 0;
  return (
    <TranscriptContext value={{ tree, place, stopLabel, onOpenCall, openDialog }}>
      {entries.length > 0 ? (
        <VirtualList
          label="Transcript"
          scrollKey={historyEntry()}
          items={entries}
          keyOf={keyOf}
          rowHeight={110}
          followEnd
          target={{ name: place.message, index, mark: place.mark }}
          goToStart={chain.unloadedId ? goToStart : undefined}
          onNearStart={readOlder}
        >
          {(entry) => (
            <div class="reading">
              {entry.message.parentId === "" && <Sidechains under="" />}
              <MessageBlock entry={entry} />
              {origin && isOrigin(entry) && (
                <p class="divider row">
                  Branched here from <Origin origin={origin} />
                </p>
              )}
            </div>
          )}
        </VirtualList>
      ) : chain.unloadedId ? (
        <Loading />
      ) : (
        <EmptyState title="No messages on the active chain">
          <p>They appear here as they are written.</p>
          <Sidechains under="" />
        </EmptyState>
      )}
      {dialog && (
        <dialog.Shown
          conversation={conversation}
          message={dialog.message}
          onClose={() => setDialog(undefined)}
        />
      )}
    </TranscriptContext>
  );
}
