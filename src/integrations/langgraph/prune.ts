import { limits } from "../../common/limits.js";
import { segmentsOf, valueKey, writesKey } from "./layout.js";
import { collect, type Entry, type ThreadReader, valueKeysOf } from "./reader.js";

/** A checkpoint and the ancestors whose writes its delta channels replay. */
async function neededFor(reader: ThreadReader, latest: Entry): Promise<Entry[]> {
  const needed = [latest];
  const counted = Object.keys(latest.metadata.counters_since_delta_snapshot ?? {});
  let channels = counted.filter((channel) => channel in latest.checkpoint.channel_versions);
  if (channels.length === 0) return needed;
  for await (const ancestor of reader.ancestors(latest, channels)) {
    needed.push(ancestor);
    channels = channels.filter((channel) => !ancestor.values.has(channel));
    if (channels.length === 0) break;
  }
  return needed;
}

/** Deletes all but the latest checkpoint of each namespace, with the values and writes of those alone. */
export async function keepLatest(reader: ThreadReader): Promise<void> {
  const keysUnder = async (prefix: string) =>
    (await collect(reader.documents.list({ prefix, keysOnly: true, pageSize: 1000 }))).map(({ key }) => key);
  // These are listed before the checkpoints, so that a run from the latest one loses nothing.
  const [values, writes] = await Promise.all([keysUnder(valueKey("")), keysUnder(writesKey(""))]);
  const entries = await collect(reader.entries());

  const latest = new Map(entries.toReversed().map((entry) => [entry.namespace, entry]));
  const kept = new Set<string>();
  for (const each of latest.values()) {
    for (const entry of await neededFor(reader, each)) {
      kept.add(entry.key).add(writesKey(entry.namespace, entry.id));
      for (const [, key] of valueKeysOf(entry)) kept.add(key);
    }
  }
  const isOutdated = (key: string) => {
    const [namespace = "", id = ""] = segmentsOf(key);
    // Writes can arrive before their checkpoint.
    return !kept.has(writesKey(namespace, id)) && id < (latest.get(namespace)?.id ?? "");
  };
  const unused = [...entries.map(({ key }) => key), ...values].filter((key) => !kept.has(key));
  const deletes = [...unused, ...writes.filter(isOutdated)].map((key) => ({ delete: key }));
  for (let at = 0; at < deletes.length; at += limits.documentsPerRequest) {
    await reader.documents.write(deletes.slice(at, at + limits.documentsPerRequest), { mustExist: true });
  }
}
