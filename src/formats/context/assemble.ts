import { type Message, type Note, NoteKind, OpenCalls, type Part, Role } from "../../common/api.js";
import type { Rules } from "../dialect.js";
import { note } from "../notes.js";
import { isResult } from "../parts.js";
import type { SizedBlock } from "./blocks.js";
import { unpairedHostedBlocks, withoutHostedBlocks } from "./hosted-tools.js";
import { placeholder } from "./repair.js";
import { withoutBoundThinking } from "./thinking.js";
import type { Window, WindowOptions } from "./window.js";

/** A window's messages, with the repairs that depend on more than one block. */
export function assemble(
  { dialect: { rules }, thinking, openCalls }: WindowOptions,
  window: Window,
  summary: Message[],
  notes: Note[],
): Message[] {
  const tell = (kind: NoteKind, text: string, about?: Message) => notes.push(note(kind, text, about?.id));
  for (const { members } of window.repeated) {
    tell(NoteKind.EMPTY_LEFT_OUT, "A repeat of the system prompt was left out.", members[0]?.message);
  }
  const stale = thinking.staleIn(rules, window.prefix, window.blocks);
  const unpaired = unpairedHostedBlocks(rules, window.blocks, openCalls === OpenCalls.KEEP);
  const lists = window.blocks.map((block) => {
    for (const blockNote of block.notes) notes.push(blockNote);
    const isStale = block.boundTokens > 0 && stale.has(block);
    const fresh = isStale ? withoutBoundThinking(block.messages, notes) : [...block.messages];
    return unpaired.size > 0 ? withoutHostedBlocks(fresh, unpaired, notes) : fresh;
  });
  placeFollowUps(window.blocks, lists);
  const messages: Message[] = [];
  for (const list of lists) for (const message of list) messages.push(message);
  const found = messages.findIndex(({ role }) => role !== Role.SYSTEM);
  const first = found < 0 ? messages.length : found;
  messages.splice(first, 0, ...summary);
  const compacted = moveCompactionTo(first, messages, window);
  if (rules.userFirstAndLast && !compacted && messages[first]?.role === Role.ASSISTANT) {
    tell(NoteKind.PLACEHOLDER_ADDED, "A placeholder user message comes first.", messages[first]);
    messages.splice(first, 0, placeholder(""));
  }
  const last = messages.findLast(({ role }) => role !== Role.SYSTEM);
  if (!last || (rules.userFirstAndLast && last.role === Role.ASSISTANT)) {
    tell(NoteKind.NOTHING_TO_ANSWER, "The context does not end on a user message or a result.", last);
  }
  return withSystemsBeforeReplies(rules, messages, notes);
}

/**
 * Claude takes a system message among the others only before a reply, or last. One whose reply never came, or is
 * cut, moves past the next user messages. Joining the system prompt would invalidate the cache and the thinking.
 */
function withSystemsBeforeReplies(
  { joinsSystemPrompt }: Rules,
  messages: Message[],
  notes: Note[],
): Message[] {
  if (!joinsSystemPrompt) return messages;
  const ordered: Message[] = [];
  const waiting: Message[] = [];
  const moved = new Set<Message>();
  let afterUser = false;
  for (const message of messages) {
    if (message.role !== Role.SYSTEM) {
      afterUser = message.role !== Role.ASSISTANT;
      if (afterUser) for (const system of waiting.slice(-1)) moved.add(system);
      else for (const system of waiting.splice(0)) ordered.push(system);
    }
    const waits = message.role === Role.SYSTEM && afterUser && !joinsSystemPrompt(message);
    (waits ? waiting : ordered).push(message);
  }
  for (const { id } of moved)
    notes.push(
      note(NoteKind.CONTENT_MOVED, "System messages that no reply follows were moved to the next.", id),
    );
  return ordered.concat(waiting);
}

/** Moves the later results of running calls from their call's messages back to the step in which they came. */
function placeFollowUps(blocks: readonly SizedBlock[], lists: Message[][]): void {
  if (blocks.every(({ followUps }) => followUps.length === 0)) return;
  const moving = blocks.flatMap(({ followUps }, index) => {
    const messages = followUps.length > 0 ? (lists[index]?.splice(-followUps.length) ?? []) : [];
    return followUps.map((answer, at) => ({ answer, message: messages[at] as Message }));
  });
  for (const { answer, message } of moving.sort((a, b) => a.answer.order - b.answer.order)) {
    // The last list, if a pinned call's follow-up was in a step that is cut and no step comes after it.
    const list =
      lists.at(blocks.findIndex(({ kind, end }) => kind === "step" && end >= answer.position)) ?? [];
    const at = list.findLastIndex(({ role }) => role === Role.ASSISTANT) + 1;
    const host = list[at];
    const results = host?.parts.filter(isResult).length ?? 0;
    if (!host || (results === 0 && host.id !== message.id)) list.splice(at, 0, message);
    else {
      const index = Math.min(results, answer.message.parts.indexOf(answer.result));
      list[at] = { ...host, parts: host.parts.toSpliced(index, 0, ...message.parts) };
    }
  }
}

/** A request may hold one compaction block, before all else. Pinned messages can bring others, or precede it. */
function moveCompactionTo(first: number, messages: Message[], { isCompaction }: Window): boolean {
  const holder = isCompaction && messages.findLast(({ parts }) => parts.some(isCompaction));
  if (!holder) return false;
  const block = holder.parts.findLast(isCompaction) as Part;
  if (holder === messages[first] && block === holder.parts[0]) return true;
  const rest = messages
    .splice(first)
    .map((message) => ({ ...message, parts: message.parts.filter((part) => !isCompaction(part)) }));
  messages.push({ ...holder, parts: [block] });
  for (const message of rest) if (message.parts.length > 0) messages.push(message);
  return true;
}
