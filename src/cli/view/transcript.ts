import { type Conversation, ConversationStatus, type Message, MessageStatus } from "../../common/api.js";
import { escapeControls, type Screen, type Style } from "../terminal.js";
import { Flow } from "./flow.js";
import { showPart, showRole, showStatus } from "./parts.js";
import { counted, dateAndTime, dollars, facts, figure, relative, roughly, seconds } from "./wording.js";

const clipAt = 500;

/** Draws messages one after another. Each method returns the text to print next. */
export class Transcript {
  readonly #flow: Flow;
  readonly #toolNames = new Map<string, string>();
  /** For each message that is still streaming, how much of each part's body has been drawn. */
  readonly #drawn = new Map<string, number[]>();
  /** What the last line belongs to. */
  #at: { messageId: string; part?: number } | undefined;
  #blank = true;
  #lastTime = "";

  /** With `clip`, long reasoning, arguments and results are cut short, unless they are streaming. */
  constructor(
    screen: Screen,
    private readonly clip: boolean,
  ) {
    this.#flow = new Flow(screen);
  }

  heading(conversation: Conversation): string {
    const { id, title, userId, sessionId, status, usage, tags, branchedFrom, expireTime } = conversation;
    const tokens = usage ? usage.inputTokens + usage.outputTokens : 0n;
    const about = facts(
      title && id,
      userId && `user ${userId}`,
      sessionId && `${conversation.assistant} in session ${sessionId}`,
      status !== ConversationStatus.ACTIVE && ConversationStatus[status]?.toLowerCase(),
      counted(conversation.chainLength, "message"),
      counted(conversation.totalExchanges, "exchange"),
      tokens && `${roughly(tokens)} tokens`,
      usage?.costNanoUsd && dollars(usage.costNanoUsd),
      tags.map((tag) => `#${tag}`).join(" "),
      branchedFrom && `branched from ${branchedFrom.conversationId}`,
      expireTime && `expires ${relative(expireTime)}`,
    );
    this.#open("");
    this.#line("", title || id, "bold");
    this.#line("", about, "dim");
    return this.#flow.take();
  }

  /** A line that is not a message. */
  remark(text: string): string {
    this.#open("");
    this.#line("", `── ${text}`, "dim");
    return this.#flow.take();
  }

  /** Draws a message or, of one that was streaming when it was last given, what is new. */
  message(message: Message, alternative?: string): string {
    const margin = message.sidechain ? "  │ " : "";
    const streaming = message.status === MessageStatus.STREAMING;
    const before = this.#drawn.get(message.id);
    const drawn = before ?? [];
    const enter = () => {
      if (this.#at?.messageId !== message.id)
        this.#header(message, margin, before ? "continued" : alternative);
    };
    if (!before) enter();

    for (const [index, part] of message.parts.entries()) {
      if (part.kind.case === "toolCall") this.#toolNames.set(part.kind.value.id, part.kind.value.name);
      const { label, labelStyle, body, aside } = showPart(part, this.#toolNames);
      if (body.length <= (drawn[index] ?? -1)) continue;
      enter();
      if (this.#at?.part !== index) {
        this.#flow.start(`${margin}  `);
        if (label) this.#flow.add(`${escapeControls(label)} `, labelStyle);
        this.#at = { messageId: message.id, part: index };
      }
      const clipped = this.clip && aside && !streaming && !before && body.length > clipAt * 1.2;
      this.#flow.add(
        body.slice(drawn[index], clipped ? clipAt : undefined).toWellFormed(),
        aside ? "dim" : undefined,
      );
      if (clipped) this.#flow.add(` … ${figure(body.length - clipAt)} more characters`, "italic");
      drawn[index] = body.length;
    }

    if (streaming) {
      this.#drawn.set(message.id, drawn);
    } else {
      this.#drawn.delete(message.id);
      const { usage } = message;
      const spent = facts(
        usage?.inputTokens && `${figure(usage.inputTokens)} in`,
        usage?.outputTokens && `${figure(usage.outputTokens)} out`,
        usage?.costNanoUsd && dollars(usage.costNanoUsd),
        usage?.timeToLastToken && seconds(usage.timeToLastToken),
      );
      if (spent || showStatus(message)) enter();
      this.#line(`${margin}  `, showStatus(message) && `[${showStatus(message)}]`, "red");
      this.#line(`${margin}  `, spent, ["dim", "italic"]);
      this.#at = undefined;
    }
    return this.#flow.take();
  }

  /** Ends the line of a reply that is still streaming. */
  end(): string {
    this.#line("", this.#drawn.size > 0 ? "  [still streaming]" : "", "dim");
    return this.#flow.take();
  }

  #header(message: Message, margin: string, remark: string | undefined): void {
    const { name, style } = showRole(message);
    const time = message.createTime ? dateAndTime(message.createTime) : "";
    const about = facts(message.agentId, message.model, time !== this.#lastTime && time, remark);
    this.#lastTime = time;
    this.#open(margin);
    this.#flow.add(`${message.sidechain ? "◇" : "●"} ${name}`, style);
    if (about) this.#flow.add(`  ${escapeControls(about)}`, "dim");
    this.#at = { messageId: message.id };
  }

  /** Begins a block, under an empty line. */
  #open(margin: string): void {
    this.#flow.start(margin);
    if (!this.#blank) this.#flow.add("\n");
    this.#blank = false;
    this.#at = undefined;
  }

  #line(margin: string, text: string, style: Style): void {
    this.#flow.start(margin);
    this.#flow.add(escapeControls(text), style);
    this.#flow.start(margin);
  }
}
