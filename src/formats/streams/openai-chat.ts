import type { Input } from "../input.js";
import { isObject, type Json, type JsonObject, object, objectsIn, stringifyJson } from "../json.js";
import {
  type Accumulator,
  type Batch,
  belongs,
  CONTENT,
  end,
  fail,
  nextRun,
  RESPONSE,
  type Run,
} from "./accumulator.js";
import type { Path } from "./patch.js";

interface State {
  /** The last block of the content, the last piece of a Mistral thinking block, and the last reasoning detail. */
  block: Run;
  thought: Run;
  detail: Run;
  /** The latest call under each index that the provider has used. */
  calls: Record<number, { position: number; id?: string }>;
  callCount: number;
  /** Whether the last delta named a role. */
  hadRole: boolean;
}

/** Where compatible servers put reasoning. */
const REASONING_FIELDS = ["reasoning_content", "reasoning", "reasoning_text"];
/** Members of a delta that a whole message does not have. */
const STREAM_ONLY = ["role", "index", "channel", "token_id"];
/** The member that holds the text of each kind of reasoning detail that comes in pieces. */
const DETAIL_TEXT = new Map([
  ["reasoning.text", "text"],
  ["reasoning.summary", "summary"],
]);

function take(event: Input, batch: Batch<State>): void {
  const { patch, progress, state } = batch;
  const choices = event.get("choices").items;
  // Of several choices the first is stored, as with a whole response.
  const choice = choices.find((each) => each.get("index").count() === 0n);
  if (choice) {
    // Some proxies change the id with every chunk, so it counts only where a role begins a message.
    const hasRole = choice.get("delta").get("role").present;
    const begins = progress.stage === "new" || (hasRole && !state.hadRole);
    if (begins && !belongs(progress, event, event.get("id").text)) return;
    state.hadRole = hasRole;
    takeDelta(choice.get("delta"), batch);
  }
  const usage = [event, event.get("x_groq"), ...choices]
    .map((holder) => holder.get("usage"))
    .find((u) => u.present);
  patch.set([RESPONSE, "usage"], usage?.object());
  if (event.get("choices").isList) {
    for (const key of ["id", "model"]) patch.set([RESPONSE, key], event.get(key).text || undefined);
  }

  const reason = choice?.get("finish_reason").text || undefined;
  patch.set([RESPONSE, "finish_reason"], reason);
  // Some servers give no finish reason, and SDKs keep `[DONE]` to themselves. The usage chunk comes last.
  const lastChunk = usage && choices.length === 0 && progress.stage === "open";
  if (event.get("error").present) fail(batch, event.get("error"));
  else if (event.get("object").text === "error" || reason === "error") fail(batch, event);
  else if (reason || lastChunk) end(progress);
}

function takeDelta(delta: Input, batch: Batch<State>): void {
  const { patch, live } = batch;
  // OpenRouter sends the same reasoning in two fields, and readers should see it once.
  const details = delta.get("reasoning_details").items.map((detail) => takeDetail(detail, batch));
  live.add(
    "reasoning",
    "reasoning",
    REASONING_FIELDS.map((key) => delta.get(key).text).find(Boolean) ?? details.join(""),
  );

  for (const key of delta.present ? delta.object().keys() : []) {
    const member = delta.get(key);
    if (!member.present || STREAM_ONLY.includes(key) || key === "reasoning_details") continue;
    if (key === "content") takeContent(member, batch);
    else if (key === "tool_calls") for (const call of member.list()) takeCall(call, batch);
    else if (key === "function_call") takeTool([CONTENT, key], "call", undefined, member, batch);
    else if (key === "audio") takeAudio(member, batch);
    else if (key === "refusal" || REASONING_FIELDS.includes(key)) {
      patch.append([CONTENT, key], member.string() || undefined);
      if (key === "refusal") live.add(key, "text", member.text);
    } else if (member.isList) for (const item of member.items) patch.push([CONTENT, key], item.value);
    else if (isObject(member.value)) patch.merge([CONTENT, key], member.value);
    else patch.set([CONTENT, key], member.value);
  }
}

/** Content is kept as blocks, because Mistral mixes strings with lists of them. */
function takeContent(content: Input, batch: Batch<State>): void {
  const { patch, live, state } = batch;
  if (content.text !== undefined) {
    takeText(content.text, batch);
    return;
  }
  if (!content.isList) content.expected("a string or a list of blocks");
  for (const block of content.items) {
    const type = block.get("type").text;
    if (type === "text") {
      takeText(block.get("text").string(), batch);
      continue;
    }
    state.block = nextRun(state.block, type === "thinking" ? type : undefined);
    const path = [CONTENT, "content", state.block.position];
    const pieces = block.get("thinking");
    patch.merge(path, block.object(), pieces.isList ? ["thinking"] : []);
    for (const piece of pieces.items) {
      const { text } = piece.get("text");
      state.thought = nextRun(state.thought, text === undefined ? undefined : "text");
      const piecePath = [...path, "thinking", state.thought.position];
      patch.merge(piecePath, piece.object(), ["text"]);
      patch.append([...piecePath, "text"], text);
      live.add("reasoning", "reasoning", text);
    }
  }
}

function takeText(text: string, { patch, live, state }: Batch<State>): void {
  if (text === "") return;
  const before = state.block;
  state.block = nextRun(before, "text");
  const path = [CONTENT, "content", state.block.position];
  if (state.block !== before) patch.set([...path, "type"], "text");
  patch.append([...path, "text"], text);
  live.add("text", "text", text);
}

/** Returns the detail's text. An index does not tell details apart, since OpenRouter often gives 0 for all. */
function takeDetail(detail: Input, { patch, state }: Batch<State>): string {
  const type = detail.get("type").text ?? "";
  const textKey = DETAIL_TEXT.get(type);
  const text = textKey && detail.get(textKey).text;
  state.detail = nextRun(state.detail, textKey && `${type} ${detail.get("index").count()}`);
  const path = [CONTENT, "reasoning_details", state.detail.position];
  for (const [key, value] of detail.object()) {
    if (key === textKey) patch.append([...path, key], text);
    else patch.set([...path, key], value ?? undefined);
  }
  // A signature closes the text that it covers.
  if (detail.get("signature").text) state.detail = { position: state.detail.position };
  return text ?? "";
}

function takeCall(call: Input, batch: Batch<State>): void {
  const { patch, state } = batch;
  const toolKey = call.get("custom").present ? "custom" : "function";
  const tool = call.get(toolKey);
  const id = call.get("id").text || undefined;
  const index = call.get("index").present ? Number(call.get("index").count()) : undefined;
  state.calls ??= {};
  let known = state.calls[index ?? 0];
  // Some servers give every call the same index, or none.
  const isAnother = tool.get("name").text && (id ? known?.id && id !== known.id : index === undefined);
  if (!known || isAnother) {
    known = { position: state.callCount ?? 0 };
    state.callCount = known.position + 1;
    state.calls[index ?? 0] = known;
    patch.set([CONTENT, "tool_calls", known.position, "type"], toolKey);
  }
  const path = [CONTENT, "tool_calls", known.position];
  if (id && !known.id) patch.set([...path, "id"], id);
  known.id ??= id;
  patch.merge(path, call.object(), ["index", "id", "type", toolKey]);
  if (tool.present) takeTool([...path, toolKey], known.position, known.id, tool, batch);
}

function takeTool(
  path: Path,
  block: string | number,
  id: string | undefined,
  tool: Input,
  { patch, live }: Batch<State>,
): void {
  const name = tool.get("name").text || undefined;
  patch.set([...path, "name"], name);
  if (name && !live.isOpen(block)) live.beginCall(block, id, name);
  const key = path.at(-1) === "custom" ? "input" : "arguments";
  const given = tool.get(key);
  // Some compatible servers give the arguments as an object.
  const text = given.text ?? (given.present ? stringifyJson(given.object()) : "");
  patch.append([...path, key], text);
  live.addArguments(block, text);
}

function takeAudio(audio: Input, { patch, progress }: Batch<State>): void {
  const pieces = ["data", "transcript"];
  patch.merge([CONTENT, "audio"], audio.object(), pieces);
  for (const key of pieces) patch.append([CONTENT, "audio", key], audio.get(key).text);
  // Audio may end with its expiry, and no finish reason.
  if (audio.get("expires_at").present && audio.object().size === 1) {
    patch.set([RESPONSE, "finish_reason"], "stop");
    end(progress);
  }
}

/** Each piece of audio is base64 by itself, and a decoder stops at the first one that ends in padding. */
function joinAudio(audio: Json | undefined): void {
  if (!isObject(audio)) return;
  const data = audio.get("data");
  if (typeof data !== "string" || !/=[^=]/.test(data)) return;
  const pieces = data.split(/=+/).map((piece) => Buffer.from(piece, "base64"));
  audio.set("data", Buffer.concat(pieces).toString("base64"));
}

function assemble(response: JsonObject, content: Json | undefined): JsonObject {
  const message = new Map([
    ...object({ role: "assistant", content: null, refusal: null }),
    ...(isObject(content) ? content : []),
  ]);
  const [first, ...others] = objectsIn(message.get("content"));
  if (first?.get("type") === "text" && others.length === 0) message.set("content", first.get("text") ?? "");
  joinAudio(message.get("audio"));
  return response.set("choices", [object({ message, finish_reason: response.get("finish_reason") })]);
}

export const openAiChatStream: Accumulator<State> = { take, assemble, endsAtDone: true };
