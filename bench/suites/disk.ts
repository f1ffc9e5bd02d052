import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { inParallel, MESSAGE_BYTES } from "../measure.js";
import { inFreshSchema, ON_POSTGRES, schemaBytes } from "../peers.js";
import { printTable, progress, ratio } from "../report.js";
import { type Settings, withServer } from "../servers.js";
import { messagesFrom, type Subject } from "../subject.js";
import { ownClient } from "../subjects/turnstore.js";

const MESSAGES = 200;

/** One message a request, which is the most that a store can spend on bookkeeping. Returns the payload. */
async function write(subject: Subject, conversations: number): Promise<number> {
  await inParallel(conversations, 16, async (index) => {
    await subject.create?.(`c${index}`);
    for (let at = 0; at < MESSAGES; at++) await subject.append(`c${index}`, messagesFrom(at, 1));
  });
  return conversations * MESSAGES * MESSAGE_BYTES;
}

export const folderBytes = (folder: string): number =>
  readdirSync(folder).reduce((sum, file) => sum + statSync(join(folder, file)).blocks * 512, 0);

/** Without the search index, whose size the search suite gives. */
export async function disk({ stores, shrink }: Settings): Promise<void> {
  const conversations = Math.ceil(160 / shrink);
  const rows: string[][] = [];
  for (const kind of stores.filter((each) => each !== "redis")) {
    progress(`disk on ${kind}`);
    await withServer(kind, ["--search", "off"], async ({ grpcUrl }, { url }) => {
      const subject = ownClient(grpcUrl);
      const payload = await write(subject, conversations).finally(subject.close);
      rows.push([
        `Turnstore, ${kind}`,
        ratio(kind === "folder" ? folderBytes(url) : await schemaBytes(url), payload),
      ]);
    });
  }
  for (const [name, open] of stores.includes("postgres") ? Object.entries(ON_POSTGRES) : []) {
    progress(`disk of ${name}`);
    const peer = await inFreshSchema(open);
    // Its cost for each conversation is the same, and 160 of them would take a quarter of an hour.
    const payload = await write(peer, name === "LangGraph" ? 4 : conversations);
    rows.push([name, ratio(await schemaBytes(peer.url), payload)]);
    await peer.close();
  }
  printTable(`Disk, at ${MESSAGES} messages a conversation`, ["", "Disk ÷ payload"], rows);
}
