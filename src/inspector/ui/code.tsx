import { type ComponentChildren, createContext, type VNode } from "preact";
import { useContext, useMemo, useState } from "preact/hooks";
import { jsonTokens } from "../../common/json-scan.js";
import { count } from "../model/display.js";
import { indentJson } from "../model/json-text.js";
import { useCopy } from "./hooks.js";
import { IconButton } from "./icon.js";

/** Text that a search found. What is shortened is shown far enough to include it. */
export const Found = createContext("");

interface ExcerptProps {
  text: string;
  /** How many characters to begin with. */
  limit: number;
  children: (shown: string) => ComponentChildren;
}

/** The start of a text, and more on request: a message may hold megabytes. */
export function Excerpt({ text, limit, children }: ExcerptProps): VNode {
  const [asked, setAsked] = useState(0);
  const found = useContext(Found);
  const foundAt = found ? text.indexOf(found) : -1;
  // `startOf` may go back by a quarter.
  const length = Math.max(limit, asked, foundAt < 0 ? 0 : Math.ceil((foundAt + found.length) / 0.75));
  const shown = text.length < length * 1.25 ? text : startOf(text, length);
  return (
    <>
      {useMemo(() => children(shown), [shown])}
      {shown !== text && (
        <button type="button" class="more" onClick={() => setAsked(Math.max(20_000, length * 4))}>
          Show more ({count(text.length - shown.length)} characters left)
        </button>
      )}
      {shown === text && asked > 0 && (
        <button type="button" class="more" onClick={() => setAsked(0)}>
          Show less
        </button>
      )}
    </>
  );
}

/** Truncates at a nearby line break if there is one, and never inside a surrogate pair. */
function startOf(text: string, length: number): string {
  const lineEnd = text.lastIndexOf("\n", length);
  return text.slice(0, lineEnd > length * 0.75 ? lineEnd : length).replace(/[\ud800-\udbff]$/, "");
}

/** Text in a fixed-width font: indented and coloured if it is JSON, and otherwise as it is. */
export function Code({
  text,
  limit = 20_000,
  verbatim,
}: {
  text: string;
  limit?: number;
  verbatim?: boolean;
}): VNode {
  const json = useMemo(() => (verbatim ? undefined : indentJson(text)), [text, verbatim]);
  return (
    <div class="code">
      <CopyButton text={text} />
      <Excerpt text={json ?? text} limit={limit}>
        {(shown) => <pre>{json ? colour(shown) : shown}</pre>}
      </Excerpt>
    </div>
  );
}

function colour(json: string): ComponentChildren {
  const tokens = [...jsonTokens(json)];
  return tokens.map((token, index) => {
    if (/^[\s{}[\],:]/.test(token)) return token;
    const kind = tokens[index + 1] === ":" ? "key" : token.startsWith('"') ? "string" : "literal";
    const isLong = token.length > longestString * 2;
    return <span class={`json-${kind}`}>{isLong ? <LongString token={token} /> : token}</span>;
  });
}

const longestString = 240;

/** Keeps a prompt or an encoded file from hiding the structure around it. */
function LongString({ token }: { token: string }): VNode {
  const [open, setOpen] = useState(false);
  const found = useContext(Found);
  if (open || (found && token.includes(found))) return <span>{token}</span>;
  return (
    <span>
      {startOf(token, longestString)}{" "}
      <button type="button" class="more" onClick={() => setOpen(true)}>
        … show all
      </button>
      {token.endsWith('"') && '"'}
    </span>
  );
}

function CopyButton({ text }: { text: string }): VNode | null {
  const { copy, copied } = useCopy(text);
  return copy ? <IconButton icon={copied ? "check" : "copy"} label="Copy" onClick={copy} /> : null;
}
