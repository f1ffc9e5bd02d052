import { create } from "@bufbuild/protobuf";
import { Format, type GetContextRequest, GetContextRequestSchema } from "../../client/index.js";

/** What the Context view's fields hold. */
export const defaultChoices = {
  format: `${Format.OPENAI_CHAT}`,
  target: "0",
  agent: "",
  maxTokens: "32000",
  maxMessages: "",
  keepToolResults: "",
  maxToolResultTokens: "",
  openCalls: "0",
  input: "",
  cacheBreakpoints: false,
  keepThinking: false,
  convertTools: false,
  pinned: [] as string[],
};

export type Choices = typeof defaultChoices;

export const takesTarget = ({ format }: Choices): boolean => Number(format) === Format.OPENAI_CHAT;

const toLimit = (text: string) => Math.max(0, Math.min(2 ** 32 - 1, Math.floor(Number(text))));

/** An empty `leafId` is the head. */
export function contextRequest(conversationId: string, leafId: string, choices: Choices): GetContextRequest {
  const { agent, input, cacheBreakpoints, keepThinking, convertTools } = choices;
  return create(GetContextRequestSchema, {
    conversationId,
    ...(agent ? { agentId: agent } : { leafId }),
    format: Number(choices.format),
    target: takesTarget(choices) ? Number(choices.target) : undefined,
    maxTokens: toLimit(choices.maxTokens),
    maxMessages: toLimit(choices.maxMessages),
    keepToolResults: toLimit(choices.keepToolResults),
    maxToolResultTokens: toLimit(choices.maxToolResultTokens),
    openCalls: Number(choices.openCalls),
    // A JSON string is one user message, in any format.
    input: input ? { json: JSON.stringify(input) } : undefined,
    pinnedMessageIds: choices.pinned,
    cacheBreakpoints,
    keepThinking,
    convertTools,
  });
}
