import { Format, IfBusy, Role, UsageGroup } from "../../src/common/api.js";
import { assistant, call, change, live, part, result, words } from "../behaviour/messages.js";
import { collect, streamOf } from "./harness/api.js";
import { type Step, testOvertaking } from "./harness/overtaking.js";
import { said } from "./harness/replicas.js";

const conversationId = "c";
const scope = { conversationId };
const once = { conversationId, requestId: "r" };
const media = (source: object, more = {}) => [part("media", { source, ...more })];
const file = (fill: string) =>
  media({ case: "data", value: Buffer.alloc(70_000, fill) }, { mediaType: "image/png" });
const put = (key: string, more = {}) => ({ put: { key, value: Buffer.from(key), ...more } });
const increment = change("incrementSequence");
const history = [
  said("a", { id: "a" }),
  call("t", { id: "b" }),
  result("t", { id: "c" }),
  assistant("d", { id: "d", usage: { outputTokens: 1n } }),
  { id: "e", role: Role.USER, parts: file("e") },
];

const remove: Step = (api) => api.deleteConversation(scope);
const exported =
  (conversationId: string): Step =>
  (api) =>
    collect(api.exportConversation({ conversationId }));

testOvertaking("a history", {
  async setUp(api) {
    const create = { summary: "so far", summaryThroughId: "a" };
    await api.append({
      conversationId,
      messages: history,
      create,
      stateChanges: [increment],
      documents: [put("one")],
    });
    // It keeps some of the messages after a deletion.
    await api.branch({ conversationId, newConversationId: "twig", fromMessageId: "d" });
  },
  views: [
    exported("c"),
    exported("new"),
    // Two redactions may reach a branch as one version, so only its messages are compared.
    async (api) => (await api.listMessages({ conversationId: "twig" })).messages,
  ],
  reads: {
    GetConversation: (api) => api.getConversation(scope),
    GetChain: (api) => api.getChain(scope),
    "GetChain to a leaf": (api) => api.getChain({ conversationId, leafId: "d" }),
    GetMessage: (api) => api.getMessage({ conversationId, messageId: "e" }),
    ListMessages: (api) => api.listMessages(scope),
    "ListMessages by parent": (api) => api.listMessages({ conversationId, parentId: "a" }),
    ListExchanges: (api) => api.listExchanges(scope),
    GetContext: (api) => api.getContext({ conversationId, format: Format.ANTHROPIC }),
    GetState: (api) => api.getState(scope),
    GetDocuments: (api) => api.getDocuments({ scope, keys: ["one", "two"] }),
    // Its version is the one at which the read began, so the document may be newer.
    async "GetDocuments of one key"(api) {
      const { uid, documents } = await api.getDocuments({ scope, keys: ["one"] });
      return { exists: uid !== "", documents };
    },
    ListDocuments: (api) => api.listDocuments({ scope }),
    "GetChain of a branch": (api) => api.getChain({ conversationId: "twig" }),
    "GetContext of a branch": (api) => api.getContext({ conversationId: "twig", format: Format.ANTHROPIC }),
  },
  writes: {
    CreateConversation: (api) => api.createConversation({ requestId: "r", conversation: { id: "c" } }),
    UpdateConversation: (api) =>
      api.updateConversation({ ...once, conversation: { summary: "new", summaryThroughId: "d" } }),
    Append: (api) => api.append({ ...once, messages: [said("f", { id: "f" })] }),
    "Append under a parent": (api) =>
      api.append({ ...once, messages: [said("f", { id: "f", parentId: "d" })] }),
    "Append of a file": (api) =>
      api.append({ ...once, messages: [{ id: "f", role: Role.USER, parts: file("e") }] }),
    "Append of a live reply": (api) => api.append({ ...once, messages: [live("f")] }),
    StartRun: (api) => api.startRun(once),
    SetHead: (api) => api.setHead({ ...once, messageId: "d" }),
    ReplaceMessages: (api) =>
      api.replaceMessages({ ...once, messages: [history[0], said("f", { id: "f" })] }),
    "ReplaceMessages that erases": (api) =>
      api.replaceMessages({ ...once, messages: history.slice(0, 4), erase: true }),
    UpdateMessage: (api) => api.updateMessage({ ...once, message: { id: "e", parts: file("updated") } }),
    RedactMessage: (api) => api.redactMessage({ ...once, messageId: "d", parts: [part("text", "gone")] }),
    Branch: (api) => api.branch({ ...once, newConversationId: "new", copyState: true, copyDocuments: true }),
    "Branch of a branch": (api) =>
      api.branch({ conversationId: "twig", requestId: "r", newConversationId: "new" }),
    "UpdateMessage in a branch": (api) =>
      api.updateMessage({
        conversationId: "twig",
        requestId: "r",
        message: { id: "d", labels: { good: "yes" } },
      }),
    "RedactMessage in a branch": (api) =>
      api.redactMessage({ conversationId: "twig", requestId: "r", messageId: "a" }),
    DeleteConversation: remove,
    UpdateState: (api) => api.updateState({ ...once, changes: [increment] }),
    WriteDocuments: (api) =>
      api.writeDocuments({ scope, requestId: "r", writes: [{ ...put("three"), expectedVersion: 0n }] }),
  },
  overtakers: {
    "a deletion": [remove],
    "another conversation of that id": [
      remove,
      (api) =>
        api.append({ conversationId, messages: [said("other", { id: "d" })], documents: [put("two")] }),
    ],
    "an erase": [
      (api) => api.replaceMessages({ conversationId, messages: history.slice(0, 4), erase: true }),
    ],
    "a redaction": [(api) => api.redactMessage({ conversationId, messageId: "e" })],
    "a redaction that a branch shares": [(api) => api.redactMessage({ conversationId, messageId: "d" })],
    "a write of everything": [
      (api) =>
        api.append({
          conversationId,
          messages: [said("g", { id: "g", parentId: "a" })],
          stateChanges: [increment],
          documents: [put("one", { value: Buffer.from("changed") }), put("two")],
        }),
    ],
  },
});

const reply = { conversationId, messageId: "live" };
const finish: Step = (api) =>
  api.appendDelta({ ...reply, index: 2, deltas: words("c"), finish: { usage: { outputTokens: 3n } } });
const cancel: Step = (api) => api.cancelRun({ conversationId, requestId: "cancel" });
const spend: Step = (api) => api.getUsage({ groupBy: [UsageGroup.USER] });

testOvertaking("a live reply", {
  async setUp(api) {
    const { runId } = await api.append({ conversationId, messages: [history[0], live("live")] });
    await api.appendDelta({ ...reply, deltas: words("a") });
    await api.appendDelta({ ...reply, index: 1, deltas: words("b") });
    return runId;
  },
  views: [exported("c"), spend],
  reads: {
    GetChain: (api) => api.getChain(scope),
    GetMessage: (api) => api.getMessage(reply),
    ListMessages: (api) => api.listMessages(scope),
    ListExchanges: (api) => api.listExchanges(scope),
    GetContext: (api) => api.getContext({ conversationId, format: Format.ANTHROPIC }),
  },
  writes: {
    AppendDelta: (api) => api.appendDelta({ ...reply, index: 2, deltas: words("c") }),
    "AppendDelta that finishes": finish,
    RenewRun: (api, runId) => api.renewRun({ ...once, runId }),
    EndRun: (api, runId) => api.endRun({ ...once, runId }),
    CancelRun: (api) => api.cancelRun(once),
    "Append that cancels": (api) =>
      api.append({ ...once, ifBusy: IfBusy.CANCEL, messages: [said("f", { id: "f" })] }),
    Branch: (api) => api.branch({ ...once, newConversationId: "new" }),
  },
  overtakers: {
    "its finish": [finish],
    "a cancel": [cancel],
    "a cancel and an erase": [
      cancel,
      (api) => api.replaceMessages({ conversationId, messages: [history[0]], erase: true }),
    ],
    "a deletion": [remove],
  },
});

const ann = { userId: "ann" };
const upload: Step = (api) => api.uploadAttachment(streamOf([{ ...ann, data: Buffer.alloc(70_000, "e") }]));
const download: Step = async (api, attachmentId) =>
  Buffer.concat((await collect(api.downloadAttachment({ attachmentId }))).map(({ data }) => data));
const session: Step = (api) => api.getSession({ sessionId: "s" });
const documents: Step = (api) => api.listDocuments({ scope: ann });

// Purge and GetSession are left out: they span several conversations, and so are not atomic.
testOvertaking("a user's data", {
  async setUp(api) {
    await api.append({
      conversationId,
      messages: history,
      create: { ...ann, sessionId: "s", assistant: "first" },
    });
    await api.writeDocuments({ scope: ann, writes: [put("one"), put("two")] });
    const { message } = await api.getMessage({ conversationId, messageId: "e", mediaByReference: true });
    return message.parts[0].kind.value.source.value;
  },
  views: [exported("c"), exported("new"), spend, session, documents, download],
  reads: {
    GetUsage: spend,
    ListDocuments: documents,
    GetDocuments: (api) => api.getDocuments({ scope: ann, keys: ["one", "two"] }),
    GetAttachment: (api, attachmentId) => api.getAttachment({ attachmentId }),
    DownloadAttachment: download,
    ListConversations: (api) => api.listConversations(ann),
  },
  writes: {
    UploadAttachment: upload,
    "Append by reference": (api, id) =>
      api.append({
        conversationId: "new",
        requestId: "r",
        create: ann,
        messages: [{ id: "f", role: Role.USER, parts: media({ case: "attachmentId", value: id }) }],
      }),
    "Append of a member": (api) =>
      api.append({
        conversationId: "new",
        requestId: "r",
        create: { ...ann, sessionId: "s", assistant: "second" },
        messages: [history[0], history[3]],
      }),
    "a change of owner": (api) => api.updateConversation({ ...once, conversation: { userId: "bo" } }),
    WriteDocuments: (api) =>
      api.writeDocuments({
        scope: ann,
        requestId: "r",
        writes: [{ ...put("three"), expectedVersion: 0n }, { delete: "one" }],
      }),
    DeleteSession: (api) => api.deleteSession({ sessionId: "s" }),
  },
  overtakers: {
    "a sweep alone": [],
    "a deletion": [remove],
    "an upload of the same file": [upload],
    "a write of documents": [
      (api) => api.writeDocuments({ scope: ann, writes: [{ delete: "two" }, put("four")] }),
    ],
  },
});
