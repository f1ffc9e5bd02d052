// Reads a page so that it shows no part of a write: if a write of several documents came in between, it reads again.
import { timestampMs } from "@bufbuild/protobuf/wkt";
import { type Document, type DocumentScope, ErrorReason } from "../../common/api.js";
import { hasReason } from "../../domain/errors.js";
import { position } from "../../domain/preconditions.js";
import type { Address } from "../../storage/layout.js";
import type { Call } from "../call.js";
import { addressOf, requireHead } from "../conversations/address.js";
import { currentHead } from "../conversations/read.js";
import type { KeyQueue } from "../records/key-queue.js";
import { Reader } from "../records/reader.js";
import { retryOnConflict } from "../records/retry.js";
import type { Services } from "../services.js";
import { keysOf } from "./conversation.js";
import { expireDocuments } from "./expiry.js";
import { type Page, PageReader } from "./pages.js";
import { Space } from "./space.js";

interface Fetched extends Page {
  /** It is about one key, so no write can show in part. */
  readonly singleKey: boolean;
}

/** Undefined if a write overtook it. `conflicts` counts the attempts before this one. */
type ReadPage<Found> = (reader: PageReader, conflicts: number) => Promise<Found | undefined>;

type Result<Found> = Partial<ReturnType<typeof position>> & { readonly page?: Found };

async function readConversation<Found extends Fetched>(
  services: Services,
  { caller, signal }: Call,
  address: Address,
  readPage: ReadPage<Found>,
): Promise<Result<Found>> {
  const attempt = async (conflicts: number): Promise<Result<Found> | undefined> => {
    const found = await currentHead(services, address);
    if (!found) return {};
    const head = requireHead(caller, address, found);
    if (head.documentsVersion === 0) return position(head);
    const page = await readPage(new PageReader(new Reader(services, signal), keysOf(head)), conflicts);
    if (!page) return undefined;
    // If nothing that it read was put or deleted since the head, there is no need to read that again.
    const untouched = page.allFound && page.documents.every(({ version }) => version <= head.version);
    const latest = untouched && !page.mayHaveGaps ? head : (await services.heads.load(address))?.value;
    if (latest?.uid !== head.uid) return undefined;
    const whole = page.singleKey || untouched || latest.documentsVersion === head.documentsVersion;
    return whole ? { ...position(head), page } : undefined;
  };
  return retryOnConflict((conflicts) => {
    if (conflicts === 0) return attempt(conflicts);
    // In the write queue, no writer of this process can overtake it. The queue may ask twice.
    let once: ReturnType<typeof attempt> | undefined;
    return services.queue.submit(address, () => (once ??= attempt(conflicts)));
  });
}

async function readSpace<Found extends Fetched>(
  services: Services,
  { signal }: Call,
  space: Space,
  readPage: ReadPage<Found>,
): Promise<Result<Found>> {
  const attempt = async (conflicts: number): Promise<Result<Found> | undefined> => {
    const before = await space.multiKeyVersion();
    const page = await readPage(new PageReader(new Reader(services, signal), space.keys), conflicts);
    return page && (page.singleKey || (await space.multiKeyVersion()) === before) ? { page } : undefined;
  };
  for (;;) {
    const { page } = await retryOnConflict((conflicts) =>
      conflicts === 0 ? attempt(conflicts) : space.queue.run(space.root.key, () => attempt(conflicts)),
    );
    const now = services.clock.now();
    const isExpired = ({ expireTime }: Document) =>
      expireTime !== undefined && timestampMs(expireTime) <= now;
    const expired = page?.documents.filter(isExpired).map(({ key }) => key) ?? [];
    if (!page || expired.length === 0) return { page };
    // An expiry is committed before it is shown, so that replicas with different clocks agree.
    try {
      await expireDocuments(services, space, expired, now);
    } catch (error) {
      if (!hasReason(error, ErrorReason.STORAGE_FULL)) throw error;
      return { page: { ...page, documents: page.documents.filter((document) => !isExpired(document)) } };
    }
  }
}

/** There is no page if it is a conversation that has never had a document. */
export async function readScope<Found extends Fetched>(
  services: Services,
  queue: KeyQueue,
  call: Call,
  { conversationId, userId }: DocumentScope,
  readPage: ReadPage<Found>,
): Promise<Result<Found>> {
  await services.pace.turn();
  return conversationId
    ? readConversation(services, call, addressOf(call.caller, conversationId), readPage)
    : readSpace(services, call, new Space(services.store, queue, call.caller.tenant, userId), readPage);
}
