// Every RPC in the descriptors, on both ports, with each kind of credential.
import { type DescMethod, fromJson, type JsonObject, toJsonString } from "@bufbuild/protobuf";
import { SignJWT } from "jose";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import * as api from "../../../src/common/api.js";
import { startTestServer, type TestServer } from "../../../src/testing/index.js";
import { bothPorts, connectTo, operatorToken, type Route, streamOf } from "../support.js";

const jwt = {
  jwtSecret: "s".repeat(32),
  jwtIssuer: "issuer",
  jwtAudience: "turnstore",
  jwtTenantClaim: "org",
};

const methods = Object.values(api).flatMap((value) =>
  typeof value === "object" && "kind" in value && value.kind === "service" ? value.methods : [],
) as DescMethod[];

const message = { role: "ROLE_USER", parts: [{ text: "intruder" }] };
const hers = { conversationId: "hers" };
const herRun = { ...hers, runId: "RUN" };

/** The least role; a request that aims at Alice's data; and what a stranger who may call it gets. */
type Row = [least: string, request: JsonObject, otherTenant: string, otherUser: string];

const missing = "CONVERSATION_NOT_FOUND";
const denied = "PERMISSION_DENIED";

// "OK" for a stranger means that the call worked on their own, empty, side. The test then looks for leaks.
const table: Record<string, Row> = {
  GetConversation: ["read", hers, missing, missing],
  ListConversations: ["read", { sessionId: "her-session" }, "OK", "OK"],
  GetChain: ["read", hers, missing, missing],
  BatchGetChains: ["read", { requests: [hers, hers] }, "OK", "OK"],
  GetMessage: ["read", { ...hers, messageId: "m1" }, missing, missing],
  ListMessages: ["read", hers, missing, missing],
  ListExchanges: ["read", hers, missing, missing],
  GetContext: ["read", { ...hers, format: "FORMAT_OPENAI_CHAT" }, missing, missing],
  Subscribe: ["read", { ...hers, fromBeginning: true, stopWhenCaughtUp: true }, missing, missing],
  WatchConversations: ["read", { fromBeginning: true }, "OK", "OK"],
  ExportConversation: ["read", hers, missing, missing],
  SearchMessages: ["read", {}, "OK", "OK"],
  GetUsage: ["read", { userId: "alice", groupBy: ["USAGE_GROUP_USER"] }, "OK", denied],
  GetState: ["read", hers, "OK", missing],
  GetSession: ["read", { sessionId: "her-session" }, "SESSION_NOT_FOUND", "SESSION_NOT_FOUND"],
  ListSessions: ["read", {}, "OK", "OK"],
  GetDocuments: ["read", { scope: hers, keys: ["key"] }, "OK", missing],
  ListDocuments: ["read", { scope: { userId: "alice" } }, "OK", denied],
  ListDocumentUsers: ["read", {}, "OK", "OK"],
  WriteDocuments: ["write", { scope: { userId: "alice" }, writes: [{ deletePrefix: "" }] }, "OK", denied],
  CreateConversation: ["write", { conversation: { id: "planted", userId: "alice" } }, "OK", denied],
  UpdateConversation: ["write", { ...hers, conversation: { title: "intruder" } }, missing, missing],
  DeleteConversation: ["write", hers, missing, missing],
  Purge: ["write", { userId: "alice" }, "OK", denied],
  Append: ["write", { ...hers, messages: [message] }, "OK", missing],
  AppendDelta: ["write", { ...hers, messageId: "m2", deltas: [{ text: "intruder" }] }, missing, missing],
  StreamAppend: ["write", { requests: [{ append: { ...hers, messages: [message] } }] }, "OK", "OK"],
  StartRun: ["write", { ...hers, ifBusy: "IF_BUSY_CANCEL" }, "OK", missing],
  RenewRun: ["write", herRun, missing, missing],
  EndRun: ["write", herRun, missing, missing],
  CancelRun: ["write", hers, missing, missing],
  SetHead: ["write", { ...herRun, messageId: "m1" }, missing, missing],
  ReplaceMessages: ["write", { ...hers, messages: [message], erase: true }, "OK", missing],
  UpdateMessage: ["write", { ...hers, message: { ...message, id: "m1" } }, missing, missing],
  RedactMessage: ["write", { ...hers, messageId: "m1" }, missing, missing],
  Branch: ["write", { ...hers, fromMessageId: "m1" }, missing, missing],
  ImportConversation: ["write", { conversation: { id: "planted", userId: "alice" } }, "OK", denied],
  UpdateState: ["write", { ...hers, changes: [{ incrementSequence: {} }] }, "OK", missing],
  PutSession: ["write", { session: { id: "her-session", fieldsJson: '{"a":1}' } }, "OK", "SESSION_NOT_FOUND"],
  DeleteSession: ["write", { sessionId: "her-session" }, "OK", "OK"],
  UploadAttachment: ["write", { userId: "alice" }, "OK", denied],
  DownloadAttachment: ["read", { attachmentId: "FILE" }, "ATTACHMENT_NOT_FOUND", "ATTACHMENT_NOT_FOUND"],
  GetAttachment: ["read", { attachmentId: "FILE" }, "ATTACHMENT_NOT_FOUND", "ATTACHMENT_NOT_FOUND"],
  ListUploads: ["read", { userId: "alice" }, "OK", denied],
  Sweep: ["admin", {}, "OK", denied],
  Check: ["admin", { tenant: "acme" }, denied, denied],
  Reindex: ["admin", { tenant: "acme" }, denied, denied],
  CreateKey: ["admin", { tenant: "acme", role: "KEY_ROLE_ADMIN" }, denied, denied],
  ListKeys: ["admin", {}, "OK", denied],
  RevokeKey: ["admin", { keyId: "KEY" }, "KEY_NOT_FOUND", denied],
  Backup: ["operator", {}, denied, denied],
};

let server: TestServer;
let runId: string;
let keyId: string;
let fileId: string;
let original: string;
const tokens: Record<string, string> = {};

const userToken = (sub: string, claims = {}) =>
  new SignJWT({ sub, org: "acme", iss: jwt.jwtIssuer, aud: jwt.jwtAudience, ...claims })
    .setProtectedHeader({ alg: "HS256" })
    .setExpirationTime("1h")
    .sign(Buffer.from(jwt.jwtSecret));

const clients = new Map<Route, ReturnType<typeof connectTo>>();

/** Makes the call, and returns its reason or "OK", with all that the caller was shown. */
async function attempt(port: Route, name: string, token: string | undefined, body = table[name]?.[1]) {
  const method = methods.find((each) => each.name === name) as DescMethod;
  const filled = JSON.stringify(body)
    .replace("RUN", runId)
    .replace("FILE", fileId)
    .replace('"KEY"', `"${keyId}"`);
  const request = fromJson(method.input, JSON.parse(filled));
  const done = new AbortController();
  const options = { signal: done.signal, headers: token ? { authorization: `Bearer ${token}` } : {} };
  const streamsIn = ["client_streaming", "bidi_streaming"].includes(method.methodKind);
  let shown = "";
  try {
    const result = await clients
      .get(port)
      ?.[method.localName](streamsIn ? streamOf(request) : request, options);
    for await (const response of Symbol.asyncIterator in result ? result : [result]) {
      shown += toJsonString(method.output, response);
      if (response.caughtUp) break;
    }
    return { outcome: "OK", shown };
  } catch (error) {
    const details = error
      .findDetails(api.ErrorDetailSchema)
      .map((each) => toJsonString(api.ErrorDetailSchema, each));
    return { outcome: error.metadata.get("turnstore-reason"), shown: shown + error.message + details };
  } finally {
    done.abort();
  }
}

/** All that tenant acme holds. */
async function snapshot(): Promise<string> {
  const reads = ["ExportConversation", "GetChain", "GetSession", "ListDocuments", "ListKeys"].map((name) =>
    attempt("main port", name, tokens.admin),
  );
  const all = await Promise.all([...reads, attempt("main port", "ListConversations", tokens.admin, {})]);
  expect(all.map(({ outcome }) => outcome)).toEqual(all.map(() => "OK"));
  return all.map(({ shown }) => shown).join("\n");
}

beforeAll(async () => {
  server = await startTestServer({ operatorToken, ...jwt });
  server.clock.advance(0);
  for (const port of bothPorts) clients.set(port, connectTo(server, port));
  const { READ, WRITE, ADMIN } = api.KeyRole;
  for (const [name, tenant, role] of [
    ["otherTenant", "rival", ADMIN],
    ["write", "acme", WRITE],
    ["admin", "acme", ADMIN],
    ["read", "acme", READ],
  ] as const) {
    const { key, token } = await server.client.admin.createKey({
      tenant,
      role,
      name: tenant === "acme" ? "private" : "",
    });
    tokens[name] = token;
    keyId = key?.id as string;
  }
  tokens.alice = await userToken("alice");
  tokens.readingAlice = await userToken("alice", { scope: "openid turnstore:read" });
  tokens.otherUser = await userToken("bob");

  const alice = connectTo(server, "main port", tokens.alice);
  await alice.putSession({ session: { id: "her-session", fieldsJson: '{"note":"private"}' } });
  fileId = (await alice.uploadAttachment(streamOf({ data: Buffer.from("a"), filename: "private" })))
    .attachmentId;
  ({ runId } = await alice.append(
    fromJson(api.AppendRequestSchema, {
      ...hers,
      create: { title: "private", sessionId: "her-session", assistant: "private" },
      messages: [
        { id: "m1", usage: { inputTokens: 1n }, role: "ROLE_USER", parts: [{ text: "private" }] },
        { id: "m2", role: "ROLE_ASSISTANT", status: "MESSAGE_STATUS_STREAMING" },
      ],
      stateChanges: [{ setVariable: { name: "private", valueJson: "1" } }],
    }),
  ));
  for (const scope of [hers, { userId: "alice" }])
    await alice.writeDocuments({ scope, writes: [{ put: { key: "key", metadataJson: '"private"' } }] });
  original = await snapshot();
});
afterAll(() => server.close());

test("the table has a row for each RPC, and no other", () => {
  expect(Object.keys(table).sort()).toEqual(methods.map(({ name }) => name).sort());
});

describe.each(bothPorts)("%s", (port) => {
  test.each(methods.map(({ name }) => name))("%s", async (name) => {
    const [least, , otherTenant, otherUser] = table[name] as Row;
    const outcomeFor = async (token?: string) => (await attempt(port, name, token)).outcome;
    const wrongSecret = tokens.admin?.replace(/.$/, (last) => (last === "0" ? "1" : "0"));
    for (const token of [undefined, "nonsense", wrongSecret])
      expect(await outcomeFor(token)).toBe("UNAUTHENTICATED");

    for (const reader of [tokens.read, tokens.readingAlice]) {
      expect(await outcomeFor(reader)).toBe(least === "read" ? "OK" : denied);
    }
    if (least === "read")
      expect((await attempt(port, name, tokens.alice)).shown).toMatch(/private|hers|"alice"/);
    if (least === "admin" || least === "operator") expect(await outcomeFor(tokens.write)).toBe(denied);
    if (least === "operator") expect(await outcomeFor(tokens.admin)).toBe(denied);

    for (const [stranger, expected] of [
      ["otherTenant", otherTenant],
      ["otherUser", otherUser],
    ] as const) {
      const { outcome, shown } = await attempt(port, name, tokens[stranger]);
      expect(outcome, stranger).toBe(expected);
      expect(shown, stranger).not.toMatch(new RegExp(`private|"userIds"|"conversationId":"hers"|${runId}`));
    }
    expect(await snapshot()).toBe(original);
    expect((await attempt(port, "Purge", tokens.otherTenant, { all: true })).outcome).toBe("OK");
  });

  test("only an admin purges a tenant", async () => {
    for (const token of [tokens.write, tokens.alice]) {
      expect((await attempt(port, "Purge", token, { all: true })).outcome).toBe(denied);
    }
    expect(await snapshot()).toBe(original);
  });

  test.each(["ListConversations", "ListSessions", "WatchConversations"])(
    "%s by another's user id shows nothing",
    async (name) => {
      const request = { userId: "alice", ...(name === "WatchConversations" && { fromBeginning: true }) };
      expect((await attempt(port, name, tokens.read, request)).shown).toMatch(/her/);
      expect((await attempt(port, name, tokens.otherUser, request)).shown).not.toMatch(/"her|private/);
    },
  );

  test("a user's token reaches no tenant documents, nor those of another's conversation", async () => {
    for (const name of ["GetDocuments", "ListDocuments", "WriteDocuments"]) {
      const aimedAt = (scope: JsonObject) => ({ ...table[name]?.[1], scope });
      expect((await attempt(port, name, tokens.alice, aimedAt({ tenant: true }))).outcome).toBe(denied);
      expect((await attempt(port, name, tokens.otherUser, aimedAt(hers))).outcome).toBe(missing);
    }
    const forBob = { scope: hers, writes: [{ delete: "key" }], create: { userId: "bob" } };
    expect((await attempt(port, "WriteDocuments", tokens.write, forBob)).outcome).toBe(denied);
    expect(await snapshot()).toBe(original);
  });

  test("a user cannot join another's session, or give a conversation away", async () => {
    const joining = { conversation: { id: "joined", sessionId: "her-session", assistant: "spy" } };
    expect((await attempt(port, "CreateConversation", tokens.otherUser, joining)).outcome).not.toBe("OK");
    const giving = { ...hers, conversation: { userId: "bob" } };
    expect((await attempt(port, "UpdateConversation", tokens.alice, giving)).outcome).toBe(denied);
    expect(await snapshot()).toBe(original);
  });
});
