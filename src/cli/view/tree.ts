import truncate from "cli-truncate";
import stringWidth from "string-width";
import type { Message } from "../../common/api.js";
import { escapeControls, oneLine, type Screen } from "../terminal.js";
import { asText, showPart, showRole, showStatus } from "./parts.js";

/**
 * One line a message. A chain runs straight down, and only what forks from it is indented, so the width
 * does not grow with the length.
 */
export function* renderTree(messages: Message[], headId: string, screen: Screen): Generator<string> {
  const byId = new Map(messages.map((message) => [message.id, message]));
  const active = new Set<Message>();
  for (let at = byId.get(headId); at; at = byId.get(at.parentId)) active.add(at);
  const children = new Map<string, Message[]>();
  for (const message of messages) {
    if (!children.get(message.parentId)?.push(message)) children.set(message.parentId, [message]);
  }

  /** `lead` stands before the message itself, and `rails` before all that is below it. */
  const stack: { message: Message; lead: string; rails: string }[] = [];
  const pushChildren = (parent: Message | undefined, rails: string) => {
    const below = children.get(parent?.id ?? "") ?? [];
    const straight =
      parent?.id === headId
        ? undefined
        : (below.find((child) => active.has(child)) ??
          below.findLast((child) => child.sidechain === (parent?.sidechain ?? false)));
    if (straight) stack.push({ message: straight, lead: rails, rails });
    for (const [index, message] of below
      .filter((child) => child !== straight)
      .reverse()
      .entries()) {
      const last = index === 0 && !straight;
      stack.push({ message, lead: rails + (last ? "╰─" : "├─"), rails: rails + (last ? "  " : "│ ") });
    }
  };

  const toolNames = new Map<string, string>();
  const width = Math.min(screen.width, 140);
  pushChildren(undefined, "");
  for (let next = stack.pop(); next; next = stack.pop()) {
    const { message, lead, rails } = next;
    for (const { kind } of message.parts)
      if (kind.case === "toolCall") toolNames.set(kind.value.id, kind.value.name);
    const { name, style } = showRole(message);
    const who = `${active.has(message) ? "●" : message.sidechain ? "◇" : "○"} ${name.padEnd(9)}`;
    const id = escapeControls(message.id);
    const marks = [showStatus(message), message.id === headId && "head"].filter(Boolean);
    const mark = marks.map((word) => `[${word}] `).join("");
    const room = Math.max(12, width - lead.length - who.length - mark.length - stringWidth(id) - 3);
    const text = truncate(preview(message, toolNames, room), room);
    const padding = " ".repeat(Math.max(0, room - stringWidth(text)));
    const { paint } = screen;
    const said = paint("bold", mark) + paint(active.has(message) ? undefined : "dim", text);
    yield `${paint("dim", lead)}${paint(style, who)} ${said}${padding}  ${paint("dim", id)}\n`;
    pushChildren(message, rails);
  }
}

function preview({ parts }: Message, toolNames: Map<string, string>, room: number): string {
  const said = parts.filter(({ kind }) => kind.case !== "reasoning");
  const texts = (said.length > 0 ? said : parts).slice(0, 8).map((part) => asText(showPart(part, toolNames)));
  return oneLine(
    texts
      .map((text) => text.slice(0, room * 4))
      .join(" ")
      .toWellFormed(),
  );
}
