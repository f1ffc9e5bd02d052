import {
  BaseStore,
  type GetOperation,
  type Item,
  type ListNamespacesOperation,
  type MatchCondition,
  type Operation,
  type OperationResults,
  type PutOperation,
  type SearchOperation,
  validateNamespace,
} from "@langchain/langgraph-checkpoint";
import {
  type Document,
  type DocumentWriteInit,
  jsonText,
  type Turnstore,
  timestampDate,
} from "../../client/index.js";
import { limits } from "../../common/limits.js";
import { pages } from "../../common/pages.js";
import { passes } from "./filter.js";
import { itemKey, segmentsOf } from "./layout.js";

export interface TurnstoreStoreOptions {
  client: Turnstore;
  /** Keeps every item as a document of this user. Default: as `userPrefixes` says, or else as the tenant's. */
  userId?: string;
  /**
   * The namespaces whose next label is a user's id. With `[["memories"]]`, the items under
   * `["memories", "ann"]` are Ann's documents, which a purge of her deletes. `[[]]` means the first label.
   */
  userPrefixes?: readonly (readonly string[])[];
}

const startsWith = (labels: readonly string[], prefix: readonly string[]): boolean =>
  prefix.every((label, index) => labels[index] === label);

const namespaceIn = (key: string): string[] => segmentsOf(key).slice(0, -2);

function itemOf({ key, value, createTime, updateTime }: Document): Item {
  return {
    namespace: namespaceIn(key),
    key: segmentsOf(key).at(-1) ?? "",
    value: JSON.parse(new TextDecoder().decode(value)),
    createdAt: createTime ? timestampDate(createTime) : new Date(0),
    updatedAt: updateTime ? timestampDate(updateTime) : new Date(0),
  };
}

function satisfies(namespace: readonly string[], { matchType, path }: MatchCondition): boolean {
  const offset = matchType === "prefix" ? 0 : namespace.length - path.length;
  return (
    path.length <= namespace.length &&
    path.every((label, index) => label === "*" || label === namespace[offset + index])
  );
}

const isPut = (operation: Operation): operation is PutOperation => "value" in operation;

/** LangGraph's long-term memory. An item is a document of a user or of the tenant. */
export class TurnstoreStore extends BaseStore {
  readonly #client: Turnstore;
  readonly #userId: string | undefined;
  /** Shortest first, so that all namespaces under a user's belong to that user. */
  readonly #userPrefixes: readonly (readonly string[])[];

  constructor({ client, userId, userPrefixes = [] }: TurnstoreStoreOptions) {
    super();
    if (userId === "") throw new TypeError("userId must not be empty");
    if (!userPrefixes.every(Array.isArray)) throw new TypeError('userPrefixes must be like [["memories"]]');
    this.#client = client;
    this.#userId = userId;
    this.#userPrefixes = userPrefixes.toSorted((a, b) => a.length - b.length);
  }

  /** As in LangGraph's own stores, the reads of a batch do not see its writes. */
  override async batch<Op extends Operation[]>(operations: Op): Promise<OperationResults<Op>> {
    const results = await Promise.all(operations.map((operation) => this.#answer(operation)));
    await this.#write(operations.filter(isPut));
    return results as OperationResults<Op>;
  }

  async #answer(operation: Operation): Promise<unknown> {
    if ("namespacePrefix" in operation) return this.#search(operation);
    if (!("key" in operation)) return this.#listNamespaces(operation);
    // An empty label would read as the end of the namespace.
    validateNamespace(operation.namespace, { allowEmpty: true, allowReservedRoot: true });
    return isPut(operation) ? null : this.#get(operation);
  }

  async #get({ namespace, key }: GetOperation): Promise<Item | null> {
    const document = await this.#documentsOf(this.#ownerOf(namespace)).get(itemKey(...namespace, "", key));
    return document ? itemOf(document) : null;
  }

  async #search({ namespacePrefix, filter = {}, limit = 10, offset = 0 }: SearchOperation): Promise<Item[]> {
    const found: Item[] = [];
    for await (const document of this.#under(namespacePrefix)) {
      const item = itemOf(document);
      if (passes(item.value, filter) && found.push(item) >= offset + limit) break;
    }
    return found.slice(offset, offset + limit);
  }

  async #listNamespaces(operation: ListNamespacesOperation): Promise<string[][]> {
    const { matchConditions = [], maxDepth, limit, offset } = operation;
    const path = matchConditions.find(({ matchType }) => matchType === "prefix")?.path ?? [];
    const found = new Set<string>();
    for await (const { key } of this.#under(path.slice(0, [...path, "*"].indexOf("*")), true)) {
      const namespace = namespaceIn(key);
      // No label holds a NUL, which sorts before everything else.
      if (matchConditions.every((condition) => satisfies(namespace, condition)))
        found.add(namespace.slice(0, maxDepth).join("\0"));
    }
    return [...found]
      .sort()
      .slice(offset, offset + limit)
      .map((labels) => (labels ? labels.split("\0") : []));
  }

  async #write(puts: readonly PutOperation[]): Promise<void> {
    const byOwner = new Map<string | undefined, DocumentWriteInit[]>();
    for (const { namespace, key: name, value } of puts) {
      const [owner, key] = [this.#ownerOf(namespace), itemKey(...namespace, "", name)];
      const writes = byOwner.get(owner) ?? [];
      byOwner.set(owner, writes);
      if (value === null) writes.push({ delete: key });
      else writes.push({ put: { key, value: new TextEncoder().encode(jsonText(value, "value")) } });
    }
    for (const [owner, writes] of byOwner) {
      while (writes.length > 0)
        await this.#documentsOf(owner).write(writes.splice(0, limits.documentsPerRequest));
    }
  }

  #ownerOf(namespace: readonly string[]): string | undefined {
    const prefix = this.#userPrefixes.find((each) => startsWith(namespace, each));
    return this.#userId ?? (prefix && namespace[prefix.length]);
  }

  #documentsOf(userId: string | undefined) {
    return this.#client.documents(userId === undefined ? { tenant: true } : { userId });
  }

  /** The documents under a namespace, whoever owns them. */
  async *#under(namespace: readonly string[], keysOnly = false): AsyncGenerator<Document, void> {
    const range = { prefix: itemKey(...namespace, ""), keysOnly };
    const owner = this.#ownerOf(namespace);
    yield* this.#documentsOf(owner).list(range);
    if (owner !== undefined || !this.#userPrefixes.some((prefix) => startsWith(prefix, namespace))) return;
    for await (const { userIds } of pages((pageToken) => this.#client.listDocumentUsers({ pageToken })))
      for (const userId of userIds) yield* this.#documentsOf(userId).list(range);
  }
}
