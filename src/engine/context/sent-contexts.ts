import { randomUUID } from "node:crypto";
import { LRUCache } from "lru-cache";
import type { GetContextResponse } from "../../common/api.js";
import { type Piece, piecesSince } from "../../formats/context/pieces.js";
import type { JsonObject } from "../../formats/index.js";
import { paced } from "../../formats/pace.js";

/** About what a piece's objects take, beside its text. */
const PIECE_BYTES = 512;

/** The contexts that callers hold, so that each is sent only what is new. A miss costs a whole context, no more. */
export class SentContexts {
  readonly #sent: LRUCache<string, readonly Piece[]>;

  constructor(maxSize: number) {
    const sizeCalculation = (pieces: readonly Piece[]) =>
      pieces.reduce((sum, { length }) => sum + PIECE_BYTES + length, 0);
    this.#sent = new LRUCache({ maxSize, sizeCalculation });
  }

  /** `uid` is the conversation's, so that an id tells nothing about another's context. */
  async changesTo(
    body: JsonObject,
    uid: string,
    previousId: string,
  ): Promise<Pick<GetContextResponse, "pieces" | "contextId">> {
    const earlier = this.#sent.get(`${uid}/${previousId}`) ?? [];
    this.#sent.delete(`${uid}/${previousId}`);
    const { pieces, changes } = await paced(piecesSince(earlier, body));
    const contextId = randomUUID();
    this.#sent.set(`${uid}/${contextId}`, pieces);
    return { pieces: changes, contextId };
  }
}
