// A conversation's documents in a branch, an export and an import.
import { type Document, ErrorReason } from "../../common/api.js";
import { fieldError, hasReason } from "../../domain/errors.js";
import type { Head } from "../../domain/records.js";
import type { Address } from "../../storage/layout.js";
import type { Reservation } from "../conversations/reservation.js";
import { Reader } from "../records/reader.js";
import type { Store } from "../records/store.js";
import { WriteBatch } from "../records/write-batch.js";
import type { Services } from "../services.js";
import { editorOf, keysOf } from "./conversation.js";
import { PageReader } from "./pages.js";

interface AtHead {
  readonly address: Address;
  readonly head: Head;
}

/** The documents as of a head, in pages. It fails with CONFLICT once one has been written since. */
export async function* documentsAt(
  services: Services,
  { address, head }: AtHead,
  signal?: AbortSignal,
): AsyncGenerator<Document[]> {
  if (head.documentsVersion === 0) return;
  for await (const documents of new PageReader(new Reader(services, signal), keysOf(head)).all()) {
    const latest = (await services.heads.load(address))?.value;
    if (latest?.uid !== head.uid || latest.documentsVersion !== head.documentsVersion)
      throw fieldError(
        ErrorReason.CONFLICT,
        "conversation_id",
        "its documents changed meanwhile; begin again",
      );
    yield documents;
  }
}

/** Adds documents to a conversation that does not exist yet. They belong to its first version. */
export function stageDocuments(
  store: Store,
  head: Head,
  batch: WriteBatch,
  documents: readonly Document[],
): void {
  if (documents.length === 0) return;
  const editor = editorOf(store, head, batch, 1, head.createUs);
  for (const document of documents) editor.put(editor.target.keys.record(document.key), document);
}

/** Undefined if `documentsAt` fails the work because of a write. */
export async function unlessChanged<Result>(work: () => Promise<Result>): Promise<Result | undefined> {
  try {
    return await work();
  } catch (error) {
    if (hasReason(error, ErrorReason.CONFLICT)) return undefined;
    throw error;
  }
}

/** Copies documents into a branch under its reservation. Undefined if the source's changed meanwhile. */
export function copyDocuments(
  services: Services,
  source: AtHead,
  { address, head, reservation }: AtHead & { readonly reservation: Reservation },
): Promise<boolean | undefined> {
  return unlessChanged(async () => {
    for await (const documents of documentsAt(services, source)) {
      const batch = new WriteBatch();
      stageDocuments(services.store, head, batch, documents);
      await reservation.hold(address.tenant, head, services.clock.now(), batch);
    }
    return true;
  });
}
