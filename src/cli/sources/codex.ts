import { create } from "@bufbuild/protobuf";
import { Format, type Part, Role, type Usage, UsageSchema } from "../../common/api.js";
import { readProvider } from "../../formats/index.js";
import type { Input } from "../../formats/input.js";
import { stringifyJson } from "../../formats/json.js";
import { callPart, isResult } from "../../formats/parts.js";
import { readBlock, readContent, textParts } from "./content.js";
import type { Notes } from "./notes.js";
import type { Draft, Node, Source } from "./source.js";
import { asText, firstOf, idOf, oneOf, pick, timeOf, usageOf } from "./values.js";

// A rollout file, ~/.codex/sessions/…/rollout-….jsonl. Each line has a `type` and a `payload`. Early versions
// wrote the session's header and its items bare.

const roles = { system: Role.SYSTEM, developer: Role.SYSTEM, user: Role.USER, assistant: Role.ASSISTANT };
/** User messages that Codex writes itself, and that begin no turn. */
const injected =
  /^\s*(<(environment_context|user_instructions|turn_aborted|skill|user_shell_command|subagent_notification)>|# AGENTS\.md instructions)/;

const payloadOf = (line: Input) => (line.has("payload") ? line.get("payload") : line);
const isHeader = (line: Input) =>
  line.hasType(/^session_meta$/) ||
  (line.has("id") &&
    line.has("timestamp") &&
    line.object().has("instructions") &&
    !line.has("input", "messages"));
const isItem = (line: Input) => line.hasType(/^response_item$/) || (line.has("type") && !line.has("payload"));

export const log: Source["log"] = {
  matches: (line) =>
    isHeader(line) ||
    (line.has("record_type") && line.object().size === 1) ||
    (line.has("payload") && line.hasType(/^(response_item|event_msg|turn_context|compacted)$/)),
  split(lines) {
    const sessions: Input[][] = [];
    for (const line of lines) {
      const current = sessions.at(-1);
      // A fork has its source's header after its own, and a resumed session may repeat its own.
      const sameId = (other: Input) =>
        isHeader(other) && payloadOf(other).get("id").text === payloadOf(line).get("id").text;
      if (!current || (isHeader(line) && current.some(isItem) && !current.some(sameId)))
        sessions.push([line]);
      else current.push(line);
    }
    return sessions;
  },
  read,
};

function read(lines: Input[], notes: Notes): Draft {
  const headerLine = lines.find(isHeader);
  const header = headerLine && payloadOf(headerLine);
  const rollout = new Rollout(notes);
  for (const line of lines) rollout.add(line);
  if (rollout.nodes.length === 0) throw new Error("this Codex rollout holds no messages");
  rollout.finish();
  return {
    conversation: {
      id: header && idOf(header.get("id")),
      title: rollout.title,
      model: rollout.model,
      createTime: (header && timeOf(header.get("timestamp"))) ?? rollout.nodes[0]?.time,
    },
    metadata:
      header && pick(header, "cwd", "git", "cli_version", "source", "model_provider", "forked_from_id"),
    system: header && firstOf(header, "base_instructions.text", "instructions").text,
    nodes: rollout.nodes,
    headId: rollout.active.at(-1)?.id,
  };
}

class Rollout {
  readonly nodes: Node[] = [];
  /** The nodes that no rollback has undone. */
  readonly active: Node[] = [];
  title: string | undefined;
  model: string | undefined;
  #lastTotal = "";
  /** Some versions log a response's usage before its items. */
  #earlyUsage: Usage | undefined;

  constructor(private readonly notes: Notes) {}

  add(line: Input): void {
    const payload = payloadOf(line);
    if (isItem(line)) this.#addItem(line, payload);
    else if (line.hasType(/^turn_context$/)) this.model = payload.get("model").text ?? this.model;
    else if (line.hasType(/^event_msg$/)) this.#addEvent(payload);
    // A compaction that OpenAI made has only encrypted content, so the messages before it stay in use.
    else if (line.hasType(/^compacted$/) && payload.get("message").text) {
      this.#push(line, { role: Role.USER, parts: textParts(payload.get("message").text), isSummary: true });
    }
  }

  finish(): void {
    const reply = this.nodes.findLast(({ role }) => role === Role.ASSISTANT);
    if (reply && this.#earlyUsage) reply.usage = sum(this.#earlyUsage, reply.usage);
  }

  #addItem(line: Input, item: Input): void {
    if (item.hasType(/^(ghost_snapshot|other)$/)) return;
    const parts = readItem(item, this.notes);
    const role = roleOf(item, parts);
    if (role !== Role.ASSISTANT) {
      this.#push(line, { role, parts });
      return;
    }
    this.#push(line, { role, parts, model: this.model, usage: this.#earlyUsage });
    this.#earlyUsage = undefined;
  }

  /** Most events repeat an item for the user interface. */
  #addEvent(event: Input): void {
    const last = this.active.findLast(({ role }) => role !== Role.TOOL);
    const reply = last?.role === Role.ASSISTANT ? last : undefined;
    switch (event.get("type").text) {
      case "token_count": {
        // The event is sent again when only the rate limits change.
        const total = asText(event.at("info", "total_token_usage"));
        const usage = usageOf(event.has("info") ? event.get("info").get("last_token_usage") : event);
        if (!usage || (total && total === this.#lastTotal)) return;
        this.#lastTotal = total;
        if (reply && !reply.usage) reply.usage = usage;
        else this.#earlyUsage = sum(usage, this.#earlyUsage);
        return;
      }
      case "thread_rolled_back": {
        const turns = this.active.flatMap((node, index) => (opensTurn(node) ? index : []));
        const count = Math.min(Number(event.get("num_turns").count()), turns.length);
        this.active.length = turns[turns.length - count] ?? this.active.length;
        return;
      }
      case "thread_name_updated":
        this.title = event.get("thread_name").text;
    }
  }

  #push(line: Input, fields: Omit<Node, "id">): void {
    const id = `item-${this.nodes.length + 1}`;
    const node = { ...fields, id, parentId: this.active.at(-1)?.id, time: timeOf(line.get("timestamp")) };
    this.nodes.push(node);
    this.active.push(node);
  }
}

function roleOf(item: Input, parts: Part[]): Role {
  if (item.has("role")) return oneOf(item.get("role"), roles);
  // Another agent's message is input to this one.
  if (item.hasType(/^agent_message$/)) return Role.USER;
  return parts.some(isResult) ? Role.TOOL : Role.ASSISTANT;
}

function opensTurn({ role, parts, isSummary }: Node): boolean {
  return (
    role === Role.USER &&
    !isSummary &&
    !parts.some(({ kind }) => kind.case === "text" && injected.test(kind.value))
  );
}

function readItem(item: Input, notes: Notes): Part[] {
  switch (item.get("type").text) {
    case "custom_tool_call": {
      // The format's own reader marks the call as one whose input is free text.
      const call = stringifyJson(pick(item, "type", "call_id", "name", "input"));
      return readProvider(Format.OPENAI_RESPONSES, call).messages.flatMap(({ parts }) => parts);
    }
    case "agent_message":
      return readContent(firstOf(item, "content", "message"), notes);
    case "local_shell_call":
      return [
        callPart({
          id: item.get("call_id").text,
          name: "local_shell",
          arguments: asText(item.get("action")),
        }),
      ];
    default:
      return readBlock(item, notes);
  }
}

function sum(usage: Usage, other = create(UsageSchema)): Usage {
  const keys = ["inputTokens", "cacheReadTokens", "outputTokens", "reasoningTokens"] as const;
  return create(UsageSchema, Object.fromEntries(keys.map((key) => [key, usage[key] + other[key]])));
}
