import type { Message, ToolCall } from "../common/api.js";
import type { Node } from "./records.js";

export interface OpenCall {
  readonly node: Node;
  readonly part: number;
  readonly call: ToolCall;
}

const byAge = (a: OpenCall, b: OpenCall): number => a.node.slot - b.node.slot || a.part - b.part;

function callsOf(node: Node, message: Message): OpenCall[] {
  return message.parts.flatMap(({ kind }, part) =>
    kind.case === "toolCall" ? [{ node, part, call: kind.value }] : [],
  );
}

/**
 * The unanswered calls of one chain, known from its newest end back as far as has been read.
 *
 * Messages with calls or results form a linked list, the tool log. A stretch at its top whose calls and
 * results all pair up is skipped, so the log holds only what is unsettled, and no message carries a list
 * that grows with the chain.
 */
export class OpenCalls {
  /** The slot of the newest log entry that has not been read; 0 when all are. */
  unread: number;
  /** By id, oldest first. */
  readonly #open = new Map<string, OpenCall[]>();
  /** Calls in unread entries that are answered, as `slot:part`. */
  readonly #answered = new Set<string>();
  #count = 0;

  constructor(leaf: Node | undefined) {
    this.unread = leaf?.tools ?? 0;
  }

  get count(): number {
    return this.#count;
  }

  /** Takes in the entry at `unread`. */
  readOlder(node: Node, message: Message): void {
    for (const open of callsOf(node, message).reverse()) {
      if (!this.#answered.delete(`${node.slot}:${open.part}`)) this.#withId(open).unshift(open);
    }
    for (let at = 0; at < node.answers.length; at += 2) {
      this.#answered.add(`${node.answers[at]}:${node.answers[at + 1]}`);
    }
    this.unread = node.toolsBefore;
  }

  /** Takes in the calls of a new message at the chain's end. */
  addCalls(node: Node, message: Message): void {
    for (const open of callsOf(node, message)) this.#withId(open).push(open);
  }

  /** Calls of one message that share an id are answered in their order. */
  nearestWithId(id: string): OpenCall | undefined {
    const calls = this.#open.get(id) ?? [];
    return calls[calls.findLastIndex(({ node }) => node !== calls.at(-1)?.node) + 1];
  }

  /** Among the calls deeper than `above`. */
  oldestWithName(name: string, above: number): OpenCall | undefined {
    let oldest: OpenCall | undefined;
    for (const calls of this.#open.values()) {
      const open = calls.find(({ call, node }) => call.name === name && node.depth > above);
      if (open && (!oldest || byAge(open, oldest) < 0)) oldest = open;
    }
    return oldest;
  }

  /** Oldest first. */
  list(): OpenCall[] {
    return [...this.#open.values()].flat().sort(byAge);
  }

  answer(open: OpenCall): void {
    const calls = this.#open.get(open.call.id) ?? [];
    calls.splice(calls.lastIndexOf(open), 1);
    if (calls.length === 0) this.#open.delete(open.call.id);
    this.#count--;
  }

  /** Whether reading on might show that all that has been read pairs up. */
  get undecided(): boolean {
    return this.#count === 0 && this.#answered.size > 0;
  }

  #withId({ call }: OpenCall): OpenCall[] {
    const calls = this.#open.get(call.id) ?? [];
    this.#open.set(call.id, calls);
    this.#count++;
    return calls;
  }
}
