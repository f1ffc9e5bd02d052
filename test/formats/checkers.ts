import { Format, Target } from "../../src/common/api.js";

// Each provider's rules for a request, over plain JSON. Nothing here comes from src/formats.

const blocksOf = (content) =>
  typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []);
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const repeats = (values) => new Set(values).size < values.length;
function holdsObject(text) {
  try {
    return isObject(JSON.parse(text));
  } catch {
    return false;
  }
}
const TOOL_NAME = /^[a-zA-Z0-9_-]+$/;

function openAiChat({ messages }, must) {
  const allowed = {
    system: ["text"],
    developer: ["text"],
    user: ["text", "image_url", "input_audio", "file"],
    assistant: ["text", "refusal"],
    tool: ["text"],
  };
  let open = [];
  for (const message of messages) {
    must(message.role in allowed, "a known role");
    must(
      blocksOf(message.content).every(({ type }) => allowed[message.role]?.includes(type)),
      "parts that the role takes",
    );
    const needsContent = message.role !== "assistant" || !(message.tool_calls || message.audio);
    must(!needsContent || blocksOf(message.content).length > 0, "content");
    if (message.role === "tool") {
      must(open.includes(message.tool_call_id), "a call before each tool message");
      open = open.filter((id) => id !== message.tool_call_id);
      continue;
    }
    must(open.length === 0, "a tool message right after each call");
    must(message.tool_calls?.length !== 0, "no empty tool_calls");
    open = (message.tool_calls ?? []).map(({ id }) => id);
    must(!repeats(open), "distinct ids in one message");
    for (const call of message.tool_calls ?? []) {
      must(call.id.length > 0 && call.id.length <= 40, "a call id of 1 to 40 characters");
      must(TOOL_NAME.test(call[call.type].name), "a plain tool name");
      must(call.type === "custom" || typeof call.function.arguments === "string", "arguments as a string");
      must(
        call.type === "custom" || holdsObject(call.function.arguments),
        "arguments that are a JSON object",
      );
    }
  }
  must(open.length === 0, "a tool message right after each call");
}

function openAiResponses({ input }, must) {
  const calls = input.filter(({ type }) => type === "function_call" || type === "custom_tool_call");
  must(!repeats(calls.map(({ call_id }) => call_id)), "unique call ids");
  must(!repeats(input.flatMap(({ id }) => id ?? [])), "unique item ids");
  const open = new Map();
  for (const [index, item] of input.entries()) {
    if (calls.includes(item)) {
      must(item.call_id.length > 0 && item.call_id.length <= 64, "a call id of 1 to 64 characters");
      must(TOOL_NAME.test(item.name), "a plain tool name");
      open.set(item.call_id, `${item.type}_output`);
    } else if (/^(function|custom_tool|computer|shell|apply_patch)_call_output$/.test(item.type)) {
      must(open.get(item.call_id) === item.type, "a call before each output");
      open.delete(item.call_id);
    } else if (item.type === "tool_search_call" && input[index + 1]?.type === "function_call_output") {
      open.set(item.call_id, "function_call_output");
    } else if (/^(computer|shell|apply_patch)_call$/.test(item.type)) {
      open.set(item.call_id, `${item.type}_output`);
    } else if (item.type === "reasoning") {
      must(item.status !== null, "no null status on reasoning");
      const next = input[index + 1];
      must(item.id && Array.isArray(item.summary), "an id and a summary on reasoning");
      must(
        next && (next.role ?? "assistant") === "assistant" && !next.type?.endsWith("call_output"),
        "an item after reasoning",
      );
    } else if ((item.type ?? "message") === "message") {
      must(item.role === "assistant" || open.size === 0, "outputs before the next message");
      const types =
        item.role === "assistant" ? ["output_text", "refusal"] : ["input_text", "input_image", "input_file"];
      must(
        typeof item.content === "string" || item.content.every(({ type }) => types.includes(type)),
        "parts that the role takes",
      );
    }
  }
  must(open.size === 0, "an output for each call");
}

function anthropic({ system, messages, tools }, must) {
  const turns = [];
  for (const { role, content } of messages) {
    must(["user", "assistant", "system"].includes(role), "a known role");
    must(blocksOf(content).length > 0, "content");
    if (turns.at(-1)?.role === role) turns.at(-1).blocks.push(...blocksOf(content));
    else turns.push({ role, blocks: [...blocksOf(content)] });
  }
  const compactions = turns
    .flatMap(({ blocks }) => blocks)
    .filter(({ type, signature }) => type === "compaction" && signature);
  must(
    compactions.every((block) => block === turns[0].blocks[0]),
    "a signed compaction block only first",
  );
  must(
    turns.length === 0 || turns[0].role === "user" || turns[0].blocks[0].type === "compaction",
    "a user message first",
  );
  must(
    blocksOf(system).every(({ type }) => type === "text"),
    "only text in system",
  );
  const top = [...blocksOf(system), ...turns.flatMap(({ blocks }) => blocks)];
  const all = [
    ...top,
    ...top.flatMap((block) =>
      block.type === "tool_result" && Array.isArray(block.content) ? block.content : [],
    ),
  ];
  must(
    all.every(({ type, text }) => type !== "text" || text.trim() !== ""),
    "no empty text",
  );
  must(
    [...all, ...(tools ?? [])].filter((block) => block.cache_control).length <= 4,
    "four cache marks at most",
  );
  const ttls = [...(tools ?? []), ...top].flatMap(({ cache_control }) =>
    cache_control ? (cache_control.ttl ?? "5m") : [],
  );
  must(!/5m.*1h/.test(ttls.join()), "longer cache marks first");
  must(
    all.every((block) => !(block.status && "is_error" in block)),
    "status or is_error, not both",
  );
  must(!repeats(all.filter(({ type }) => type === "tool_use").map(({ id }) => id)), "unique call ids");
  must(
    all.every(({ caller }) => caller !== null),
    "no null caller",
  );
  const hosted = new Set();
  for (const { role, blocks } of turns) {
    const answers = blocks.some(({ type }) => type === "tool_result");
    must(role !== "user" || answers || hosted.size === 0, "a server tool's result within its turn");
    for (const { type, id, tool_use_id } of blocks) {
      if (type === "server_tool_use" || type === "mcp_tool_use") hosted.add(id);
      else if (tool_use_id && type !== "tool_result")
        must(hosted.delete(tool_use_id), "a server tool's call before its result");
    }
  }
  let open = [];
  const running = new Set();
  for (const [index, { role, blocks }] of turns.entries()) {
    must(role !== "system" || turns[index - 1]?.role === "user", "inline system only after a user message");
    must(
      role !== "system" || turns[index + 1]?.role !== "user",
      "inline system only before a reply, or last",
    );
    const given = blocks.filter(({ type }) => type === "tool_result");
    const results = given.filter(({ tool_use_id }) => !running.delete(tool_use_id));
    for (const { status, tool_use_id } of given) if (status === "running") running.add(tool_use_id);
    must(role === "user" || results.length === 0, "results in a user message");
    must(
      results
        .map((block) => block.tool_use_id)
        .sort()
        .join() === open.sort().join(),
      "one result for each call, in the next message",
    );
    must(
      given.every((block, at) => blocks[at] === block),
      "results before text",
    );
    must(
      results.every((block) => !block.is_error || block.content?.length > 0),
      "content in an error result",
    );
    must(
      results.every(
        (block) => !block.is_error || blocksOf(block.content).every(({ type }) => type === "text"),
      ),
      "only text in an error result",
    );
    const calls = blocks.filter(({ type }) => type === "tool_use");
    must(
      calls.every(({ id, name }) => TOOL_NAME.test(id) && TOOL_NAME.test(name)),
      "plain call ids and names",
    );
    must(
      calls.every(({ input }) => isObject(input)),
      "input as an object",
    );
    must(
      blocks.every(({ type, signature }) => type !== "thinking" || signature),
      "a signature on thinking",
    );
    must(!blocks.at(-1).type.endsWith("thinking"), "something after thinking");
    must(
      role === "user" || blocks.every(({ type }) => type !== "image" && type !== "document"),
      "media only from the user",
    );
    open = calls.map(({ id }) => id);
  }
  must(open.length === 0, "one result for each call, in the next message");
  const last = turns.at(-1);
  must(
    last?.role !== "assistant" || !/\s$/.test(last.blocks.at(-1).text ?? ""),
    "no white space at the end of a prefill",
  );
}

function gemini({ contents }, must) {
  const callsOf = (content) => content.parts.flatMap((part) => part.functionCall ?? part.function_call ?? []);
  const label = ({ id, name }) => JSON.stringify([id, name]);
  must(contents.length === 0 || contents[0].role === "user", "a user turn first");
  let open = [];
  for (const [index, content] of contents.entries()) {
    must(content.role === "user" || content.role === "model", "a known role");
    must(content.parts.length > 0, "parts");
    const responses = content.parts.flatMap((part) => part.functionResponse ?? part.function_response ?? []);
    must(
      responses.map(label).join() === open.map(label).join(),
      "the responses of the calls before, in their order",
    );
    must(
      responses.every(({ response }) => isObject(response)),
      "a response as an object",
    );
    must(responses.length === 0 || responses.length === content.parts.length, "nothing beside the responses");
    open = callsOf(content);
    if (open.length === 0) continue;
    must(
      content.role === "model" && contents[index - 1]?.role === "user",
      "a call turn after a user or response turn",
    );
    must(
      open.every(({ args }) => isObject(args)),
      "args as an object",
    );
    const first = content.parts.find((part) => part.functionCall ?? part.function_call);
    must(first.thoughtSignature ?? first.thought_signature, "a signature on a step's first call");
  }
  must(open.length === 0, "the responses of the calls before, in their order");
}

function bedrock({ system = [], messages, toolConfig }, must) {
  const ID = /^[a-zA-Z0-9_-]{1,64}$/;
  const each = (blocks, key) => blocks.flatMap((block) => block[key] ?? []);
  const top = [...system, ...messages.flatMap(({ content }) => content)];
  const all = [...top, ...each(top, "toolResult").flatMap(({ content }) => content)];
  must(messages.length === 0 || messages[0].role === "user", "a user message first");
  must(
    system.every((block) => "text" in block || block.guardContent || block.cachePoint),
    "only text, guarded text and cache points in system",
  );
  must(
    all.every((block) => Object.keys(block).length === 1),
    "one key in a block",
  );
  must(
    all.every(({ text }) => text?.trim() !== ""),
    "no blank text",
  );
  must(
    all.every((block) => !("json" in block) || isObject(block.json)),
    "JSON as an object",
  );
  must(!repeats(each(top, "toolUse").map(({ toolUseId }) => toolUseId)), "unique call ids");
  must(each(top, "toolUse").length === 0 || toolConfig?.tools.length > 0, "a toolConfig beside calls");
  const names = each(all, "document").map(({ name }) => name);
  must(!repeats(names), "unique document names");
  must(
    names.every((name) => /^[a-zA-Z0-9 ()[\]-]{1,200}$/.test(name) && !name.includes("  ")),
    "plain document names",
  );
  must(
    each(all, "image").every(({ format }) => ["png", "jpeg", "gif", "webp"].includes(format)),
    "a known image format",
  );
  let open = [];
  for (const [index, { role, content }] of messages.entries()) {
    must(role !== messages[index - 1]?.role, "roles that alternate");
    must(content.length > 0, "content");
    must(
      role === "user" || content.every((block) => !block.image && !block.document),
      "media only from the user",
    );
    must(
      each(content, "document").length === 0 || each(content, "text").length > 0,
      "a text beside a document",
    );
    must(
      each(content, "reasoningContent").every((r) => r.redactedContent || r.reasoningText.signature),
      "signed reasoning",
    );
    must(!content.at(-1)?.reasoningContent, "something after reasoning");
    const results = role === "user" ? each(content, "toolResult") : [];
    must(
      results
        .map(({ toolUseId }) => toolUseId)
        .sort()
        .join() === open.sort().join(),
      "one result for each call, in the next message",
    );
    must(
      results.every((result, at) => content[at].toolResult === result),
      "results before text",
    );
    must(
      results.every((result) => result.status !== "error" || result.content.length > 0),
      "content in an error result",
    );
    const calls = each(content, "toolUse").filter(({ type }) => type !== "server_tool_use");
    must(
      calls.every(({ toolUseId, name }) => ID.test(toolUseId) && ID.test(name)),
      "plain call ids and names",
    );
    must(
      calls.every(({ input }) => isObject(input)),
      "input as an object",
    );
    open = calls.map(({ toolUseId }) => toolUseId);
  }
  must(open.length === 0, "one result for each call, in the next message");
  const last = messages.at(-1);
  must(
    last?.role !== "assistant" || !/\s$/.test(last.content.at(-1).text ?? ""),
    "no white space at the end of a prefill",
  );
}

function aiSdk({ messages }, must) {
  const open = new Map();
  const ids = [];
  for (const { role, content } of messages) {
    must(role === "tool" || open.size === 0, "results right after their calls");
    must(role !== "system", "no system message among the others");
    must(blocksOf(content).length > 0, "content");
    for (const part of blocksOf(content)) {
      if (part.type === "tool-call" && !part.providerExecuted) {
        open.set(part.toolCallId, part.toolName);
        ids.push(part.toolCallId);
      } else if (part.type === "tool-result" && role === "tool") {
        must(open.get(part.toolCallId) === part.toolName, "a call before each result");
        open.delete(part.toolCallId);
      }
    }
  }
  must(open.size === 0, "results right after their calls");
  must(!repeats(ids), "unique call ids");
}

function aiSdkUi({ messages }, must) {
  must(messages.every(({ id }) => id) && !repeats(messages.map(({ id }) => id)), "unique message ids");
  must(
    messages.every(({ parts }) => parts.length > 0),
    "parts",
  );
  const tools = messages
    .flatMap(({ parts }) => parts)
    .filter((part) => part.toolCallId && !part.providerExecuted);
  must(
    tools.every(({ state }) => state.startsWith("output-")),
    "an outcome for each call",
  );
  must(!repeats(tools.map(({ toolCallId }) => toolCallId)), "unique call ids");
}

const checkers = {
  [Format.OPENAI_CHAT]: openAiChat,
  [Format.OPENAI_RESPONSES]: openAiResponses,
  [Format.ANTHROPIC]: anthropic,
  [Format.GEMINI]: gemini,
  [Format.AI_SDK]: aiSdk,
  [Format.AI_SDK_UI]: aiSdkUi,
  [Format.BEDROCK]: bedrock,
};

const pairsOf = (messages) => messages.slice(1).map(({ role }, at) => `${messages[at].role} ${role}`);
const repliesOf = (messages) => messages.filter(({ role }) => role === "assistant");
const hasOnly = (messages, ...extra) =>
  messages.every((message) =>
    Object.keys(message).every((key) =>
      ["role", "content", "tool_calls", "tool_call_id", ...extra].includes(key),
    ),
  );

/** What the providers that imitate OpenAI's chat API ask beyond it. */
const targets = {
  [Target.DEEPSEEK](messages, must) {
    must(
      repliesOf(messages).every(({ reasoning_content }) => typeof reasoning_content === "string"),
      "reasoning_content on each reply",
    );
    must(
      messages.every(({ content }) => !Array.isArray(content)),
      "only text",
    );
    must(
      messages.every(({ role }) => role !== "developer"),
      "no developer role",
    );
  },
  [Target.MOONSHOT](messages, must) {
    must(
      repliesOf(messages).every(({ reasoning_content }) => reasoning_content),
      "reasoning_content on each reply",
    );
  },
  [Target.GROQ]: (messages, must) => must(hasOnly(messages), "only the standard fields"),
  [Target.MISTRAL](messages, must) {
    const ids = messages.flatMap(({ tool_calls = [] }) => tool_calls.map(({ id }) => id));
    must(
      ids.every((id) => /^[a-zA-Z0-9]{9}$/.test(id)) && !repeats(ids),
      "distinct call ids of nine characters",
    );
    must(
      pairsOf(messages).every((pair) => !/^(tool (user|system)|assistant system)$/.test(pair)),
      "roles in order",
    );
    must(hasOnly(messages), "only the standard fields");
  },
  [Target.OPENROUTER](messages, must) {
    for (const { reasoning_details = [], tool_calls = [] } of messages) {
      const signed = reasoning_details.filter(({ format, id }) => id && format === "google-gemini-v1");
      must(
        signed.every(({ id }) => tool_calls.some((call) => call.id === id)),
        "a call for each of Gemini's signatures",
      );
    }
  },
  [Target.GEMINI_OPENAI](messages, must) {
    must(
      messages.every(
        ({ tool_calls }) => !tool_calls || tool_calls[0].extra_content?.google.thought_signature,
      ),
      "a signature on a step's first call",
    );
  },
};

/** What the provider needs and the body lacks. */
export function faultsOf(format, body, target = Target.UNSPECIFIED): string[] {
  const faults = new Set<string>();
  const must = (holds, rule) => holds || faults.add(rule);
  checkers[format](body, must);
  if (target) targets[target](body.messages, must);
  return [...faults];
}
