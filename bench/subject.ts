import assert from "node:assert/strict";
import type { Row as ComparedRow } from "./comparison.js";
import { CONVERSATIONS, range, rate, textAt, WINDOW } from "./measure.js";

export interface Written {
  readonly role: "user" | "assistant";
  readonly text: string;
}

/** A place to keep conversations, as its own users would call it. Every write is durable when it resolves. */
export interface Subject {
  create?(id: string): Promise<unknown>;
  append(id: string, messages: readonly Written[]): Promise<unknown>;
  /** The texts of the newest WINDOW messages, oldest first. */
  newest(id: string): Promise<string[]>;
  close(): Promise<unknown>;
}

export type Workload = "appends" | "reads" | "turns";

export type Row = ComparedRow<Workload>;

const PRELOADED = 200;

export const messagesFrom = (first: number, count: number): Written[] =>
  range(count).map((offset) => ({
    role: (first + offset) % 2 ? "assistant" : "user",
    text: textAt(first + offset),
  }));

let rows = 0;

/** Drives a subject's conversations all at once, with `inFlight` appends to each, and checks every read. */
export async function rowOf(name: string, subject: Subject, inFlight = 1): Promise<Row> {
  const prefix = `row${rows++}`;
  const conversations = await Promise.all(
    range(CONVERSATIONS).map(async (index) => {
      const id = `${prefix}-${index}`;
      let length = 0;
      const append = (count: number) => {
        length += count;
        return subject.append(id, messagesFrom(length - count, count));
      };
      const read = async () => {
        const texts = await subject.newest(id);
        assert(
          texts.length === WINDOW && texts.every((text, at) => text === textAt(length - WINDOW + at)),
          `${name} misread`,
        );
      };
      await subject.create?.(id);
      await append(PRELOADED);
      return { read, appends: () => append(1), reads: read, turns: () => read().then(() => append(2)) };
    }),
  );
  const measure = (workload: Workload) => async (seconds: number) => {
    const result = await rate(
      seconds,
      conversations.flatMap((each) => range(inFlight).map(() => each[workload])),
    );
    await Promise.all(conversations.map(({ read }) => read()));
    return result;
  };
  const others = inFlight === 1 && { reads: measure("reads"), turns: measure("turns") };
  return { name, workloads: { appends: measure("appends"), ...others }, close: () => subject.close() };
}
