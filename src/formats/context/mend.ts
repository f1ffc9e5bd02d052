import {
  Format,
  type Message,
  MessageStatus,
  type Note,
  NoteKind,
  type Part,
  Role,
  type ToolCall,
  type ToolResult,
} from "../../common/api.js";
import { quote } from "../../domain/errors.js";
import type { Dialect } from "../dialect.js";
import { digest } from "../digest.js";
import { note } from "../notes.js";
import {
  type CallPart,
  changeCall,
  changeResult,
  isCall,
  isResult,
  newMessage,
  type ResultPart,
  resultPart,
  textPart,
} from "../parts.js";
import { writable } from "../writable.js";
import type { Block } from "./blocks.js";

// The repairs that every format needs, made on copies of the typed messages.

const NO_RESULT = "No result was recorded for this tool call. It may or may not have run.";
const NO_REASON = "The tool call failed or was denied.";
const NO_CONTENT = "(no content)";
/** Fits the shortest limit on a call id, with a suffix. */
const ID_STEM_LENGTH = 30;

/** The call of each mended result. Ids cannot tell, once results with one id are in their calls' order. */
const answered = new WeakMap<ToolResult, ToolCall>();

/** A block as a provider will take it. */
export interface Mended {
  messages: Message[];
  notes: Note[];
}

export function placeholder(id: string): Message {
  return { ...newMessage(Role.USER, [textPart(NO_CONTENT)]), id };
}

export function mendBlock(dialect: Dialect, block: Block, keepOpen: boolean): Mended {
  const notes: Note[] = [];
  const stored = block.members.map(({ message }) => message);
  const fit = (messages: Message[]) =>
    messages.flatMap((message) => writable(dialect, message, true, notes) ?? []);
  if (block.kind !== "step") {
    const messages = fit(stored);
    if (block.kind === "system" || messages.length > 0) return { messages, notes };
    const id = stored[0]?.id ?? "";
    notes.push(
      note(NoteKind.PLACEHOLDER_ADDED, "Nothing of a user message can be sent, so a placeholder is.", id),
    );
    return { messages: [placeholder(id)], notes };
  }
  const replies = stored.filter(({ role }) => role === Role.ASSISTANT);
  for (const { id, status } of replies) {
    if (status !== MessageStatus.INTERRUPTED && status !== MessageStatus.CANCELLED) continue;
    notes.push(note(NoteKind.UNFINISHED_REPLY, "A reply was stopped early. What had arrived is kept.", id));
  }
  const messages = [
    ...withoutTrailingReasoning(fit(replies), notes),
    ...fit(resultsAndRest(block, keepOpen, notes)).map((message) => ({
      ...message,
      parts: message.parts.map((part) => (isResult(part) ? explained(dialect, part) : part)),
    })),
  ];
  const calls = replies
    .flatMap(({ parts }) => parts.filter(isCall))
    .filter((call) => !keepOpen || block.answers.has(call));
  for (const [index, result] of messages.flatMap(({ parts }) => parts.filter(isResult)).entries()) {
    const call = calls[index];
    if (call) answered.set(result.kind.value, call.kind.value);
  }
  return { messages, notes };
}

/** Providers refuse reasoning that led to nothing, and in a stopped reply its signature may be half written. */
function withoutTrailingReasoning(replies: Message[], notes: Note[]): Message[] {
  for (let last = replies.at(-1); last?.parts.at(-1)?.kind.case === "reasoning"; last = replies.at(-1)) {
    notes.push(note(NoteKind.REASONING_LEFT_OUT, "Reasoning that nothing follows was left out.", last.id));
    last.parts.pop();
    if (last.parts.length === 0) replies.pop();
  }
  return replies;
}

/** One message with a result for each call, in the calls' order; then whatever else stood among the results. */
function resultsAndRest(block: Block, keepOpen: boolean, notes: Note[]): Message[] {
  const results: Part[] = [];
  for (const { message } of block.members) {
    for (const call of message.parts.filter(isCall)) {
      const { id } = call.kind.value;
      const answer = block.answers.get(call);
      if (answer) {
        if (answer.position > block.end) {
          notes.push(
            note(
              NoteKind.RESULT_MOVED,
              `The result of ${quote(id)} was moved next to its call.`,
              answer.message.id,
              id,
            ),
          );
        }
        results.push(answering(call, answer.result));
      } else if (keepOpen) {
        notes.push(note(NoteKind.CALL_LEFT_OPEN, `The call ${quote(id)} has no result yet.`, message.id, id));
      } else {
        notes.push(
          note(
            NoteKind.RESULT_ADDED,
            `The open call ${quote(id)} was given an error result.`,
            message.id,
            id,
          ),
        );
        results.push(answering(call, resultPart({ isError: true, parts: [textPart(NO_RESULT)] })));
      }
    }
  }
  const after = block.members.map(({ message }) => message).filter(({ role }) => role !== Role.ASSISTANT);
  const rest = after.map((message) => ({
    ...message,
    parts: message.parts.filter((part) => !isResult(part)),
  }));
  const [first] = rest;
  if (results.length > 0) {
    if (first && after[0]?.parts.some(isResult)) first.parts = [...results, ...first.parts];
    else rest.unshift({ ...newMessage(Role.TOOL, results), id: block.members[0]?.message.id ?? "" });
  }
  return rest.filter(({ parts }) => parts.length > 0);
}

/** The call has the last word on its id and name. */
function answering(call: CallPart, result: ResultPart): ResultPart {
  const { id, name, idGenerated } = call.kind.value;
  return changeResult(result, { callId: id, name, idGenerated });
}

/** An error must say something, unless its own format has a way to say that the call was denied. */
function explained({ own }: Dialect, result: ResultPart): ResultPart {
  const { isError, parts } = result.kind.value;
  const silent = isError && parts.every(({ kind }) => kind.case === "text" && kind.value.trim() === "");
  return silent && !own.marks(result).some((mark) => mark.endsWith("denied"))
    ? changeResult(result, { parts: [textPart(NO_REASON)] })
    : result;
}

/**
 * Makes call ids and tool names ones that the provider takes. A new id derives from the call's place in its
 * message, so it is the same in every window.
 */
export function mendCalls({ rules }: Dialect, messages: readonly Message[], notes: Note[]): Message[] {
  const used = new Set<string>();
  const rewritten = new Map<ToolCall | undefined, ToolCall>();

  const mendCall = (call: CallPart, message: Message, index: number): CallPart => {
    const stored = call.kind.value;
    let { id, name } = stored;
    for (let attempt = 0; !id || used.has(id) || rules.callId?.test(id) === false; attempt++) {
      const seed = JSON.stringify([stored.id, message.id, index, attempt]);
      id = `${plain(stored.id || "call", ID_STEM_LENGTH)}_${digest(seed, 8)}`;
    }
    used.add(id);
    if (rules.toolName?.test(name) === false) name = plain(name, 64);
    if (id === stored.id && name === stored.name) return call;
    const text = `The call ${quote(stored.id)} to ${quote(stored.name)} is sent as ${quote(id)} to ${quote(name)}.`;
    notes.push(note(NoteKind.CALL_REWRITTEN, text, message.id, stored.id));
    const changed = changeCall(call, { id, name });
    rewritten.set(stored, changed.kind.value);
    return changed;
  };

  return messages.map((message) => {
    if (rules.idsMayRepeat && message.parts.some(isResult)) used.clear();
    const parts = message.parts.map((part, index) => {
      if (isCall(part)) return mendCall(part, message, index);
      if (!isResult(part)) return part;
      const call = rewritten.get(answered.get(part.kind.value));
      return call ? changeResult(part, { callId: call.id, name: call.name }) : part;
    });
    return { ...message, parts };
  });
}

function plain(text: string, length: number): string {
  return text.slice(0, length).replace(/[^\w-]/g, "_");
}

/** Anthropic's signature on thinking also covers everything before it. */
export function isBoundToPrefix(part: Part): boolean {
  return part.kind.case === "reasoning" && part.signatureFormat === Format.ANTHROPIC;
}

export function withoutBoundThinking(messages: readonly Message[], notes: Note[]): Message[] {
  return messages.flatMap((message) => {
    const parts = message.parts.filter((part) => !isBoundToPrefix(part));
    if (parts.length === message.parts.length) return message;
    const text = "Signed thinking was left out, because what came before it has been cut or changed.";
    notes.push(note(NoteKind.REASONING_LEFT_OUT, text, message.id));
    return parts.length > 0 ? { ...message, parts } : [];
  });
}
