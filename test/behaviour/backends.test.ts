import { describe } from "vitest";
import { storeKinds } from "../support/stores.js";
import { describeContract } from "./suite.js";

for (const kind of storeKinds)
  describe.skipIf(!kind.available)(`${kind.name} store, gRPC port`, () => describeContract({ kind }));
