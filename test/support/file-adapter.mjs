import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const PARTIAL = "partial";

/** A bare keyv adapter with a poor store's limits: text values, and short keys that lose their case. */
export default class FileAdapter {
  constructor(folder) {
    mkdirSync(folder, { recursive: true });
    this.folder = folder;
  }

  #path(key) {
    if (!/^[\w:]{1,64}$/.test(key)) throw new Error(`This adapter cannot hold the key ${key}`);
    return join(this.folder, key.toLowerCase());
  }

  async get(key) {
    try {
      return readFileSync(this.#path(key), "utf8");
    } catch (error) {
      if (error.code !== "ENOENT") throw error;
    }
  }

  async set(key, value) {
    writeFileSync(join(this.folder, PARTIAL), value);
    renameSync(join(this.folder, PARTIAL), this.#path(key));
  }

  async delete(key) {
    rmSync(this.#path(key), { force: true });
  }

  async clear() {
    for await (const [key] of this.iterator()) await this.delete(key);
  }

  async *iterator() {
    for (const key of readdirSync(this.folder)) if (key !== PARTIAL) yield [key, await this.get(key)];
  }
}
