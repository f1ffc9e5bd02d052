export const CONVERSATIONS = 16;
export const MESSAGE_BYTES = 1024;
export const WINDOW = 50;

let state = 1;
const random = (bound: number): number => {
  state = (state * 48_271) % 2_147_483_647;
  return state % bound;
};

/** Words of random letters, which a store's compression gains less on than it would on prose. */
const TEXTS = Array.from({ length: 509 }, () => {
  let text = "";
  while (text.length < MESSAGE_BYTES) text += random(6) === 0 ? " " : String.fromCharCode(97 + random(26));
  return text;
});

/** The text of a conversation's nth message, so that any read can be checked. */
export const textAt = (index: number): string => TEXTS[index % TEXTS.length] as string;

export const range = (length: number): number[] => Array.from({ length }, (_, index) => index);

export function quantile(values: readonly number[], fraction: number): number {
  return (
    values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * fraction))] ??
    Number.NaN
  );
}

export const median = (values: readonly number[]): number => quantile(values, 0.5);

/** Operations a second, with each worker repeating its own for the given time. */
export async function rate(seconds: number, workers: readonly (() => Promise<unknown>)[]): Promise<number> {
  const start = performance.now();
  let done = 0;
  await Promise.all(
    workers.map(async (work) => {
      for (; performance.now() - start < seconds * 1000; done++) await work();
    }),
  );
  return (done * 1000) / (performance.now() - start);
}

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** Runs `work` for 0 to `count`, so many at a time. */
export async function inParallel(
  count: number,
  atOnce: number,
  work: (index: number) => Promise<unknown>,
): Promise<void> {
  let next = 0;
  await Promise.all(
    range(atOnce).map(async () => {
      while (next < count) await work(next++);
    }),
  );
}
