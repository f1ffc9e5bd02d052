import { Index, parseEntry } from "../../storage/layout.js";
import { KeyQueue } from "../records/key-queue.js";
import type { StartFeature } from "../services.js";
import { sweepDocument, sweepOutcome } from "./expiry.js";
import { checkSpace, purgeSpace } from "./maintenance.js";
import { OUTCOME_DUE } from "./outcomes.js";
import { getDocuments, listDocuments, listDocumentUsers } from "./queries.js";
import { Space } from "./space.js";
import { DOCUMENT_DUE } from "./space-editor.js";
import { writeDocuments } from "./write.js";

export const documents: StartFeature = (services) => {
  const queue = new KeyQueue();
  const spaceAt = (entry: string): Space => {
    const { tenant, id } = parseEntry(entry);
    return new Space(services.store, queue, tenant, id);
  };
  return {
    handlers: {
      writeDocuments: (_services, request, { caller }) => writeDocuments(services, queue, request, caller),
      getDocuments: (_services, request, call) => getDocuments(services, queue, request, call),
      listDocuments: (_services, request, call) => listDocuments(services, queue, request, call),
      listDocumentUsers,
    },
    owned: {
      index: Index.documents,
      idField: "documentsUserId",
      purge: (entry, _purge, counts) => purgeSpace(services, spaceAt(entry), counts),
      check: (entry, { signal }, counts) => checkSpace(services, spaceAt(entry), signal, counts),
    },
    sweep: {
      [DOCUMENT_DUE]: (due, counts) => sweepDocument(services, queue, due, counts),
      [OUTCOME_DUE]: (due, counts) => sweepOutcome(services, due, counts),
    },
    close: () => queue.idle(),
  };
};
