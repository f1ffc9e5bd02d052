import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Conversation, Document } from "../../client/index.js";
import { connection } from "../model/connection.js";
import { bytes, clockTime, count, fullTime } from "../model/display.js";
import { Code } from "../ui/code.js";
import { Collapsible } from "../ui/collapsible.js";
import { Dialog } from "../ui/dialog.js";
import { download } from "../ui/external.js";
import { useAction, useObserved, useRead, useRemembered } from "../ui/hooks.js";
import { Icon } from "../ui/icon.js";
import { EmptyState, ErrorBanner, Facts, Loading } from "../ui/notice.js";
import { Page } from "../ui/page.js";
import { usePages } from "../ui/pages.js";
import type { ViewProps } from "./view-props.js";

/** A larger value is only offered for download. */
const largestShown = 2_000_000;

export function DocumentsView({ conversation }: ViewProps): VNode {
  const { id, uid, version } = conversation;
  const [range, setRange] = useRemembered(`documents ${uid}`, { prefix: "", reverse: false });
  const { items, error, readMore } = usePages(
    `documents ${uid} ${JSON.stringify(range)}`,
    (pageToken, signal) =>
      connection.client.listDocuments(
        { scope: { conversationId: id }, ...range, keysOnly: true, pageToken },
        { signal },
      ),
    (page) => page.documents,
    [version],
  );
  if (items?.length === 0 && !range.prefix && !error) {
    return (
      <EmptyState title="No documents">
        <p>
          What <code>WriteDocuments</code> keeps with this conversation appears here, such as a framework's
          checkpoints.
        </p>
      </EmptyState>
    );
  }
  return (
    <Page name="documents">
      <div class="fields">
        <input
          type="search"
          aria-label="Key prefix"
          placeholder="Keys that begin with…"
          value={range.prefix}
          onInput={(event) => setRange({ ...range, prefix: event.currentTarget.value })}
        />
        <select
          aria-label="Order"
          value={range.reverse ? "last" : ""}
          onInput={(event) => setRange({ ...range, reverse: event.currentTarget.value !== "" })}
        >
          <option value="">First key first</option>
          <option value="last">Last key first</option>
        </select>
      </div>
      <ErrorBanner error={error} />
      {!items && !error && <Loading />}
      {items?.length === 0 && <p class="muted">No key begins with this.</p>}
      <ul class="plain-list" aria-label="Documents">
        {items?.map((document) => (
          <li key={document.key}>
            <Collapsible
              name={`document ${document.key}`}
              label={
                <>
                  <code>{document.key}</code>
                  <span>{bytes(document.sizeBytes)}</span>
                  <time class="wide-only">{clockTime(document.updateTime)}</time>
                </>
              }
            >
              <DocumentBody conversation={conversation} document={document} />
            </Collapsible>
          </li>
        ))}
      </ul>
      {readMore && (
        <button type="button" class="more" onClick={readMore}>
          Show more
        </button>
      )}
    </Page>
  );
}

/** Undefined for bytes that are not text. */
function textOf(value: Uint8Array): string | undefined {
  try {
    return value.includes(0) ? undefined : new TextDecoder("utf-8", { fatal: true }).decode(value);
  } catch {
    return undefined;
  }
}

interface DocumentProps {
  conversation: Conversation;
  /** Without its value. */
  document: Document;
}

function DocumentBody({ conversation, document }: DocumentProps): VNode {
  const { key, sizeBytes, version, metadataJson } = document;
  const readValue = async (signal?: AbortSignal) => {
    const request = { scope: { conversationId: conversation.id }, keys: [key] };
    const [found] = (await connection.client.getDocuments(request, { signal })).documents;
    if (!found) throw new Error("This document no longer exists.");
    return found.value;
  };
  const { value: shown, error } = useRead(
    async (signal) => {
      if (sizeBytes > largestShown) return { note: "Too large to show here." };
      const text = textOf(await readValue(signal));
      return { text, note: text === undefined ? "Binary data." : "Empty." };
    },
    [],
    [version],
  );
  const [save, saveError] = useAction(async () => download(key, [(await readValue()).slice()]), [version]);
  return (
    <div class="document column">
      <ErrorBanner error={error ?? saveError} />
      {shown?.text ? (
        <Code text={shown.text} limit={2000} />
      ) : (
        !error && <p class="muted">{shown?.note ?? "Loading…"}</p>
      )}
      <Facts
        facts={[
          ["Version", count(version)],
          ["Updated", fullTime(document.updateTime)],
          ["Metadata", metadataJson && <Code text={metadataJson} limit={2000} />],
        ]}
      />
      <div class="fields">
        <button type="button" onClick={save}>
          <Icon name="download" /> Download
        </button>
        <DeleteDocument conversation={conversation} document={document} />
      </div>
    </div>
  );
}

function DeleteDocument({ conversation, document: { key, version } }: DocumentProps): VNode | null {
  // The version at the click, so that a value which was put since is not deleted unseen.
  const [asked, setAsked] = useState<bigint>();
  if (!useObserved(connection).canWrite) return null;
  const run = async () => {
    await connection.client.writeDocuments({
      scope: { conversationId: conversation.id },
      expectedUid: conversation.uid,
      writes: [{ delete: key, expectedVersion: asked }],
    });
  };
  return (
    <>
      <button type="button" onClick={() => setAsked(version)}>
        <Icon name="trash" /> Delete document
      </button>
      {asked !== undefined && (
        <Dialog
          title="Delete this document?"
          action={{ label: "Delete for good", danger: true, run }}
          onClose={() => setAsked(undefined)}
        >
          <p>
            <code>{key}</code> goes. An application that keeps its checkpoints here may need it. This cannot
            be undone.
          </p>
        </Dialog>
      )}
    </>
  );
}
