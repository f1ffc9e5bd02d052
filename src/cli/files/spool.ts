import { randomUUID } from "node:crypto";
import { type FileHandle, open, unlink } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** Holds text on disk until it is wanted. The file has no name, so it goes with the process. */
export class Spool {
  #file: FileHandle | undefined;

  async add(text: string): Promise<void> {
    if (!this.#file) {
      const path = join(tmpdir(), `turnstore-${randomUUID()}`);
      this.#file = await open(path, "ax+", 0o600);
      await unlink(path);
    }
    await this.#file.appendFile(text);
  }

  /** Yields all that was added, and empties the spool. */
  async *drain(): AsyncGenerator<string, void> {
    try {
      yield* this.#file?.createReadStream({ start: 0, encoding: "utf8", autoClose: false }) ?? [];
    } finally {
      await this.clear();
    }
  }

  async clear(): Promise<void> {
    await this.#file?.close();
    this.#file = undefined;
  }
}
