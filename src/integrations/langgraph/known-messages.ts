// LangGraph hands over its whole list of messages at every step. These classes find which are stored already.
import { LRUCache } from "lru-cache";
import { KnownDocuments } from "./guard.js";

/** What a message of the graph is recognized by. */
export interface Identity {
  /** A digest of all its fields. */
  fingerprint: string;
  /** LangChain's id, which an edit keeps. Empty if it has none. */
  messageId: string;
}

/** A stored message's place in the tree. */
export interface Place extends Identity {
  id: string;
  parentId: string;
  sidechain: boolean;
  redacted?: boolean;
}

/** The messages of one thread that this process has read or written. It holds no text. */
export class KnownMessages {
  /** The conversation that they are in. Empty until it exists. */
  uid = "";
  /** The namespaces in which a checkpoint has been read. */
  readonly namespaces = new Set<string>();
  readonly documents = new KnownDocuments();
  readonly #byId = new Map<string, Place>();
  readonly #byFingerprint = new Map<string, Set<string>>();
  readonly #messageIds = new Set<string>();
  #lastTurn: Promise<unknown> = Promise.resolve();

  get size(): number {
    return this.#byId.size;
  }

  add(place: Place): void {
    const { id, fingerprint, messageId } = place;
    this.#byId.set(id, place);
    this.#byFingerprint.set(fingerprint, (this.#byFingerprint.get(fingerprint) ?? new Set<string>()).add(id));
    if (messageId) this.#messageIds.add(messageId);
  }

  /** Whether this message, or another version of it, is stored. */
  hasVersionOf({ fingerprint, messageId }: Identity): boolean {
    return this.#messageIds.has(messageId) || this.#byFingerprint.has(fingerprint);
  }

  /** Where each message of a list is stored, if it is. */
  locate(list: readonly (Identity | undefined)[]): (Place | undefined)[] {
    let previous: Place | undefined;
    const first = list.findIndex(Boolean);
    return list.map((identity, index) => {
      if (!identity) return undefined;
      const follows = (place: Place) => place.parentId === previous?.id;
      const rank = (place: Place) => (place.sidechain ? 0 : 2) + (follows(place) ? 1 : 0);
      // Without ids, a second "yes" is another message, unless it follows the same one.
      const candidates = this.#copiesOf(identity).filter(
        (place) => identity.messageId || index === first || follows(place),
      );
      previous = candidates.sort((a, b) => rank(b) - rank(a))[0];
      return previous;
    });
  }

  /** Runs `work` after all earlier work, so that two graphs of the thread do not both store a message. */
  inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#lastTurn.then(work, work);
    this.#lastTurn = result;
    return result;
  }

  /** A redacted message still stands for its old content, so a run that holds that does not store it again. */
  #copiesOf({ fingerprint }: Identity): Place[] {
    return [...(this.#byFingerprint.get(fingerprint) ?? [])]
      .flatMap((id) => this.#byId.get(id) ?? [])
      .filter((place) => place.fingerprint === fingerprint || place.redacted);
  }
}

const MOST_MESSAGES = 100_000;
/** What a thread counts as at least, which bounds their number. */
const LEAST_PER_THREAD = 100;

/** The threads that were used last. One that has been dropped is read again before it is written. */
export class KnownThreads {
  readonly #threads = new LRUCache<string, KnownMessages>({ maxSize: MOST_MESSAGES });

  /** With the `uid` that a read has found, forgets a conversation that was deleted since. */
  of(threadId: string, uid?: string): KnownMessages {
    const held = this.#threads.get(threadId);
    const outdated = uid !== undefined && held?.uid && held.uid !== uid;
    const known = held && !outdated ? held : new KnownMessages();
    known.uid ||= uid ?? "";
    // An entry is measured only when it is added.
    this.#threads.delete(threadId);
    const size = Math.min(known.size + known.documents.size + LEAST_PER_THREAD, MOST_MESSAGES / 2);
    this.#threads.set(threadId, known, { size });
    return known;
  }

  forget(threadId: string): void {
    this.#threads.delete(threadId);
  }
}
