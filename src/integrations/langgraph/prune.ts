import { limits } from "../../common/limits.js";
import { guardWrite, isOvertaken } from "./guard.js";
import { checkpointKey, segmentsOf, valueKey, writesKey } from "./layout.js";
import { collect, replayedBy, type ThreadReader, valueKeysOf } from "./reader.js";

const MOST_ATTEMPTS = 50;

/** The keys to delete, checkpoints first. `listed` gathers the checkpoints of all attempts. */
async function unusedKeys(reader: ThreadReader, listed: Set<string>): Promise<string[]> {
  const keysUnder = async (prefix: string) =>
    (await collect(reader.documents.list({ prefix, keysOnly: true, pageSize: 1000 }))).map(({ key }) => key);
  const [values, writes] = await Promise.all([keysUnder(valueKey("")), keysUnder(writesKey(""))]);
  const entries = await collect(reader.entries());
  for (const { key } of entries) listed.add(key);

  const latest = new Map(entries.toReversed().map((entry) => [entry.namespace, entry]));
  const kept = new Set<string>();
  const oldestKept = new Map<string, string>();
  for (const each of latest.values()) {
    for (const entry of [each, ...(await collect(reader.ancestors(each, replayedBy(each))))]) {
      kept.add(entry.key);
      oldestKept.set(entry.namespace, entry.id);
      for (const [, key] of valueKeysOf(entry)) kept.add(key);
    }
  }
  const isOutdated = (key: string) => {
    const [namespace = "", id = ""] = segmentsOf(key);
    const checkpoint = checkpointKey(namespace, id);
    // Writes can arrive before their checkpoint, which may be the child of any that is kept.
    return listed.has(checkpoint) ? !kept.has(checkpoint) : id < (oldestKept.get(namespace) ?? "");
  };
  const unused = [...entries.map(({ key }) => key), ...values].filter((key) => !kept.has(key));
  return [...unused, ...writes.filter(isOutdated)];
}

/** Deletes all but the latest checkpoint of each namespace, with the values and writes of those alone. */
export async function keepLatest(reader: ThreadReader): Promise<void> {
  const listed = new Set<string>();
  for (let attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
    await reader.look([]);
    let { guard } = reader.seen;
    const deletes = (await unusedKeys(reader, listed)).map((key) => ({ delete: key }));
    try {
      while (deletes.length > 0) {
        const writes = [guardWrite(guard), ...deletes.splice(0, limits.documentsPerRequest - 1)];
        guard = (await reader.documents.write(writes, { mustExist: true })).version;
      }
      return;
    } catch (error) {
      if (!isOvertaken(error)) throw error;
    }
  }
  throw new Error(
    `Thread ${JSON.stringify(reader.threadId)} got a new checkpoint during each of ${MOST_ATTEMPTS} attempts to prune it. Prune it again when its runs have ended`,
  );
}
