import { type Part, Role } from "../../common/api.js";
import { Input } from "../../formats/input.js";
import { isCall, reasoningPart, resultPart } from "../../formats/parts.js";
import { chain } from "./assemble.js";
import { readCall, readContent, replyParts, textParts } from "./content.js";
import { Columns, readRow } from "./dataset.js";
import type { Notes } from "./notes.js";
import type { Node, Source } from "./source.js";
import { asText, firstOf, omit, oneOf, unquote } from "./values.js";

// A row of a ShareGPT data set: turns of {from, value}. Tool use is in LLaMA-Factory's roles or Hermes's tags.

type Turn = Omit<Node, "id">;

const roles = {
  system: Role.SYSTEM,
  human: Role.USER,
  user: Role.USER,
  gpt: Role.ASSISTANT,
  assistant: Role.ASSISTANT,
  chatgpt: Role.ASSISTANT,
  bing: Role.ASSISTANT,
  bard: Role.ASSISTANT,
  model: Role.ASSISTANT,
  function_call: Role.ASSISTANT,
  observation: Role.TOOL,
  tool: Role.TOOL,
  function_response: Role.TOOL,
};
const turnKeys = ["messages", "conversations", "conversation", "items"];
const speechKeys = ["from", "role", "value", "content", "text", "tool_calls", "tool_call_id"];

const isTurn = (turn: Input) => turn.has("from") && turn.has("value");

export const document: Source["document"] = {
  matches: (row) =>
    firstOf(row, ...turnKeys).items.some(isTurn) ||
    (!row.has("messages") &&
      firstOf(row, "conversations", "conversation").items.some((turn) => turn.has("role"))),
  read(row, notes) {
    const columns = new Columns(row, notes);
    const turns = readTurns(columns.take(turnKeys).list(), notes);
    const readAnswer = (answer: Input) =>
      answer.text === undefined
        ? readTurn(answer, undefined, notes)
        : { role: Role.ASSISTANT, parts: replyParts(answer.text) };
    return readRow(columns, turns, readAnswer, notes);
  },
};

export const log: Source["log"] = {
  matches: isTurn,
  read: (turns, notes) => ({ nodes: readTurns(turns, notes) }),
};

function readTurns(inputs: Input[], notes: Notes): Node[] {
  const turns: Turn[] = [];
  for (const input of inputs) turns.push(readTurn(input, turns.at(-1), notes));
  return chain(turns);
}

function readTurn(turn: Input, previous: Turn | undefined, notes: Notes): Turn {
  const { role, parts } = readSpeech(turn, previous, notes);
  const reasoning = role === Role.ASSISTANT && turn.get("reasoning_content").text;
  return {
    role,
    parts: reasoning ? [reasoningPart(reasoning), ...parts] : parts,
    metadata: omit(turn, ...speechKeys, "reasoning_content"),
  };
}

function readSpeech(turn: Input, previous: Turn | undefined, notes: Notes): Turn {
  const speaker = firstOf(turn, "from", "role");
  const role = oneOf(speaker, roles);
  const value = firstOf(turn, "value", "content", "text");
  if (role === Role.TOOL) {
    const outputs = splitOutputs(value, previous?.parts.filter(isCall).length ?? 0);
    const callId = turn.get("tool_call_id").text;
    return { role, parts: outputs.map((output) => resultPart({ callId, parts: textParts(output) })) };
  }
  if (role !== Role.ASSISTANT) return { role, parts: readContent(value, notes) };
  const isCallTurn = speaker.text?.toLowerCase() === "function_call";
  const said = value.isList && !isCallTurn ? readContent(value, notes) : replyParts(asText(value));
  const parts = said.flatMap((part) => {
    if (part.kind.case !== "text") return part;
    return (
      (isCallTurn && callsIn(part.kind.value, value.path)) || withTaggedCalls(part.kind.value, value.path)
    );
  });
  return { role, parts: [...parts, ...turn.get("tool_calls").items.map(readCall)] };
}

/** The call, or list of calls, that a JSON text holds. Undefined if it is anything else. */
function callsIn(json: string, path: string): Part[] | undefined {
  const value = unquote(new Input(json, path));
  const calls = value.isList ? value.items : [value];
  const named = calls.length > 0 && calls.every((call) => firstOf(call, "name", "function.name").text);
  return named ? calls.map(readCall) : undefined;
}

/** A text, then the calls in its `<tool_call>` tags. A tag that holds no call stays text. */
function withTaggedCalls(text: string, path: string): Part[] {
  const calls: Part[] = [];
  const rest = text.replace(/<tool_call>(.*?)<\/tool_call>/gs, (whole, json: string) => {
    const found = callsIn(json, path);
    calls.push(...(found ?? []));
    return found ? "" : whole;
  });
  return [...textParts(calls.length > 0 ? rest.trim() : text), ...calls];
}

/** One turn answers all the calls of the turn before: in `<tool_response>` tags, or as a JSON list. */
function splitOutputs(value: Input, calls: number): string[] {
  const list = unquote(value).items;
  if (calls > 1 && list.length === calls) return list.map(asText);
  const text = asText(value);
  const tagged = text.split(/<\/?tool_response>/).flatMap((piece) => piece.trim() || []);
  return text.includes("tool_response>") && tagged.length === calls ? tagged : [text];
}
