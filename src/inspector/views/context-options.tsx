import type { VNode } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import { type Message, OpenCalls, Target } from "../../client/index.js";
import { formatsByName } from "../../common/formats.js";
import { limits } from "../../common/limits.js";
import { type Choices, defaultChoices, takesTarget } from "../model/context-request.js";
import { count, preview, roleOf } from "../model/display.js";
import { Collapsible } from "../ui/collapsible.js";
import { Dialog } from "../ui/dialog.js";
import { IconButton } from "../ui/icon.js";
import type { ViewProps } from "./view-props.js";

interface Props extends ViewProps {
  choices: Choices;
  setChoices: (choices: Choices) => void;
}

type NameOf<Value> = { [Name in keyof Choices]: Choices[Name] extends Value ? Name : never }[keyof Choices];

const targets: Record<Target, string> = {
  [Target.UNSPECIFIED]: "OpenAI",
  [Target.DEEPSEEK]: "DeepSeek",
  [Target.MISTRAL]: "Mistral",
  [Target.OPENROUTER]: "OpenRouter",
  [Target.GEMINI_OPENAI]: "Gemini",
  [Target.MOONSHOT]: "Moonshot",
  [Target.GROQ]: "Groq",
};

const openCalls = {
  [OpenCalls.UNSPECIFIED]: "Answer with an error",
  [OpenCalls.KEEP]: "Keep open",
  [OpenCalls.REFUSE]: "Refuse",
};

const folded = [
  "keepToolResults",
  "maxToolResultTokens",
  "openCalls",
  "input",
  "cacheBreakpoints",
  "keepThinking",
  "convertTools",
  "pinned",
] as const;

export function ContextOptions(props: Props): VNode {
  const { live, chain, choices, setChoices } = props;
  const { tree } = live;
  useEffect(() => live.readSidechains(), [tree]);
  const agents = useMemo(
    () => [...new Set(tree.all().flatMap(({ sidechain, agentId }) => (sidechain && agentId ? agentId : [])))],
    [chain],
  );
  const field = (name: NameOf<string>) => ({
    value: choices[name],
    onInput: ({ currentTarget }: { currentTarget: { value: string } }) =>
      // Pins belong to one chain.
      setChoices({ ...choices, [name]: currentTarget.value, pinned: name === "agent" ? [] : choices.pinned }),
  });
  const select = (label: string, name: NameOf<string>, options: [value: string, text: string][]) => (
    <label>
      {label}
      <select {...field(name)}>
        {options.map(([value, text]) => (
          <option value={value}>{text}</option>
        ))}
      </select>
    </label>
  );
  const limit = (label: string, name: NameOf<string>, placeholder = "No limit") => (
    <label>
      {label}
      <input type="number" min={0} placeholder={placeholder} {...field(name)} />
    </label>
  );
  const checkbox = (label: string, name: NameOf<boolean>) => (
    <label class="choice">
      <input
        type="checkbox"
        checked={choices[name]}
        onInput={() => setChoices({ ...choices, [name]: !choices[name] })}
      />
      {label}
    </label>
  );
  const changed = folded.filter((name) => String(choices[name]) !== String(defaultChoices[name])).length;
  return (
    <>
      <div class="fields">
        {select(
          "Format",
          "format",
          [...formatsByName].map(([name, format]) => [`${format}`, name]),
        )}
        {takesTarget(choices) && select("Provider", "target", Object.entries(targets))}
        {limit("Most tokens", "maxTokens")}
        {limit("Most messages", "maxMessages")}
        {agents.length > 0 &&
          select(
            "For",
            "agent",
            ["", ...agents].map((agent) => [agent, agent || "the main chain"]),
          )}
      </div>
      <Collapsible name="context options" label="More options" hint={changed > 0 ? `${changed} set` : ""}>
        <div class="context-options column">
          <div class="fields">
            {limit("Tool results kept whole", "keepToolResults", "All")}
            {limit("Tokens per tool result", "maxToolResultTokens")}
            {select("Open calls at the end", "openCalls", Object.entries(openCalls))}
          </div>
          <div class="fields">
            {checkbox("Place cache marks", "cacheBreakpoints")}
            {checkbox("Keep signed thinking", "keepThinking")}
            {checkbox("Convert tool definitions", "convertTools")}
          </div>
          <label>
            Next user message
            <input placeholder="Added to this context, and not stored" {...field("input")} />
          </label>
          <Pins {...props} />
        </div>
      </Collapsible>
    </>
  );
}

const mostOffered = 100;

function MessageLine({ message }: { message: Message }): VNode {
  return (
    <>
      <span class={`role ${roleOf(message)}`}>{roleOf(message)}</span>
      <bdi class="hint">{preview(message)}</bdi>
    </>
  );
}

/** The messages that are never cut, and a dialog to choose them in. */
function Pins({ live, chain, choices, setChoices }: Props): VNode {
  const { tree } = live;
  const { pinned, agent } = choices;
  /** Undefined while the dialog is closed. */
  const [words, setWords] = useState<string>();
  const toggle = (id: string) =>
    setChoices({
      ...choices,
      pinned: pinned.includes(id) ? pinned.filter((each) => each !== id) : [...pinned, id],
    });
  const choose = () => {
    setWords("");
    live.readAll();
  };
  const matching = useMemo(() => {
    if (words === undefined) return [];
    const last = agent && tree.all().findLast(({ sidechain, agentId }) => sidechain && agentId === agent);
    const messages = last
      ? tree.chain(last.id).messages.filter(({ sidechain }) => sidechain)
      : chain.messages;
    const wanted = words.trim();
    return messages.filter(
      (message) => message.id === wanted || preview(message).toLowerCase().includes(wanted.toLowerCase()),
    );
  }, [words, chain, agent]);
  return (
    <div class="pins">
      {pinned.map((id) => {
        const message = tree.get(id);
        return (
          <div class="pin row" key={id}>
            {message ? <MessageLine message={message} /> : <code class="hint">{id}</code>}
            <IconButton icon="close" label="Unpin" onClick={() => toggle(id)} />
          </div>
        );
      })}
      <p>
        <button type="button" onClick={choose}>
          Pin messages…
        </button>
      </p>
      {words !== undefined && (
        <Dialog title="Pin messages" wide onClose={() => setWords(undefined)}>
          <p class="muted">A pinned message is never cut from this context. Nothing is stored.</p>
          <input
            type="search"
            aria-label="First words or id"
            placeholder="First words or id"
            value={words}
            onInput={(event) => setWords(event.currentTarget.value)}
          />
          <div class="pin-choices">
            {matching.slice(0, mostOffered).map((message) => (
              <label class="choice pin row" key={message.id}>
                <input
                  type="checkbox"
                  checked={pinned.includes(message.id)}
                  disabled={pinned.length >= limits.pinnedMessages && !pinned.includes(message.id)}
                  onInput={() => toggle(message.id)}
                />
                <MessageLine message={message} />
              </label>
            ))}
            {matching.length > mostOffered && (
              <p class="muted">Type to find any of {count(matching.length - mostOffered)} more.</p>
            )}
          </div>
        </Dialog>
      )}
    </div>
  );
}
