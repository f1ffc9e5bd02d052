import type { ChannelVersions } from "@langchain/langgraph-checkpoint";
import { checkpointKey } from "./layout.js";
import { type Entry, replayedBy, type ThreadReader, valueKeysOf } from "./reader.js";

/** What a new checkpoint needs that earlier ones stored. */
export class References {
  /** The keys of its unchanged values and, if it replays its ancestors, of its parent. */
  readonly needed: string[];
  /** The keys of the checkpoint and all its values. */
  readonly own: Set<string>;
  readonly #entry: Entry;
  readonly #unchanged: [channel: string, key: string][];
  readonly #replayed: string[];

  constructor(entry: Entry, values: Record<string, unknown>, changed: ChannelVersions) {
    const { key, namespace, parent, metadata } = entry;
    const isChanged = (channel: string) => Object.hasOwn(changed, channel);
    // A first checkpoint stores only what it says has changed, unless it is the copy of one.
    const inherits = parent !== "" || metadata.source === "fork";
    const stored = valueKeysOf(entry).filter(
      ([channel]) => Object.hasOwn(values, channel) && (inherits || isChanged(channel)),
    );
    this.#entry = entry;
    this.#unchanged = stored.filter(([channel]) => !isChanged(channel));
    this.#replayed = parent ? replayedBy(entry).filter((channel) => !Object.hasOwn(values, channel)) : [];
    this.own = new Set([key, ...stored.map(([, each]) => each)]);
    this.needed = this.#unchanged.map(([, each]) => each);
    if (this.#replayed.length > 0) this.needed.push(checkpointKey(namespace, parent));
  }

  /** Reads which values have to be stored again. It fails if ancestors are gone, since a put is not given those. */
  async check(reader: ThreadReader): Promise<{ guard: bigint; missing: ChannelVersions }> {
    await reader.look(this.needed);
    const { guard, keys } = reader.seen;
    for await (const _ of reader.replay(this.#entry, this.#replayed));
    const gone = new Set(this.#unchanged.filter(([, key]) => !keys.has(key)).map(([channel]) => channel));
    const versions = Object.entries(this.#entry.checkpoint.channel_versions);
    return { guard, missing: Object.fromEntries(versions.filter(([channel]) => gone.has(channel))) };
  }
}
