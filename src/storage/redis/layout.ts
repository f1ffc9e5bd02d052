import { PLAIN_SHARD } from "../adapter.js";

/**
 * Each shard's hash tag, chosen so that shard n lies in the middle of the nth sixteenth of a cluster's slots
 * and an evenly cut cluster is evenly filled. Part of the stored format.
 */
const TAGS = "04n 14i 26n 3o 41i 5d 64 72i 8h 92o a21 b1h cd d6o en fg".split(" ");

/** The first character of a record's key. */
export const SHARD_NAMES = TAGS.map((_, shard) => shard.toString(16));

/** The names of one shard's Redis keys, which all lie in one slot. */
export interface ShardKeys {
  /** Goes before a record's key to name the string that holds it. */
  readonly recordPrefix: string;
  /** A sorted set of the shard's record keys. */
  readonly keys: string;
  /** A sorted set of the shard's part of the ordered index. */
  readonly entries: string;
}

export function shardKeys(prefix: string, key: string): ShardKeys {
  const shard = key.charAt(0);
  const tag = shard === PLAIN_SHARD ? shard : TAGS[Number.parseInt(shard, 16)];
  if (!tag) throw new TypeError("A record's key must begin with its shard");
  const recordPrefix = `${prefix}:{${tag}}`;
  return { recordPrefix, keys: `${recordPrefix}.keys`, entries: `${recordPrefix}.entries` };
}
