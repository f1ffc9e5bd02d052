import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Note } from "../../client/index.js";
import { formatsByName } from "../../common/formats.js";
import { connection } from "../model/connection.js";
import { preview } from "../model/display.js";
import { exportFile } from "../model/export.js";
import { conversationLink, listLink, searchLink } from "../route.js";
import { Dialog } from "../ui/dialog.js";
import { download } from "../ui/external.js";
import { useAction, useObserved } from "../ui/hooks.js";
import { Icon } from "../ui/icon.js";
import { ErrorBanner } from "../ui/notice.js";
import { Notes } from "./notes.js";
import type { MessageDialogProps, ViewProps } from "./view-props.js";

export function Actions({ live, conversation }: ViewProps): VNode {
  const { id, uid, run } = conversation;
  const { canWrite, status } = useObserved(connection);
  const isRunning = run !== undefined || live.tree.isLive;
  // Naming the run keeps a late click from stopping the next one.
  const [stop, error] = useAction(
    () => connection.client.cancelRun({ conversationId: id, expectedUid: uid, runId: run?.id }),
    [run?.id, isRunning, status === "live"],
  );
  return (
    <div class="fields actions">
      <ErrorBanner error={error} />
      {canWrite && isRunning && (
        <button type="button" class="danger" onClick={stop}>
          <Icon name="stop" /> <span>Stop run</span>
        </button>
      )}
      <a class="button" href={searchLink({ conversation: id })} aria-keyshortcuts="/">
        <Icon name="search" /> <span>Find</span>
      </a>
      <ExportButton id={id} />
      <DeleteButton id={id} uid={uid} />
    </div>
  );
}

function ExportButton({ id }: { id: string }): VNode {
  const [choosing, setChoosing] = useState(false);
  const [notes, setNotes] = useState<Note[]>([]);
  const run = async (form: FormData) => {
    const format = String(form.get("format"));
    const file = await exportFile(id, format);
    download(`${id}.${format}.jsonl`, file.chunks);
    setNotes(file.notes);
  };
  return (
    <>
      <button type="button" onClick={() => setChoosing(true)}>
        <Icon name="download" /> <span>Export</span>
      </button>
      {choosing && (
        <Dialog title="Export" action={{ label: "Download", run }} onClose={() => setChoosing(false)}>
          <p>
            The <code>turnstore</code> format holds everything: the tree, the state and the times. A
            provider's format holds the active chain. <code>turnstore import</code> reads them all.
          </p>
          <label>
            Format
            <select name="format">
              {["turnstore", ...formatsByName.keys()].map((name) => (
                <option>{name}</option>
              ))}
            </select>
          </label>
        </Dialog>
      )}
      {!choosing && notes.length > 0 && (
        <Dialog title="Exported, with changes" onClose={() => setNotes([])}>
          <p>This format could not hold everything as it is stored:</p>
          <Notes id={id} notes={notes} />
        </Dialog>
      )}
    </>
  );
}

export function DeleteButton({ id, uid }: { id: string; uid?: string }): VNode | null {
  const [asking, setAsking] = useState(false);
  if (!useObserved(connection).canWrite) return null;
  const run = async () => {
    await connection.client.deleteConversation({ conversationId: id, expectedUid: uid });
    location.hash = listLink();
  };
  return (
    <>
      <button type="button" onClick={() => setAsking(true)}>
        <Icon name="trash" /> <span>Delete</span>
      </button>
      {asking && (
        <Dialog
          title="Delete this conversation?"
          action={{ label: "Delete for good", danger: true, run }}
          onClose={() => setAsking(false)}
        >
          <p>
            <code>{id}</code> goes, with all its messages and its state. Branches made from it stay. This
            cannot be undone.
          </p>
        </Dialog>
      )}
    </>
  );
}

export function BranchDialog({ conversation, message, onClose }: MessageDialogProps): VNode {
  const run = async (form: FormData) => {
    const { conversation: branch } = await connection.client.branch({
      conversationId: conversation.id,
      expectedUid: conversation.uid,
      fromMessageId: message.id,
      newConversationId: String(form.get("id")).trim(),
      copyState: form.has("state"),
    });
    if (branch) location.hash = conversationLink({ id: branch.id });
  };
  return (
    <Dialog title="Branch from here" action={{ label: "Create branch", run }} onClose={onClose}>
      <p>A new conversation, with the messages up to this one:</p>
      <blockquote class="quoted">{preview(message)}</blockquote>
      <label>
        New id
        <input name="id" placeholder="Made by the server if left empty" autocomplete="off" />
      </label>
      <label class="choice">
        <input type="checkbox" name="state" /> Copy the working state
      </label>
    </Dialog>
  );
}

/** Shown while the user looks at a chain that is not the active one. */
export function MakeActive({ live, conversation, place, chain }: ViewProps): VNode {
  const { canWrite, status } = useObserved(connection);
  const [activate, error] = useAction(
    () =>
      connection.client.setHead({
        conversationId: conversation.id,
        expectedUid: conversation.uid,
        expectedHeadId: live.headId,
        messageId: chain.leafId,
      }),
    [conversation.run?.id, conversation.status, status === "live"],
  );
  return (
    <>
      <ErrorBanner error={error} />
      <p class="banner">
        <span>This is not the active chain.</span>
        <a href={conversationLink({ id: place.id, view: place.view })}>Back to the active one</a>
        {canWrite && (
          <button type="button" onClick={activate}>
            Make active
          </button>
        )}
      </p>
    </>
  );
}
