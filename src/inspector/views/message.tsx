import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { type Message, MessageStatus, Role } from "../../client/index.js";
import {
  clockTime,
  compact,
  cost,
  duration,
  enumLabel,
  fullTime,
  plural,
  preview,
  roleOf,
} from "../model/display.js";
import { type Entry, entryShowing, toEntries } from "../model/transcript.js";
import { isStreaming } from "../model/tree.js";
import { Found } from "../ui/code.js";
import { Collapsible, useToggle } from "../ui/collapsible.js";
import { Badge } from "../ui/notice.js";
import { Labels } from "./labels.js";
import { Alternatives, MessageTools, RawJson, RedactedBadge } from "./message-tools.js";
import { Parts } from "./parts.js";
import { useTranscript } from "./transcript-context.js";

const longestOpenPrompt = 400;

export function MessageBlock({ entry }: { entry: Entry }): VNode {
  const { tree, place } = useTranscript();
  // A live reply has grown since its entry was made.
  const message = tree.get(entry.message.id) ?? entry.message;
  const [raw, setRaw] = useToggle(`raw ${message.id}`);
  const parts = (
    <Found value={entryShowing([entry], place.message) === 0 ? place.mark : ""}>
      <Parts key={message.id} message={message} entry={entry} />
    </Found>
  );
  const isLong = message.parts.some(
    ({ kind }) => kind.case === "text" && kind.value.length > longestOpenPrompt,
  );
  return (
    <article
      class={`message ${roleOf(message)}`}
      aria-current={message.id === place.message || undefined}
      aria-busy={isStreaming(message)}
      tabIndex={-1}
      data-row
    >
      <header class="row">
        <span class="role">{roleOf(message)}</span>
        <Alternatives message={message} />
        {message.status !== MessageStatus.COMPLETE && (
          <Badge tone={isStreaming(message) ? "live" : "warning"}>
            {enumLabel(MessageStatus, message.status)}
          </Badge>
        )}
        <RedactedBadge message={message} />
        <span class="meta">{describe(message)}</span>
        <MessageTools message={message} raw={raw} setRaw={setRaw} />
        <time title={fullTime(message.createTime)}>{clockTime(message.createTime)}</time>
      </header>
      <div class="body column">
        {raw ? (
          <RawJson message={message} />
        ) : message.role === Role.SYSTEM && isLong ? (
          <Collapsible
            name={`prompt ${message.id}`}
            label="Prompt"
            hint={preview(message)}
            holds={message.id === place.message ? message.id : undefined}
          >
            {parts}
          </Collapsible>
        ) : (
          parts
        )}
      </div>
      <Labels message={message} />
      {!message.sidechain && <Sidechains under={message.id} />}
    </article>
  );
}

function describe({ agentId, model, usage, finishReason }: Message): string {
  const hasTokens = usage && usage.inputTokens + usage.outputTokens > 0;
  return [
    agentId,
    model,
    hasTokens && `${compact(usage.inputTokens)} in, ${compact(usage.outputTokens)} out`,
    usage && cost(usage),
    duration(usage?.timeToLastToken),
    finishReason,
  ]
    .filter(Boolean)
    .join(" · ");
}

/** Each sub-agent run under a message, collapsed. */
export function Sidechains({ under }: { under: string }): VNode {
  const { tree, place } = useTranscript();
  return (
    <>
      {tree.sidechainsUnder(under).map(({ messages }) => {
        const [first] = messages;
        const last = messages.at(-1) ?? first;
        const label = (
          <>
            Sub-agent <b>{first.agentId}</b> · {plural(messages.length, "message")}
            {messages.some(isStreaming) && <Badge tone="live">streaming</Badge>}
          </>
        );
        return (
          <div class="sidechain" key={first.id}>
            <Collapsible
              name={`sidechain ${first.id}`}
              label={label}
              hint={preview(tree.get(last.id) ?? last)}
              holds={messages.find(({ id }) => id === place.message)?.id}
            >
              <Sidechain messages={messages} />
            </Collapsible>
          </div>
        );
      })}
    </>
  );
}

const sidechainPage = 50;

function Sidechain({ messages }: { messages: Message[] }): VNode {
  const { tree, place } = useTranscript();
  const [asked, setAsked] = useState(sidechainPage);
  const entries = toEntries(messages, tree);
  const shown = Math.max(asked, entryShowing(entries, place.message) + 1);
  return (
    <>
      {entries.slice(0, shown).map((entry) => (
        <MessageBlock key={entry.message.id} entry={entry} />
      ))}
      {shown < entries.length && (
        <button type="button" class="more" onClick={() => setAsked(shown + sidechainPage)}>
          Show more ({entries.length - shown} left)
        </button>
      )}
    </>
  );
}
