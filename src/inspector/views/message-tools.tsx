import { toJsonString } from "@bufbuild/protobuf";
import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import { type Message, MessageSchema } from "../../client/index.js";
import { connection } from "../model/connection.js";
import { fullTime } from "../model/display.js";
import { isStreaming } from "../model/tree.js";
import { conversationLink } from "../route.js";
import { Code } from "../ui/code.js";
import { useCopy, useObserved } from "../ui/hooks.js";
import { Icon, IconButton } from "../ui/icon.js";
import { useTranscript } from "./transcript-context.js";

const writes = [
  { dialog: "labels", icon: "label", label: "Label", shortcut: "t" },
  { dialog: "edit", icon: "edit", label: "Edit", shortcut: "e" },
  { dialog: "redact", icon: "erase", label: "Redact", shortcut: "x" },
  { dialog: "branch", icon: "branch", label: "Branch from here", shortcut: "b" },
] as const;

interface ToolsProps {
  message: Message;
  raw: boolean;
  setRaw: (raw: boolean) => void;
}

export function MessageTools({ message, raw, setRaw }: ToolsProps): VNode {
  const { place, openDialog } = useTranscript();
  const { canWrite } = useObserved(connection);
  const link = conversationLink({ id: place.id, message: message.id });
  const { copy, copied } = useCopy(new URL(link, location.href).href);
  return (
    <span class="tools">
      {canWrite &&
        !isStreaming(message) &&
        writes.map(
          ({ dialog, ...button }) =>
            !(dialog === "branch" && message.sidechain) && (
              <IconButton {...button} onClick={() => openDialog(dialog, message)} />
            ),
        )}
      <IconButton icon="json" label="Raw JSON" shortcut="r" pressed={raw} onClick={() => setRaw(!raw)} />
      <a
        class="icon-button"
        href={link}
        onClick={copy}
        title={copy ? "Copy a link to this message" : "Link to this message"}
        aria-label="Link to this message"
      >
        <Icon name={copied ? "check" : "link"} />
      </a>
    </span>
  );
}

export function RedactedBadge({ message }: { message: Message }): VNode | null {
  if (!message.redacted) return null;
  return (
    <span class="badge warning" title={fullTime(message.redactTime)}>
      redacted
    </span>
  );
}

export function RawJson({ message }: { message: Message }): VNode {
  return <Code text={useMemo(() => toJsonString(MessageSchema, message), [message])} />;
}

export function Alternatives({ message }: { message: Message }): VNode | null {
  const { tree, place } = useTranscript();
  const ids = message.sidechain ? [] : tree.alternatives(message);
  if (ids.length < 2) return null;
  const index = ids.indexOf(message.id);
  const stepTo = (id?: string) => ({
    inactive: !id,
    onClick: () => location.replace(conversationLink({ id: place.id, message: id })),
  });
  return (
    <span class="alternatives">
      <IconButton icon="previous" label="Previous alternative" shortcut="h" {...stepTo(ids[index - 1])} />
      {index + 1} of {ids.length}
      <IconButton icon="next" label="Next alternative" shortcut="l" {...stepTo(ids[index + 1])} />
    </span>
  );
}
