import { describe } from "vitest";
import { wires } from "./calls.js";
import { describeContract } from "./suite.js";

for (const [name, wire] of Object.entries(wires)) describe(name, () => describeContract({ wire }));
