import { Role } from "../../common/api.js";
import { microsOf } from "../../domain/time.js";
import type { Input } from "../../formats/input.js";
import { isCall, isResult, readableText } from "../../formats/parts.js";
import { fileText, readContent } from "./content.js";
import type { Notes } from "./notes.js";
import type { Draft, Node, Source } from "./source.js";
import { firstOf, pick, timeOf, usageOf } from "./values.js";

// A session's transcript, ~/.claude/projects/PROJECT/SESSION.jsonl, followed by those of its sub-agents.

export const log: Source["log"] = {
  matches: (line) =>
    line.has("type") &&
    (line.has("leafUuid", "parentUuid", "snapshot") ||
      (line.has("sessionId") && !line.has("messages", "role", "data"))),
  split,
  read,
};

/** A resumed session begins with lines of the one that it continues, under that one's id. */
function split(lines: Input[]): Input[][] {
  const bySession = new Map<string | undefined, Input[]>();
  const byUuid = new Map<string | undefined, Input[]>();
  let current: Input[] | undefined;
  for (const line of lines.filter((line) => line.has("uuid"))) {
    const sessionId = line.get("sessionId").text;
    current = (sessionId ? bySession.get(sessionId) : current) ?? byUuid.get(parentOf(line) ?? "") ?? [];
    current.push(line);
    bySession.set(sessionId, current);
    byUuid.set(line.get("uuid").text, current);
  }
  for (const line of lines.filter((line) => !line.has("uuid"))) {
    const sessionId = line.get("sessionId").text;
    const owner = line.has("leafUuid") ? byUuid.get(line.get("leafUuid").text) : current;
    (sessionId ? bySession.get(sessionId) : owner)?.push(line);
  }
  return current ? [...new Set(bySession.values())] : [lines];
}

const parentOf = (line: Input) => firstOf(line, "parentUuid", "logicalParentUuid").text;
const isSidechain = (line: Input) => line.get("isSidechain").value === true;

function read(lines: Input[], notes: Notes): Draft {
  const entries = lines.filter((line) => line.has("uuid"));
  for (const line of lines) {
    if (line.has("message") && !line.has("uuid")) notes.add(`${line.path} has no uuid, and is left out`);
  }
  const main = entries.filter((line) => !isSidechain(line));
  // A sub-agent's file without its session is a conversation of its own.
  const subAgentOnly = main.length === 0;
  const tree = new Transcript(notes, !subAgentOnly);
  for (const line of entries) tree.add(line);
  const last = main.at(-1) ?? entries.at(-1);
  if (!last || tree.nodes.length === 0) throw new Error("this Claude Code transcript holds no messages");
  tree.attachSubAgents();

  const sessionId = last.get("sessionId").text;
  const titles = ["customTitle", "aiTitle", "summary"].map(
    (key) => lines.findLast((line) => line.get(key).text)?.get(key).text,
  );
  return {
    conversation: {
      id: subAgentOnly ? `${sessionId}-agent-${firstOf(last, "agentId", "uuid").text}` : sessionId,
      title: titles.find(Boolean),
      createTime: tree.nodes[0]?.time,
    },
    metadata: pick(last, "cwd", "gitBranch", "version"),
    nodes: tree.nodes,
    headId: tree.head?.id,
  };
}

/** A prompt, or a response with its tool results. Only between steps can a conversation fork. */
interface Step {
  first: Node;
  last: Node;
  responseId?: string;
}

/**
 * Builds the tree of messages. `parentUuid` alone would show forks where there are none: Claude Code writes
 * a line for each block of a response, and hangs each result under the line of its own call.
 */
class Transcript {
  readonly nodes: Node[] = [];
  /** The step that each line belongs to or, for a line that is no message, follows. */
  readonly #steps = new Map<string | undefined, Step | undefined>();
  /** The latest step of the main chain (under "") and of each sub-agent. */
  readonly #latest = new Map<string, Step>();
  /** The message that holds the usage of each API response. */
  readonly #responses = new Map<string, Node>();
  /** The message that started a sub-agent, by the call's id, by its prompt and by the agent's id. */
  readonly #callers = new Map<string | undefined, Node>();
  #hasLinks = false;

  constructor(
    private readonly notes: Notes,
    private readonly keepSidechains: boolean,
  ) {}

  get head(): Node | undefined {
    return this.#latest.get("")?.last;
  }

  add(line: Input): void {
    const id = line.get("uuid").nonEmpty();
    if (this.#steps.has(id)) return;
    const agent = this.keepSidechains && isSidechain(line) ? line.get("agentId").text || "sidechain" : "";
    const node = readMessage(id, line, this.notes);
    const isPrompt =
      node?.role === Role.USER && line.get("isMeta").value !== true && !node.parts.some(isResult);

    let parent = this.#steps.get(parentOf(line) ?? "");
    // A prompt with no parent starts a sub-agent, or replaces the first prompt after a rewind.
    const isRoot = isPrompt && !parentOf(line) && !node.isSummary && (agent !== "" || this.#hasLinks);
    if (!agent) this.#hasLinks = parent !== undefined;
    if (!isRoot) parent ??= this.#latest.get(agent);
    // The main chain cannot continue from a sub-agent's message.
    if (!agent && parent?.last.agentId) parent = this.#latest.get("");
    if (!node) {
      this.#steps.set(id, parent);
      return;
    }

    if (agent) node.agentId = line.get("agentId").text || parent?.last.agentId || `agent-${id}`;
    const message = line.get("message");
    const responseId =
      node.role === Role.ASSISTANT && message.has("id")
        ? `${message.get("id").text} ${line.get("requestId").text}`
        : undefined;
    const sameAgent = parent?.last.agentId === node.agentId;
    let step: Step;
    if (parent && responseId && parent.responseId === responseId) {
      step = parent;
      step.first.parts.push(...node.parts);
      step.first.finishReason = node.finishReason ?? step.first.finishReason;
    } else {
      node.parentId = parent?.last.id;
      this.nodes.push(node);
      step =
        parent && sameAgent && !isPrompt && node.role !== Role.ASSISTANT
          ? parent
          : { first: node, last: node, responseId };
      step.last = node;
    }
    this.#steps.set(id, step);
    this.#latest.set(agent, step);
    if (responseId) this.#countOnce(responseId, step.first, node);
    this.#noteCalls(line, step.first);
  }

  /** Every line of a response repeats its usage, and the last has the final count. */
  #countOnce(responseId: string, message: Node, line: Node): void {
    const { usage } = line;
    const holder = this.#responses.get(responseId) ?? message;
    this.#responses.set(responseId, holder);
    line.usage = undefined;
    holder.usage = usage ?? holder.usage;
  }

  #noteCalls(line: Input, message: Node): void {
    for (const block of line.get("message").get("content").items) {
      const prompt = block.get("input").get("prompt").text;
      if (prompt && message.parts.some(isCall))
        this.#callers.set(block.get("id").text, message).set(prompt, message);
      const caller = this.#callers.get(block.get("tool_use_id").text ?? "");
      const agentId = line.get("toolUseResult").get("agentId").text;
      if (caller && agentId && !this.#callers.has(agentId)) this.#callers.set(agentId, caller);
    }
  }

  /** Hangs each sub-agent under the message that called it, else under what was then the latest message. */
  attachSubAgents(): void {
    const main = this.nodes.filter(({ agentId }) => !agentId);
    const micros = ({ time }: Node) => (time ? microsOf(time) : 0);
    for (const root of this.nodes.filter(({ agentId, parentId }) => agentId && !parentId)) {
      const caller = this.#callers.get(root.agentId) ?? this.#callers.get(readableText(root.parts));
      const fallback = () => main.findLast((node) => micros(node) <= micros(root)) ?? main[0];
      root.parentId = (caller && caller.agentId !== root.agentId ? caller : fallback())?.id;
    }
  }
}

/** Undefined for the lines that Claude Code keeps for itself: hooks, progress, snapshots and the like. */
function readMessage(id: string, line: Input, notes: Notes): Node | undefined {
  const time = timeOf(line.get("timestamp"));
  const attachment = line.get("attachment");
  if (attachment.hasType(/^queued_command$/)) {
    return { id, time, role: Role.USER, parts: readContent(attachment.get("prompt"), notes) };
  }
  const mentioned = attachment.hasType(/^file$/) && attachment.at("content", "file", "content").text;
  if (mentioned)
    return { id, time, role: Role.USER, parts: [fileText(attachment.get("filename").text, mentioned)] };
  if (!line.hasType(/^(user|assistant)$/i)) return undefined;

  const message = line.get("message");
  const content = message.get("content");
  if (!content.isList && content.text === undefined) {
    notes.add(`${line.path} has no message, and is left out`);
    return undefined;
  }
  if (line.hasType(/^user$/i)) {
    const parts = readContent(content, notes);
    const role = parts.length > 0 && parts.every(isResult) ? Role.TOOL : Role.USER;
    return { id, time, role, parts, isSummary: line.get("isCompactSummary").value === true };
  }
  const model = message.get("model").text;
  if (model === "<synthetic>" || line.get("isApiErrorMessage").value === true) {
    return { id, time, role: Role.ASSISTANT, parts: [notes.leaveOut(content, "notice from Claude Code")] };
  }
  return {
    id,
    time,
    role: Role.ASSISTANT,
    parts: readContent(content, notes),
    model,
    finishReason: message.get("stop_reason").text,
    usage: usageOf(message.get("usage")),
  };
}
