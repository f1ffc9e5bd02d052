import { hash } from "node:crypto";
import { create, type DescMessage, type MessageShape } from "@bufbuild/protobuf";
import { type Conversation, ConversationSchema, ErrorReason } from "../../common/api.js";
import { checkOptionalId } from "../../domain/checks.js";
import { fieldError, quote } from "../../domain/errors.js";
import type { Preconditions } from "../../domain/preconditions.js";
import { type Outcome, OutcomeSchema } from "../../domain/records.js";
import { pathOf, type Setting, settingsNamed, withSettings } from "../../domain/settings.js";
import { uidKeys } from "../../storage/layout.js";
import { decode, encode } from "../../wire/index.js";
import { Tree } from "../tree/tree.js";
import type { View } from "../tree/view.js";
import type { Draft } from "./draft.js";

const KEPT_LENGTH = 4096;
const CHAIN_IDS = "message_ids";

/** A request id, with a digest that tells a retry from another request that reuses the id. */
export interface RequestIdentity<Response extends DescMessage> {
  readonly requestId: string;
  readonly digest: string;
  readonly response: Response;
  /** The response's `message_ids` are a whole chain, which the outcome need not repeat. */
  readonly idsAreChain?: boolean;
}

/** The RPC's name is part of the digest, because requests to two RPCs may have the same bytes. */
export const digestOf = (method: { readonly name: string }, sha256: string): string =>
  sha256.slice(0, 12) + method.name;

/** A retry with other preconditions is still the same request. */
const WITHOUT_CONDITIONS = { expectedHeadId: undefined, expectedVersion: undefined, expectedUid: undefined };

export function identityOf<Request extends DescMessage, Response extends DescMessage>(
  method: { readonly name: string; readonly input: Request; readonly output: Response },
  request: MessageShape<Request> & Preconditions & { readonly requestId: string },
): RequestIdentity<Response> {
  const { requestId } = request;
  if (!requestId) return { requestId, digest: "", response: method.output };
  checkOptionalId("request_id", requestId);
  const conditional =
    (request.expectedHeadId ?? request.expectedVersion ?? request.expectedUid) !== undefined;
  const content = encode(method.input, conditional ? { ...request, ...WITHOUT_CONDITIONS } : request);
  return {
    requestId,
    digest: digestOf(method, hash("sha256", content, "base64url")),
    response: method.output,
  };
}

export function checkSameRequest(
  { requestId, digest }: { requestId: string; digest: string },
  earlierDigest: string,
): void {
  if (digest === earlierDigest) return;
  const problem = `${quote(requestId)} was used for a request with other content; give each request its own`;
  throw fieldError(ErrorReason.REQUEST_ID_REUSED, "request_id", problem);
}

/** The first outcome of this request, if it has been here before. */
export async function earlierOutcome<Response extends DescMessage>(
  view: View,
  { requestId, digest, response }: RequestIdentity<Response>,
): Promise<MessageShape<Response> | undefined> {
  const [payload] = requestId ? await view.expectAbsent([uidKeys.outcome(view.head.uid, requestId)]) : [];
  if (!payload) return undefined;
  const outcome = decode(OutcomeSchema, payload);
  checkSameRequest({ requestId, digest }, outcome.digest);
  const earlier = restored(decode(response, outcome.response), view.head.uid);
  if (outcome.omitted.includes(CHAIN_IDS))
    return { ...earlier, messageIds: await chainIds(view, earlier as Position) };
  const conversation = conversationIn(earlier);
  if (!conversation || outcome.omitted.length === 0) return earlier;
  return {
    ...earlier,
    conversation: withSettings(conversation, await view.settings(), settingsNamed(outcome.omitted)),
  };
}

const conversationIn = (response: object): Conversation | undefined =>
  (response as { conversation?: Conversation }).conversation;

/** The version that a write's response reports. */
export const versionOf = (response: object): bigint =>
  ((conversationIn(response) ?? response) as { version?: bigint }).version ?? 0n;

interface Position {
  uid?: string;
  headId?: string;
  messageIds?: string[];
}

/** Leaves out what would be stored twice: the uid, which is in the key, and a message id that is the head's. */
function shortened<Response extends object>(response: Response): Response {
  const { uid, headId, messageIds } = response as Position;
  return { ...response, uid: uid && "", messageIds: messageIds?.map((id) => (id === headId ? "" : id)) };
}

function restored<Response extends object>(response: Response, uid: string): Response {
  const position = response as Position;
  if (position.uid !== undefined) position.uid = uid;
  position.messageIds &&= position.messageIds.map((id) => id || (position.headId ?? ""));
  return response;
}

/** The ids of the chain that ends at a stored response's only id. Empty if an erase has removed that chain. */
async function chainIds(view: View, { messageIds: [last = ""] = [] }: Position): Promise<string[]> {
  const tree = new Tree(view);
  const leaf = (await tree.find(last))?.node;
  const ids: string[] = [];
  if (leaf)
    for await (const records of tree.read(leaf, { from: 1, to: leaf.depth }))
      for (const { node } of records) ids.push(node.id);
  return ids;
}

/** Not kept in an outcome: large settings would be stored again at each update, and a summary would outlive an erase. */
function omittedFrom({ summary, metadataJson, providerFields }: Conversation): Setting[] {
  const names: Setting[] = summary ? ["summary"] : [];
  if (metadataJson.length > KEPT_LENGTH) names.push("metadataJson");
  if (providerFields.some(({ json }) => json.length > KEPT_LENGTH)) names.push("providerFields");
  return names;
}

export function saveOutcome<Response extends DescMessage>(
  draft: Draft,
  { requestId, digest, response: schema, idsAreChain }: RequestIdentity<Response>,
  response: MessageShape<Response>,
): void {
  const conversation = conversationIn(response);
  const omitted = conversation ? omittedFrom(conversation) : [];
  const { messageIds = [] } = response as Position;
  const omitsIds = idsAreChain && messageIds.length > 1;
  const kept = conversation
    ? { ...response, conversation: withSettings(conversation, create(ConversationSchema), omitted) }
    : shortened(omitsIds ? { ...response, messageIds: messageIds.slice(-1) } : response);
  const outcome: Outcome = {
    $typeName: "turnstore.store.v1.Outcome",
    digest,
    response: encode(schema, kept),
    omitted: omitsIds ? [CHAIN_IDS] : omitted.map(pathOf),
  };
  draft.batch.put(uidKeys.outcome(draft.head.uid, requestId), encode(OutcomeSchema, outcome));
}
