import { createHash } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { ConversationSchema, ErrorReason, hasReason, type Turnstore } from "../../client/node.js";
import { timestampOfMicros } from "../../domain/time.js";
import { formatsByName } from "../../formats/index.js";
import type { ConversationRecord, ReadOptions } from "../files/conversation-record.js";
import { Inputs } from "../files/inputs.js";
import { type FileRecord, readRecords } from "../files/records.js";
import type { ScopedDocument } from "../files/turnstore.js";
import { inOrder, type Job } from "../ordered.js";
import { escapeControls, type Io, printNote, tryPrint } from "../terminal.js";
import { formatNumber, pluralize } from "../view/format.js";
import { Progress } from "../view/progress.js";
import { Refusal, type Stored, storeConversation, storeDocument, storeSession } from "./store.js";

/** Server errors that concern a single conversation. Any other error stops the import. */
const recordErrors = [
  ErrorReason.INVALID_ARGUMENT,
  ErrorReason.LIMIT_EXCEEDED,
  ErrorReason.ORPHAN_TOOL_RESULT,
  ErrorReason.MESSAGE_EXISTS,
  ErrorReason.MESSAGE_NOT_FOUND,
  ErrorReason.ATTACHMENT_NOT_FOUND,
  ErrorReason.MESSAGE_STREAMING,
  ErrorReason.ASSISTANT_EXISTS,
  ErrorReason.SESSION_NOT_FOUND,
  ErrorReason.DATA_LOSS,
];

interface ImportOptions extends ReadOptions {
  /** The owner of all that is imported, whoever the file names. */
  user?: string;
}

interface Outcome {
  /** `file:line`. */
  where: string;
  result: Stored | { problem: string };
  /** Set for a line that is not a conversation. */
  other?: "session" | "document";
  conversation?: { id: string; format: string; notes: string[] };
}

export async function importFiles(
  client: Turnstore,
  files: string[],
  options: ImportOptions,
  io: Io,
): Promise<void> {
  const inputs = await Inputs.open(files, io.stdin);
  const importer = new Importer(client, options);
  const progress = new Progress(io);
  const tally = { added: 0, repeated: 0, session: 0, document: 0, failed: 0 };
  const formats = new Set<string>();
  try {
    await inOrder(importer.jobs(inputs), async ({ where, result, conversation, other }) => {
      if (typeof result === "object") {
        tally.failed++;
        progress.printNote(`${where}: ${result.problem}`);
      } else if (conversation) {
        tally[result]++;
        formats.add(conversation.format);
        for (const note of conversation.notes) progress.printNote(`${where}: note: ${note}`);
        if (io.stdout.isTTY) progress.clear();
        await tryPrint(io.stdout, `${io.stdout.isTTY ? escapeControls(conversation.id) : conversation.id}\n`);
      } else if (other && result === "added") {
        tally[other]++;
      }
      progress.update(tally.added + tally.repeated, inputs.shareRead);
    });
  } finally {
    progress.clear();
  }

  const summary =
    pluralize(tally.added, "conversation") +
    (tally.session > 0 ? ` and ${pluralize(tally.session, "session")}` : "") +
    (tally.document > 0 ? ` and ${pluralize(tally.document, "document")}` : "") +
    (tally.added > 0 ? ` (${[...formats].join(", ")})` : "") +
    (tally.repeated > 0 ? `; ${formatNumber(tally.repeated)} there already` : "");
  if (tally.failed > 0) throw new Error(`imported ${summary}; ${formatNumber(tally.failed)} failed`);
  printNote(io, `Imported ${summary}.`);
}

/** Turns files into jobs. It reads lazily, as the jobs are consumed. */
class Importer {
  #lastMicroseconds = 0;

  constructor(
    private readonly client: Turnstore,
    private readonly options: ImportOptions,
  ) {}

  async *jobs(inputs: Inputs): AsyncGenerator<Job<Outcome>> {
    for await (const file of inputs.files()) {
      if ("problem" in file) {
        yield failure(file.name, file.problem);
        continue;
      }
      const occurrences = new Map<string, number>();
      for await (const record of refuseUnreadable(file.name, readRecords(file, this.options))) {
        const { where, size } = record;
        if ("skipped" in record) continue;
        if ("problem" in record) yield failure(where, record.problem);
        else if ("request" in record) yield this.#conversationJob(where, record, size, occurrences);
        else if ("document" in record) yield this.#documentJob(where, record, size);
        else {
          const session = { ...record.session, userId: this.options.user ?? record.session.userId };
          const run = async () => ({
            where,
            other: "session" as const,
            result: await attempt(where, storeSession(this.client, session)),
          });
          yield { keys: [`session ${session.id}`], size, run };
        }
      }
    }
  }

  #documentJob(where: string, { scope, document }: ScopedDocument, size: number): Job<Outcome> {
    const owned = { ...scope, userId: scope.userId && (this.options.user ?? scope.userId) };
    const run = async (): Promise<Outcome> => {
      const result = await attempt(where, storeDocument(this.client, { scope: owned, document }));
      return { where, other: "document", result };
    };
    return { keys: [`document ${document.key}`], size, run };
  }

  #conversationJob(
    where: string,
    record: ConversationRecord,
    size: number,
    occurrences: Map<string, number>,
  ): Job<Outcome> {
    const { request, format, notes } = record;
    const { user } = this.options;
    // The same content for another owner is another import.
    const digest = user ? createHash("sha256").update(record.digest).update(user).digest() : record.digest;
    request.requestId = `import-${format}-${digest.toString("base64url")}`;
    const conversation = request.conversation ?? create(ConversationSchema);
    request.conversation = conversation;
    conversation.userId = user ?? conversation.userId;
    if (!conversation.id) {
      const derivedId = digest.toString("hex", 0, 10);
      const count = (occurrences.get(derivedId) ?? 0) + 1;
      occurrences.set(derivedId, count);
      conversation.id = count > 1 ? `${derivedId}-${count}` : derivedId;
    }
    if (!conversation.createTime) {
      // Conversations are listed by this time, so it keeps them in file order though they are stored in parallel.
      this.#lastMicroseconds = Math.max(Date.now() * 1000, this.#lastMicroseconds + 1);
      conversation.createTime = timestampOfMicros(this.#lastMicroseconds);
      conversation.lastMessageTime ??= conversation.createTime;
    }
    const { id, sessionId } = conversation;
    const keys = [`conversation ${id}`, ...(sessionId ? [`session ${sessionId}`] : [])];
    const run = async () => {
      const result = await attempt(
        where,
        storeConversation(this.client, record, size, user),
        formatsByName.has(format),
      );
      return { where, result, conversation: { id, format, notes } };
    };
    return { keys, size, run };
  }
}

/** How many of the faults that open a file are named. The others are only counted, to bound memory. */
const mostHeldFaults = 1000;

/** Passes records on. If none of a file can be read, it names each cause once, not once for each line. */
async function* refuseUnreadable(
  name: string,
  records: AsyncIterable<FileRecord>,
): AsyncGenerator<FileRecord> {
  let held: (FileRecord & { problem: string })[] | undefined = [];
  let faults = 0;
  for await (const record of records) {
    if (held && "problem" in record) {
      if (++faults <= mostHeldFaults) held.push(record);
      continue;
    }
    yield* held ?? [];
    if (held && faults > held.length) {
      const problem = `none of the ${formatNumber(faults)} entries before ${record.where} could be read`;
      yield { where: name, size: 0, problem };
    }
    held = undefined;
    yield record;
  }
  if (!held) return;
  const firstByCause = new Map(held.toReversed().map((record) => [record.problem, record]));
  yield* held.filter((record) => firstByCause.get(record.problem) === record);
  if (held.length === 0) yield { where: name, size: 0, problem: "holds no conversations" };
  else if (firstByCause.size < faults) {
    yield { where: name, size: 0, problem: `none of its ${formatNumber(faults)} entries could be read` };
  }
}

function failure(where: string, problem: string): Job<Outcome> {
  return { run: async () => ({ where, result: { problem } }) };
}

async function attempt(
  where: string,
  storing: Promise<Stored>,
  repairable = false,
): Promise<Outcome["result"]> {
  try {
    return await storing;
  } catch (error) {
    if (error instanceof Refusal || hasReason(error, ...recordErrors)) {
      const hint =
        repairable && hasReason(error, ErrorReason.ORPHAN_TOOL_RESULT)
          ? " (--repair drops such results)"
          : "";
      return { problem: error.message + hint };
    }
    if (
      error instanceof Error &&
      !hasReason(error, ErrorReason.UNAUTHENTICATED, ErrorReason.PERMISSION_DENIED)
    ) {
      error.message = `stopped at ${where}: ${error.message}. The same command carries on from there`;
    }
    throw error;
  }
}
