import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

export interface TestStore {
  /** For `openStore` and for `--store`. */
  readonly url: string;
  /** Removes the store's data. Close whatever has it open first. */
  destroy(): Promise<void>;
}

export interface StoreKind {
  readonly name: string;
  /** For `describe.skipIf(!kind.available)`. */
  readonly available: boolean;
  /** Whether several processes may open one store at once. */
  readonly shared: boolean;
  /** A fresh, empty store that no other test sees. */
  create(): Promise<TestStore>;
}

async function createFolder(): Promise<TestStore> {
  const url = await mkdtemp(join(tmpdir(), "turnstore-"));
  return { url, destroy: () => rm(url, { recursive: true, force: true }) };
}

export const storeKinds: readonly StoreKind[] = [
  {
    name: "memory",
    available: true,
    shared: false,
    create: async () => ({ url: "memory:", destroy: async () => {} }),
  },
  { name: "folder", available: true, shared: true, create: createFolder },
];
