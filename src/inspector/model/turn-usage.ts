import { durationMs } from "@bufbuild/protobuf/wkt";
import type { Message, Usage } from "../../client/index.js";
import { belongsToResults, opensTurn } from "../../common/turns.js";
import type { MessageTree } from "./tree.js";

/** Tokens and nano-dollars: on this chain, on the turn's alternatives, and in the source of a branch. */
const amounts = [
  "cached",
  "uncached",
  "output",
  "cost",
  "estimated",
  "alternativeTokens",
  "alternativeCost",
  "inheritedTokens",
  "inheritedCost",
] as const;
/** Milliseconds before and after the first token, and of responses that have no first-token time. */
const times = ["waiting", "writing", "unsplit"] as const;
export type Measure = (typeof amounts)[number] | (typeof times)[number];

/** A turn, or the mean of the turns `first` to `last`, counted from 1. What was not recorded is absent. */
export interface TurnUsage extends Partial<Record<Measure, number>> {
  first: number;
  last: number;
  opening: Message;
  /** The turn began in the conversation that this one was branched from. */
  inherited: boolean;
  /** How many of its responses the conversation's totals count. */
  responses: number;
}

/**
 * Charges every message of the tree to one turn of the chain, so that the turns add up to the conversation's
 * totals. `originId` is the last message that a branch inherited, whose usage those totals leave out.
 */
export function usageByTurn(chain: Message[], tree: MessageTree, originId = ""): TurnUsage[] {
  const inheritedSeq = tree.get(originId)?.seq ?? -1n;
  const { turns, turnOf } = splitIntoTurns(chain, inheritedSeq);
  const onChain = new Set(["", ...turnOf.keys()]);
  const chainChild = new Map(chain.map(({ id, parentId }) => [parentId, id]));

  for (const message of tree.all()) {
    const { id, parentId, sidechain, seq, usage } = message;
    const anchorId = tree.mainChainAnchor(id);
    // An edited user message belongs to the turn that replaced it, not to the turn of its parent.
    const replacement = !sidechain && opensTurn(message, false) ? chainChild.get(parentId) : undefined;
    const turn = turnOf.get(anchorId) ?? turnOf.get(replacement ?? parentId) ?? turns[0];
    if (!turn) break;
    turnOf.set(id, turn);
    if (!usage) continue;
    if (seq > inheritedSeq) turn.responses++;
    addSpending(
      turn,
      usage,
      seq <= inheritedSeq ? "inherited" : onChain.has(anchorId) ? "own" : "alternative",
    );
    // Sub-agents add no time, since they may overlap.
    if (onChain.has(id)) addTimes(turn, usage);
  }
  return turns;
}

/** Whatever precedes the first user message is part of the first turn. */
function splitIntoTurns(chain: Message[], inheritedSeq: bigint) {
  const turns: TurnUsage[] = [];
  const turnOf = new Map<string, TurnUsage>();
  let afterResults = false;
  for (const message of chain) {
    const opens = opensTurn(message, afterResults);
    afterResults = belongsToResults(message, afterResults);
    let turn = turns.at(-1);
    if (!turn || (opens && opensTurn(turn.opening, false))) {
      const number = turns.length + 1;
      turn = {
        first: number,
        last: number,
        opening: message,
        inherited: message.seq <= inheritedSeq,
        responses: 0,
      };
      turns.push(turn);
    }
    if (opens) turn.opening = message;
    turnOf.set(message.id, turn);
  }
  return { turns, turnOf };
}

function add(turn: TurnUsage, measure: Measure, value: number | bigint): void {
  turn[measure] = (turn[measure] ?? 0) + Math.max(0, Number(value));
}

/** The API stores a figure that was not given as zero, so a zero cost or token total means unknown. */
function addSpending(turn: TurnUsage, usage: Usage, kind: "own" | "alternative" | "inherited"): void {
  const { inputTokens, cacheReadTokens, outputTokens, costNanoUsd, estimatedCostNanoUsd } = usage;
  if (costNanoUsd) add(turn, kind === "own" ? "cost" : `${kind}Cost`, costNanoUsd);
  if (estimatedCostNanoUsd !== undefined)
    add(turn, kind === "own" ? "estimated" : `${kind}Cost`, estimatedCostNanoUsd);
  if (!inputTokens && !outputTokens) return;
  if (kind === "own") {
    add(turn, "cached", cacheReadTokens);
    add(turn, "uncached", inputTokens - cacheReadTokens);
    add(turn, "output", outputTokens);
  } else add(turn, `${kind}Tokens`, inputTokens + outputTokens);
}

function addTimes(turn: TurnUsage, { timeToFirstToken: first, timeToLastToken: last }: Usage): void {
  if (first) add(turn, "waiting", durationMs(first));
  if (first && last) add(turn, "writing", durationMs(last) - durationMs(first));
  else if (last) add(turn, "unsplit", durationMs(last));
}

/** Averages neighbouring turns, so that there are at most `most` bars. Untimed turns do not lower a time. */
export function toBars(turns: TurnUsage[], most: number): TurnUsage[] {
  const width = Math.ceil(turns.length / most);
  return turns.flatMap((turn, index) => {
    if (index % width > 0) return [];
    const group = turns.slice(index, index + width);
    const bar = { ...turn, last: index + group.length, inherited: group.every((each) => each.inherited) };
    const average = (measures: readonly Measure[], count: number) => {
      for (const measure of measures) {
        const values = group.flatMap((each) => each[measure] ?? []);
        if (values.length > 0) bar[measure] = values.reduce((sum, value) => sum + value) / count;
      }
    };
    average(amounts, group.length);
    average(times, group.filter((each) => times.some((time) => time in each)).length);
    return bar;
  });
}
