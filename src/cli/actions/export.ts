import { create } from "@bufbuild/protobuf";
import {
  AttachmentChunkSchema,
  ConversationOrder,
  type DocumentScope,
  DocumentScopeSchema,
  ErrorReason,
  type Format,
  hasReason,
  type Turnstore,
  UsageGroup,
} from "../../client/node.js";
import {
  chunkLine,
  conversationLine,
  documentLine,
  joinFrames,
  sessionLine,
  usageLine,
  type WholeExport,
} from "../../common/export.js";
import { pages } from "../../common/pages.js";
import { formatsByName } from "../../formats/index.js";
import { providerLine } from "../files/provider.js";
import { Spool } from "../files/spool.js";
import { inOrder, type Job } from "../ordered.js";
import { escapeControls, type Io, print } from "../terminal.js";
import { damageAdvice, formatNumber } from "../view/format.js";
import { Progress } from "../view/progress.js";

interface ExportOptions {
  format: string;
  user?: string;
  session?: string;
}

/** A line is printed only once all of it has been read, so that a failure never leaves half of one. */
interface Line {
  /** The name used in notes and errors. */
  name: string;
  /** The lines of its attachments, which come before it. */
  attachments?: Spool;
  pieces?: Iterable<string>;
  notes?: string[];
  problem?: string;
}

const mostAttempts = 5;
const writeLength = 64 * 1024;
/** A conversation's size is unknown until it is read. This estimate lets about eight be read at once. */
const estimatedSize = 512 * 1024;

export async function exportLines(
  client: Turnstore,
  ids: string[],
  options: ExportOptions,
  io: Io,
): Promise<void> {
  const format = formatsByName.get(options.format);
  const jobs =
    ids.length > 0
      ? ids.map((id) => conversationJob(client, id, format, true))
      : everything(client, format, options);
  const progress = new Progress(io);
  let written = 0;
  let failed = 0;
  try {
    await inOrder(jobs, async ({ name, attachments, pieces, notes = [], problem }) => {
      for (const note of notes) progress.printNote(`${name}: note: ${note}`);
      if (problem) {
        failed++;
        progress.printNote(`${name}: ${problem}`);
      }
      if (!pieces) return;
      for await (const text of attachments?.drain() ?? []) await print(io.stdout, text);
      let text = "";
      for (const piece of pieces) {
        text += escapeControls(piece);
        if (text.length < writeLength) continue;
        await print(io.stdout, text);
        text = "";
      }
      await print(io.stdout, `${text}\n`);
      written++;
      if (!io.stdout.isTTY) progress.update(written, ids.length > 0 ? written / ids.length : undefined);
    });
  } finally {
    progress.clear();
  }
  if (failed > 0) throw new Error(`exported ${formatNumber(written)}; ${formatNumber(failed)} failed`);
  if (written === 0) progress.printNote("There is nothing to export.");
}

async function* everything(
  client: Turnstore,
  format: Format | undefined,
  { user: userId, session: sessionId }: ExportOptions,
): AsyncGenerator<Job<Line>> {
  const ready = (line: Line): Job<Line> => ({ run: async () => line });
  const named = sessionId ? (await client.getSession({ sessionId })).session : undefined;

  const sessionPages = named
    ? [{ sessions: !userId || named.userId === userId ? [named] : [], damagedIds: [] }]
    : pages((pageToken) => client.listSessions({ userId, pageToken }));
  for await (const page of format ? [] : sessionPages) {
    for (const session of page.sessions) yield ready({ name: session.id, pieces: [sessionLine(session)] });
    for (const id of page.damagedIds) yield ready({ name: `session ${id}`, problem: damageAdvice });
  }

  const request = { userId, sessionId, order: ConversationOrder.CREATION };
  for await (const page of pages((pageToken) => client.listConversations({ ...request, pageToken }))) {
    for (const { id } of page.conversations) yield conversationJob(client, id, format, false);
    for (const name of page.damagedIds) yield ready({ name, problem: damageAdvice });
  }

  if (format || sessionId) return;
  for await (const scope of documentScopes(client, userId))
    for await (const job of documentJobs(client, scope)) yield job;

  if (!userId) return;
  for await (const page of pages((pageToken) => client.listUploads({ userId, pageToken })))
    for (const { id } of page.attachments) yield uploadJob(client, id);

  // The ledger knows of conversations that the user has deleted, too.
  const report = { userId, groupBy: [UsageGroup.DAY, UsageGroup.USER, UsageGroup.MODEL] };
  for await (const page of pages((pageToken) => client.getUsage({ ...report, pageToken })))
    for (const row of page.rows) yield ready({ name: `the usage of ${row.day}`, pieces: [usageLine(row)] });
}

/** One user's scope or, with none named, every user's and the tenant's. */
async function* documentScopes(client: Turnstore, userId: string | undefined): AsyncGenerator<DocumentScope> {
  const users = userId
    ? [{ userIds: [userId] }]
    : pages((pageToken) => client.listDocumentUsers({ pageToken }));
  for await (const { userIds } of users)
    for (const userId of userIds) yield create(DocumentScopeSchema, { userId });
  if (!userId) yield create(DocumentScopeSchema, { tenant: true });
}

async function* documentJobs(client: Turnstore, scope: DocumentScope): AsyncGenerator<Job<Line>> {
  const name = `the documents of ${scope.tenant ? "the tenant" : `user ${scope.userId}`}`;
  try {
    for await (const page of pages((pageToken) =>
      client.listDocuments({ scope, pageToken, pageSize: 1000 }),
    )) {
      for (const document of page.documents)
        yield {
          size: document.sizeBytes,
          run: async () => ({ name, pieces: [documentLine(scope, document)] }),
        };
    }
  } catch (error) {
    // A user's token may not read the tenant's documents, so its export goes on without them.
    if (scope.tenant && hasReason(error, ErrorReason.PERMISSION_DENIED)) return;
    if (!hasReason(error, ErrorReason.DATA_LOSS)) throw error;
    yield { run: async () => ({ name, problem: error.message }) };
  }
}

/** A file that the user has uploaded, and that no conversation has yet. */
function uploadJob(client: Turnstore, attachmentId: string): Job<Line> {
  const name = `upload ${attachmentId}`;
  const run = async (): Promise<Line> => {
    const attachments = new Spool();
    let last = "";
    try {
      for await (const { attachment, data } of client.downloadAttachment({ attachmentId })) {
        if (last) await attachments.add(`${escapeControls(last)}\n`);
        last = chunkLine(create(AttachmentChunkSchema, { attachment, data }), "uploadChunk");
      }
      return { name, attachments, pieces: [last] };
    } catch (error) {
      await attachments.clear();
      if (hasReason(error, ErrorReason.ATTACHMENT_NOT_FOUND)) return { name };
      if (hasReason(error, ErrorReason.DATA_LOSS)) return { name, problem: error.message };
      throw error;
    }
  };
  return { size: estimatedSize, run };
}

/** How an export fails if a document is written, or a message is changed, before it has been sent. */
const overtaken = [ErrorReason.CONFLICT, ErrorReason.CURSOR_EXPIRED];

/** With a `spool`, the lines of attachments go there, and are not held in memory. */
async function readWhole(client: Turnstore, conversationId: string, spool?: Spool): Promise<WholeExport> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await joinFrames(
        client.exportConversation({ conversationId }),
        spool && ((chunk) => spool.add(`${escapeControls(chunkLine(chunk))}\n`)),
      );
    } catch (error) {
      await spool?.clear();
      if (attempt === mostAttempts || !hasReason(error, ...overtaken)) throw error;
    }
  }
}

/** A missing conversation is an error only if it was `named`: a listed one may have been deleted since. */
function conversationJob(
  client: Turnstore,
  name: string,
  format: Format | undefined,
  named: boolean,
): Job<Line> {
  const run = async (): Promise<Line> => {
    try {
      if (!format) {
        const attachments = new Spool();
        return { name, attachments, pieces: conversationLine(await readWhole(client, name, attachments)) };
      }
      const { json, notes } = providerLine(format, await readWhole(client, name));
      return { name, pieces: [json], notes: [...new Set(notes.map((note) => note.text))] };
    } catch (error) {
      if (hasReason(error, ErrorReason.CONVERSATION_NOT_FOUND))
        return named ? { name, problem: "there is no such conversation" } : { name };
      if (hasReason(error, ErrorReason.DATA_LOSS, ErrorReason.INVALID_ARGUMENT, ...overtaken))
        return { name, problem: error.message };
      throw error;
    }
  };
  return { size: estimatedSize, run };
}
