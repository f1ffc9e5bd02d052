import { durationMs } from "@bufbuild/protobuf/wkt";
import type { Message } from "../../client/index.js";
import { belongsToResults, opensTurn } from "../../common/turns.js";
import type { MessageTree } from "./tree.js";

const measures = ["cached", "uncached", "output", "cost", "waiting", "writing"] as const;
/** Tokens, nano-dollars, and the milliseconds before and after the first token of each response. */
export type Measure = (typeof measures)[number];

/** A turn, or the mean of the turns `first` to `last`, counted from 1. */
export interface TurnUsage extends Record<Measure, number> {
  first: number;
  last: number;
  opening: Message;
}

/** What each turn of a chain spent. Sub-agents add tokens and cost, but no time: they may overlap. */
export function usageByTurn(chain: Message[], tree: MessageTree): TurnUsage[] {
  const turns: TurnUsage[] = [];
  let afterResults = false;
  for (const message of chain) {
    let turn = turns.at(-1);
    if (opensTurn(message, afterResults) || (!turn && message.usage)) {
      const number = turns.length + 1;
      const nothing = { cached: 0, uncached: 0, output: 0, cost: 0, waiting: 0, writing: 0 };
      turn = { first: number, last: number, opening: message, ...nothing };
      turns.push(turn);
    }
    afterResults = belongsToResults(message, afterResults);
    for (const { usage, sidechain } of [message, ...tree.sidechainsUnder(message.id)]) {
      if (!turn || !usage) continue;
      turn.cached += Number(usage.cacheReadTokens);
      turn.uncached += Math.max(0, Number(usage.inputTokens - usage.cacheReadTokens));
      turn.output += Number(usage.outputTokens);
      turn.cost += Number(usage.costNanoUsd);
      if (sidechain) continue;
      const waiting = usage.timeToFirstToken ? durationMs(usage.timeToFirstToken) : 0;
      turn.waiting += waiting;
      if (usage.timeToLastToken) turn.writing += Math.max(0, durationMs(usage.timeToLastToken) - waiting);
    }
  }
  return turns;
}

/** Averages neighbouring turns, so that there are at most `most` bars. */
export function toBars(turns: TurnUsage[], most: number): TurnUsage[] {
  const width = Math.ceil(turns.length / most);
  return turns.flatMap((turn, index) => {
    if (index % width > 0) return [];
    const group = turns.slice(index, index + width);
    const bar = { ...turn, last: index + group.length };
    for (const measure of measures) {
      bar[measure] = group.reduce((sum, each) => sum + each[measure], 0) / group.length;
    }
    return bar;
  });
}
