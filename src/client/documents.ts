import type { MessageInitShape } from "@bufbuild/protobuf";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import type {
  Document,
  DocumentScopeSchema,
  DocumentWriteSchema,
  ListDocumentsRequest,
  WriteDocumentsRequestSchema,
  WriteDocumentsResponse,
} from "../common/api.js";
import { limits } from "../common/limits.js";
import { pages } from "../common/pages.js";
import type { Calls } from "./calls.js";
import type { CallOptions } from "./options.js";

export type DocumentWriteInit = MessageInitShape<typeof DocumentWriteSchema>;

type WriteFields = Omit<
  MessageInitShape<typeof WriteDocumentsRequestSchema>,
  "$typeName" | "scope" | "writes"
>;

export type DocumentRange = Partial<
  Pick<ListDocumentsRequest, "prefix" | "startKey" | "endKey" | "reverse" | "keysOnly" | "pageSize">
>;

export interface PutOptions {
  readonly metadataJson?: string;
  /** Only for a user's or the tenant's documents. */
  readonly ttlMs?: number;
  /** Fail with CONFLICT unless the document has this version. 0: it does not exist. */
  readonly expectedVersion?: bigint;
  /** Do nothing if the key exists. */
  readonly ifAbsent?: boolean;
}

/** The documents of one scope. */
export interface Documents {
  get(key: string, options?: CallOptions): Promise<Document | undefined>;
  /** Those that exist, by key. It takes any number of keys. */
  getMany(keys: readonly string[], options?: CallOptions): Promise<Map<string, Document>>;
  /** In order of key. Pages are read as needed. */
  list(range?: DocumentRange, options?: CallOptions): AsyncGenerator<Document, void>;
  /** Text is stored as UTF-8. Returns the document's version, or undefined if `ifAbsent` skipped the put. */
  put(
    key: string,
    value: Uint8Array | string,
    put?: PutOptions,
    options?: CallOptions,
  ): Promise<bigint | undefined>;
  delete(key: string, options?: CallOptions): Promise<void>;
  /** Applies the writes in order and atomically. */
  write(
    writes: DocumentWriteInit[],
    fields?: WriteFields,
    options?: CallOptions,
  ): Promise<WriteDocumentsResponse>;
}

export function documentsOf(calls: Calls, scope: MessageInitShape<typeof DocumentScopeSchema>): Documents {
  const write: Documents["write"] = (writes, fields, options) =>
    calls.writeDocuments({ ...fields, scope, writes }, options);

  const getMany: Documents["getMany"] = async (all, options) => {
    const found = new Map<string, Document>();
    for (let at = 0; at < all.length; at += limits.documentsPerRequest) {
      const keys = all.slice(at, at + limits.documentsPerRequest);
      const pages = documentsIn((pageToken) => calls.getDocuments({ scope, keys, pageToken }, options));
      for await (const document of pages) found.set(document.key, document);
    }
    return found;
  };

  return {
    write,
    getMany,
    get: async (key, options) => (await getMany([key], options)).get(key),
    list: (range, options) =>
      documentsIn((pageToken) => calls.listDocuments({ ...range, scope, pageToken }, options)),
    async put(key, content, { ttlMs, expectedVersion, ...rest } = {}, options = undefined) {
      const value = typeof content === "string" ? new TextEncoder().encode(content) : content;
      const put = { ...rest, key, value, ttl: ttlMs === undefined ? undefined : durationFromMs(ttlMs) };
      const { version, skippedWrites } = await write([{ put, expectedVersion }], {}, options);
      return skippedWrites.length > 0 ? undefined : version;
    },
    async delete(key, options) {
      await write([{ delete: key }], {}, options);
    },
  };
}

async function* documentsIn(
  readPage: (pageToken: string) => Promise<{ documents: Document[]; nextPageToken: string }>,
): AsyncGenerator<Document, void> {
  for await (const page of pages(readPage)) yield* page.documents;
}
