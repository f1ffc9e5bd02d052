import { Format, type Target } from "../../common/api.js";
import type { ProviderFormat } from "../../common/formats.js";
import { invalid } from "../../domain/errors.js";
import type { Dialect } from "../dialect.js";
import { aiSdk } from "./ai-sdk.js";
import { aiSdkUi } from "./ai-sdk-ui.js";
import { anthropic } from "./anthropic.js";
import { bedrock } from "./bedrock.js";
import { chatDialectFor } from "./chat-targets.js";
import { gemini } from "./gemini.js";
import { openAiChat } from "./openai-chat.js";
import { openAiResponses } from "./openai-responses.js";

const dialects: Record<ProviderFormat, Dialect> = {
  [Format.OPENAI_CHAT]: openAiChat,
  [Format.OPENAI_RESPONSES]: openAiResponses,
  [Format.ANTHROPIC]: anthropic,
  [Format.GEMINI]: gemini,
  [Format.AI_SDK]: aiSdk,
  [Format.AI_SDK_UI]: aiSdkUi,
  [Format.BEDROCK]: bedrock,
};

/** In the order of detection. Bedrock is first, because its `modelId` and `image` also mark the AI SDK. */
export const allDialects = [...new Set([bedrock, ...Object.values(dialects)])];

export function dialectOf(format: Format, field = "format"): Dialect {
  const dialect = format && dialects[format];
  if (dialect) return dialect;
  throw invalid(field, "must name a format, such as FORMAT_OPENAI_CHAT");
}

/** Each is made once, because measurements are kept by dialect. */
const targetDialects: Partial<Record<Target, Dialect>> = {};

export function contextDialect(format: Format, target: Target): Dialect {
  if (!target) return dialectOf(format);
  if (format !== Format.OPENAI_CHAT) throw invalid("target", "is only for FORMAT_OPENAI_CHAT; leave it out");
  targetDialects[target] ??= chatDialectFor(target);
  return targetDialects[target];
}
