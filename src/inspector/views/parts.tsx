import type { ComponentChildren, VNode } from "preact";
import { useEffect, useMemo } from "preact/hooks";
import { Format, type Message, type Opaque, type Part, Role, type ToolCall } from "../../client/index.js";
import { enumLabel, oneLine } from "../model/display.js";
import type { Answer, Entry } from "../model/transcript.js";
import { isStreaming } from "../model/tree.js";
import { Code } from "../ui/code.js";
import { Collapsible, useToggle } from "../ui/collapsible.js";
import { Markdown } from "../ui/markdown.js";
import { Badge } from "../ui/notice.js";
import { Labels } from "./labels.js";
import { MediaFile, StoredFile } from "./media.js";
import { MessageTools, RawJson, RedactedBadge } from "./message-tools.js";
import { useTranscript } from "./transcript-context.js";

/** Tool arguments and results are often long, so only this many characters show at first. */
const toolExcerpt = 260;

export function Parts({ message, entry }: { message: Message; entry: Entry }): VNode {
  const live = isStreaming(message);
  // A reply that was read as it arrived stays open when it ends.
  const limit = useTranscript().tree.wasStreamed(message.id) ? Infinity : undefined;
  const render = (part: Part, position: number): ComponentChildren => {
    const { kind } = part;
    const name = `${position} ${message.id}`;
    switch (kind.case) {
      case "text":
        return (
          kind.value && <Markdown text={kind.value} limit={limit} plain={message.role !== Role.ASSISTANT} />
        );
      case "reasoning": {
        const { text, redacted } = kind.value;
        const stub = redacted ? "Withheld by the provider." : "No text was given.";
        return (
          <Collapsible name={name} label="Reasoning" hint={oneLine(text) || stub}>
            <Markdown text={text || stub} limit={limit} />
          </Collapsible>
        );
      }
      case "toolCall": {
        const answer = entry.answers.get(position);
        return (
          <ToolCallCard call={kind.value} badge={!answer && !live && <OpenCallBadge message={message} />}>
            {answer && <ToolResultCard name={name} answer={answer} beside />}
          </ToolCallCard>
        );
      }
      case "partialToolCall":
        return <ToolCallCard call={kind.value} badge={<Badge tone="warning">half written</Badge>} />;
      case "toolResult":
        return entry.paired.has(position) ? (
          <p class="muted">
            The result of <code>{kind.value.callId}</code> is beside its call.
          </p>
        ) : (
          <div class="call">
            <ToolResultCard name={name} answer={{ message, result: kind.value }} />
          </div>
        );
      default:
        return <DataPart name={name} part={part} />;
    }
  };
  if (!live && message.parts.every(({ kind }) => kind.value === ""))
    return <p class="muted">{message.redacted ? "Its content was removed." : "No content."}</p>;
  return <>{message.parts.map(render)}</>;
}

function OpenCallBadge({ message }: { message: Message }): VNode {
  const { tree, stopLabel, onOpenCall } = useTranscript();
  useEffect(onOpenCall, [tree]);
  return <Badge tone="warning">{stopLabel(message) ?? "open"}</Badge>;
}

function ToolCallCard(props: { call: ToolCall; badge: VNode | false; children?: ComponentChildren }): VNode {
  const { call, badge } = props;
  return (
    <div class="call">
      <section aria-label="Tool call">
        <header class="row">
          <b>{call.name}</b>
          {badge}
          <span class="meta">{call.id}</span>
        </header>
        <Code text={call.arguments} limit={toolExcerpt} />
      </section>
      {props.children}
    </div>
  );
}

/** `beside` its call, a result stands for its message, which usually has no row of its own. */
function ToolResultCard({
  name,
  answer: { message, result },
  beside,
}: {
  name: string;
  answer: Answer;
  beside?: boolean;
}): VNode {
  const { place } = useTranscript();
  const [raw, setRaw] = useToggle(`raw result ${name}`);
  return (
    <section aria-label="Tool result" aria-current={message.id === place.message || undefined}>
      <header class="row">
        {result.isError ? <Badge tone="problem">error</Badge> : <span class="muted">result</span>}
        {result.running && <Badge>running</Badge>}
        <RedactedBadge message={message} />
        <span class="meta">{!beside && result.callId}</span>
        <MessageTools message={message} raw={raw} setRaw={setRaw} />
      </header>
      {raw ? (
        <RawJson message={message} />
      ) : (
        result.parts.map((part, position) => (
          <DataPart name={`${position} ${name}`} part={part} limit={toolExcerpt} />
        ))
      )}
      {beside && <Labels message={message} />}
    </section>
  );
}

/** Renders a part without Markdown: tool output, JSON, media or a provider's block. */
function DataPart({ name, part, limit }: { name: string; part: Part; limit?: number }): VNode {
  const { kind } = part;
  const embedded = part.embeddedAttachments.map((file) => <StoredFile key={file.attachmentId} {...file} />);
  switch (kind.case) {
    case "text":
    case "json":
      return (
        <>
          <Code text={kind.value} limit={limit} />
          {embedded}
        </>
      );
    case "media": {
      // The bytes of a long data URL are an attachment.
      const { source, filename, mediaType } = kind.value;
      const file =
        source.case === "url" &&
        part.embeddedAttachments.find(({ attachmentId }) => source.value.endsWith(attachmentId));
      return file ? (
        <StoredFile key={file.attachmentId} {...file} filename={filename} mediaType={mediaType} />
      ) : (
        <MediaFile media={kind.value} />
      );
    }
    case "opaque":
      return (
        <>
          <ProviderBlock name={name} block={kind.value} />
          {embedded}
        </>
      );
    default:
      return <p class="muted">A part of a kind that this page does not know.</p>;
  }
}

function ProviderBlock({ name, block: { format, json } }: { name: string; block: Opaque }): VNode {
  const type: unknown = useMemo(() => JSON.parse(json)?.type, [json]);
  const label =
    typeof type === "string" ? oneLine(type) : `${format ? enumLabel(Format, format) : "opaque"} block`;
  return (
    <Collapsible name={name} label={label} hint={oneLine(json)}>
      <Code text={json} />
    </Collapsible>
  );
}
