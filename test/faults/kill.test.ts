import { expect, onTestFinished, test } from "vitest";
import { Random, seeds } from "../support/random.js";
import { createFolder } from "../support/stores.js";
import { violations } from "./checkers/index.js";
import { Fleet } from "./harness/fleet.js";

test.each(seeds(1))(
  "every guarantee holds on a folder whose server is killed under load, at seed %i",
  async (seed) => {
    const folder = await createFolder();
    const fleet = new Fleet({ store: folder.url }, new Random(seed));
    onTestFinished(() => fleet.close().finally(folder.destroy));
    await fleet.add();
    const history = await fleet.recordKills(3);
    expect(violations(history)).toEqual({});
    const cutOff = history.calls.filter(
      ({ request, failure }) =>
        request.requestId && failure && !failure.detail && !/no replica/.test(failure.message),
    );
    expect(cutOff.length, "writes that a kill cut off").toBeGreaterThan(0);
  },
  180_000,
);
