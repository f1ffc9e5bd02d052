import { type DescMessage, fromJson, type JsonValue, type MessageShape } from "@bufbuild/protobuf";
import {
  AttachmentChunkSchema,
  type Document,
  DocumentSchema,
  type DocumentScope,
  DocumentScopeSchema,
  type ImportConversationRequest,
  ImportConversationRequestSchema,
  type Session,
  SessionSchema,
  UsageTotalsSchema,
} from "../../common/api.js";
import { fileVersion } from "../../common/export.js";
import { jsonFault } from "../../domain/json-fault.js";

type Fields = Record<string, JsonValue>;

export interface ScopedDocument {
  scope: DocumentScope;
  document: Document;
}

/** Reads one line of the `turnstore` file format. */
export function readTurnstore({
  turnstore: version,
  ...line
}: Fields):
  | { session: Session }
  | ScopedDocument
  | { skipped: true }
  | { request: ImportConversationRequest } {
  if (version !== fileVersion) {
    const newer = typeof version === "number" && version > fileVersion;
    throw new Error(
      newer
        ? `turnstore: the file is of version ${version}, and this Turnstore reads version ${fileVersion}; upgrade it`
        : `turnstore: must be ${fileVersion}, the version of the file format`,
    );
  }
  if (line.session !== undefined) {
    refuseOthers(line, "session", ["session"]);
    return { session: decode(SessionSchema, line.session, "session") };
  }
  if (line.document !== undefined) {
    refuseOthers(line, "document", ["scope", "document"]);
    const scope = decode(DocumentScopeSchema, line.scope ?? {}, "scope");
    if (scope.conversationId) throw new Error("scope: a conversation's documents belong on its own line");
    return { scope, document: decode(DocumentSchema, line.document, "document") };
  }
  // These lines are for the user to read. Conversations bring their own usage and files.
  for (const [key, kind, schema] of [
    ["usage", "usage report", UsageTotalsSchema],
    ["uploadChunk", "file", AttachmentChunkSchema],
  ] as const) {
    if (line[key] === undefined) continue;
    refuseOthers(line, kind, [key]);
    decode<DescMessage>(schema, line[key], key);
    return { skipped: true };
  }
  return { request: decode(ImportConversationRequestSchema, line, "") };
}

function refuseOthers(line: Fields, kind: string, keys: string[]): void {
  const stray = Object.keys(line).find((key) => !keys.includes(key));
  if (stray !== undefined) throw new Error(`${stray}: does not belong on a ${kind}'s line`);
}

function decode<Desc extends DescMessage>(schema: Desc, json: JsonValue, path: string): MessageShape<Desc> {
  try {
    return fromJson(schema, json);
  } catch (error) {
    throw jsonFault(schema, json, path) ?? error;
  }
}
