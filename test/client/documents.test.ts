import { expect, test } from "vitest";
import { ErrorReason } from "../../src/client/index.js";
import { useServer, ways } from "./support.js";

const shared = useServer();

test.each(ways)("a handle reads every page, over %s", async (name, create, port) => {
  const documents = shared.connect({ url: shared.server[port] }, create).documents({ userId: name });
  const version = await documents.put("a", new Uint8Array(2_000_000), { metadataJson: "1" });
  await documents.write(["b", "c"].map((key) => ({ put: { key, value: new Uint8Array(2_000_000) } })));
  const found = await documents.getMany(["a", "b", ...Array.from({ length: 1000 }, (_, at) => `${at}`), "c"]);
  expect([...found.keys()]).toEqual(["a", "b", "c"]);
  expect(found.get("a")).toMatchObject({ version, metadataJson: "1", sizeBytes: 2_000_000 });

  await expect(documents.put("a", "", { expectedVersion: 0n })).rejects.toMatchObject({
    reason: ErrorReason.CONFLICT,
  });
  await documents.delete("a");
  const keys = [];
  for await (const { key } of documents.list({ reverse: true })) keys.push(key);
  expect(keys).toEqual(["c", "b"]);
});
