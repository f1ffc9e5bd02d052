import keyvTestSuite from "@keyv/test-suite";
import { Keyv } from "keyv";
import * as vitest from "vitest";
import { DriverAdapter } from "../../src/storage/adapter.js";
import { testConformance } from "../../src/storage/conformance.js";
import type { Driver } from "../../src/storage/driver.js";
import { openStore } from "../../src/storage/index.js";
import { openDriver } from "../../src/storage/open.js";
import { loadAdapter } from "../../src/storage/wrapper/module.js";
import { storeKinds, type TestStore } from "../support/stores.js";

const { afterAll, beforeAll, describe, expect, test } = vitest;

for (const kind of storeKinds) {
  describe.skipIf(!kind.available)(kind.name, () => {
    testConformance(test, {
      async create() {
        const { url, destroy } = await kind.create();
        return { open: () => openStore(url), destroy };
      },
      persistent: kind.name !== "memory",
      shared: kind.shared,
      notifies: /postgres|redis/.test(kind.name),
    });

    describe("under an ordinary Keyv", () => {
      let store: TestStore;
      let driver: Driver;
      beforeAll(async () => {
        store = await kind.create();
        const target = store.url.startsWith("module:") ? await loadAdapter(store.url) : store.url;
        driver = await openDriver(target, { timeoutMs: 5000, allowEviction: false });
      });
      afterAll(async () => {
        await driver.disconnect();
        await store.destroy();
      });

      keyvTestSuite(vitest, Keyv, () => new DriverAdapter(driver));

      test("keeps any text as a key, and leaves records alone", async () => {
        const records = await openStore(new DriverAdapter(driver));
        await records.set("0:head", Uint8Array.of(1));
        const keyv = new Keyv(new DriverAdapter(driver), { throwOnErrors: true });
        await keyv.set("naïve key\0 🙂", "value");
        expect(await keyv.get("naïve key\0 🙂")).toBe("value");
        await keyv.clear();
        expect(await records.get("0:head")).toEqual(Uint8Array.of(1));
        await expect(records.set("0:head", "text")).rejects.toThrow("takes bytes");
      });
    });
  });
}
