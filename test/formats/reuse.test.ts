import { create } from "@bufbuild/protobuf";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Format, GetContextRequestSchema, TargetSchema } from "../../src/common/api.js";
import { piecesSince } from "../../src/formats/context/pieces.js";
import { buildContext, parseJson } from "../../src/formats/index.js";
import { runSync } from "../../src/formats/pace.js";
import { histories } from "./histories.js";
import { formats, sourceOf } from "./support.js";

const settings = { summary: "", summaryThroughId: "", providerFields: [] };
const receivers = [
  ...formats.map(([, format]) => ({ format, target: 0 })),
  ...TargetSchema.values.slice(1).map(({ number }) => ({ format: Format.OPENAI_CHAT, target: number })),
];
const options = fc.record(
  {
    maxTokens: fc.integer({ min: 20, max: 300 }),
    maxMessages: fc.integer({ min: 1, max: 9 }),
    keepToolResults: fc.nat(2),
    maxToolResultTokens: fc.constantFrom(3, 20),
    openCalls: fc.nat(2),
    cacheBreakpoints: fc.boolean(),
    keepThinking: fc.boolean(),
    thinkingMark: fc.nat(12).map((seq) => `${seq}.${"0".repeat(24)}`),
  },
  { requiredKeys: [] },
);

/** A caller's side of `pieces`. */
function holder() {
  let [pieces, texts] = [[], []];
  return (body) => {
    const next = runSync(piecesSince(pieces, body));
    pieces = next.pieces;
    texts = next.changes.flatMap(({ json, copyFrom, copyCount }) =>
      copyCount > 0 ? texts.slice(copyFrom, copyFrom + copyCount) : json,
    );
    return { json: texts.join(""), sent: next.changes.map(({ json }) => json).join("") };
  };
}

test("a context that reuses earlier ones equals one that is made afresh", async () => {
  const requests = fc.array(fc.record({ options, keepsOptions: fc.boolean() }), {
    minLength: 14,
    maxLength: 14,
  });
  const property = fc.asyncProperty(
    histories,
    fc.constantFrom(...receivers),
    requests,
    async (history, receiver, requests) => {
      const hold = holder();
      const inPieces = async (body) => ({ json: hold(body).json });
      let asked = {};
      for (const [index, { options, keepsOptions }] of requests.entries()) {
        if (!keepsOptions) asked = options;
        const request = create(GetContextRequestSchema, { ...receiver, ...asked });
        const chain = history.slice(0, index + 1);
        const reused = await buildContext(sourceOf(chain), request, settings, undefined, inPieces).catch(
          String,
        );
        // Copies have none of the measurements that are kept under the originals.
        const afresh = await buildContext(sourceOf(structuredClone(chain)), request, settings).catch(String);
        expect(reused).toEqual(afresh);
      }
    },
  );
  await fc.assert(property, { seed: 11, numRuns: 250 });
});

test.each([
  ['{"a":[1,2,3]}', '{"a":[1,2,3,4]}', ",4"],
  ['{"a":[1,2,3,4]}', '{"a":[1,3,4,5]}', ",5"],
  ['{"a":[{"x":1,"y":2}]}', '{"a":[{"y":2,"x":1}]}', '{"a":[{"y":2,"x":1}'],
  ['{"a":[0,1.0]}', '{"a":[0,1.00]}', ",1.00"],
  ['{"a":[0,"1"],"b":[]}', '{"a":[0,1],"b":[]}', ",1"],
  ['{"a":[1]}', "{}", "{}"],
])("after %s, %s sends %s", (before, after, sent) => {
  const hold = holder();
  hold(parseJson(before, ""));
  expect(hold(parseJson(after, ""))).toEqual({ json: after, sent });
});
