// Holds a call before each of its store calls in turn, while another replica goes ahead and sweeps.
// Its answer, and what is stored afterwards, must be those of some order in which nothing overlaps.
import { hash } from "node:crypto";
import { describe, expect, test } from "vitest";
import { createEngine } from "../../../src/engine/index.js";
import { MemoryDriver } from "../../../src/storage/memory.js";
import { type Api, apiOf, engineTransport, reasonOf } from "./api.js";
import { meddledWith, unmeddled } from "./faulty-store.js";
import { leftovers, START } from "./replicas.js";

/** `made` is what the scene's `setUp` returned. */
export type Step = (api: Api, made) => Promise<unknown>;

export interface Scene {
  setUp(api: Api): Promise<unknown>;
  /** Each is made afterwards, to see what is stored. */
  readonly views: Step[];
  readonly reads: Record<string, Step>;
  /** Each is also tried as a retry. */
  readonly writes: Record<string, Step>;
  readonly overtakers: Record<string, Step[]>;
}

const RANDOM = /uid$|Time$|Token$|^cursor$|^url$|^run(Id)?$/;

/** Leaves out ids, times and tokens, which differ from run to run. */
function comparable(value) {
  if (value instanceof Uint8Array) return hash("sha1", value);
  if (typeof value !== "object") return value;
  const members = Object.entries(value).filter(([key]) => !RANDOM.test(key));
  return Object.fromEntries(members.map(([key, member]) => [key, comparable(member)]));
}

const sweep: Step = (api) => api.sweep({});

/** An engine with no server around it, since thousands are started. */
async function engineOn(store: MemoryDriver) {
  const control = { now: START, meddle: unmeddled };
  const keyv = await meddledWith(store, (...call) => control.meddle(...call));
  const options = { clock: () => control.now, sweepIntervalMs: 0, cacheBytes: 1024, search: "off" };
  const engine = await createEngine(keyv, options);
  return Object.assign(control, { engine, keyv, api: apiOf(engineTransport(engine, "default")) });
}

/** The steps that the other replica takes before the call, and the store call before which it takes the rest. */
interface Order {
  readonly before: Step[];
  readonly rest: Step[];
  readonly place: number;
}

async function play(scene: Scene, call: Step, { before, rest, place }: Order) {
  const store = new MemoryDriver();
  const [slow, fast] = [await engineOn(store), await engineOn(store)];
  const made = await scene.setUp(fast.api);
  const answer = (step: Step, api = fast.api) => step(api, made).catch(reasonOf);
  const take = async (steps: Step[]) => {
    for (const step of steps) await answer(step);
  };

  await take(before);
  let calls = 0;
  slow.meddle = async (_operation, _argument, perform) => {
    if (++calls === place) await take(rest);
    return perform();
  };
  const seen = [await answer(call, slow.api)];
  slow.meddle = unmeddled;
  const overtaken = calls >= place;
  await take(overtaken ? [sweep] : [...rest, sweep]);
  for (const view of scene.views) seen.push(await answer(view));

  expect(await leftovers(fast.api, fast.keyv, fast)).toEqual([]);
  await Promise.all([slow.engine.close(), fast.engine.close()]);
  return { overtaken, result: comparable(seen) };
}

async function checkEveryPlace(scene: Scene, call: Step, earlier: Step[], overtaker: Step[]) {
  const steps = [...overtaker, sweep];
  const serial = [];
  for (let taken = 0; taken <= steps.length; taken++) {
    const order = {
      before: [...earlier, ...steps.slice(0, taken)],
      rest: steps.slice(taken),
      place: Infinity,
    };
    serial.push((await play(scene, call, order)).result);
  }
  // A mistake in a scene would be refused alike in every order.
  expect(serial.map((result) => result[0])).not.toContain("INVALID_ARGUMENT");
  for (let place = 1; ; place++) {
    const { overtaken, result } = await play(scene, call, { before: earlier, rest: steps, place });
    if (!overtaken) return expect(place).toBeGreaterThan(1);
    expect(serial, `held before store call ${place}`).toContainEqual(result);
  }
}

export function testOvertaking(name: string, scene: Scene): void {
  describe.each(Object.entries(scene.overtakers))(`${name}, overtaken by %s`, (_name, steps) => {
    test.each(Object.entries({ ...scene.reads, ...scene.writes }))("%s", (_name, call) =>
      checkEveryPlace(scene, call, [], steps),
    );
    test.each(Object.entries(scene.writes))("a retry of %s", (_name, call) =>
      checkEveryPlace(scene, call, [call], steps),
    );
  });
}
