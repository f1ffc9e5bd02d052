import type { Format } from "../../common/api.js";
import { invalid } from "../../domain/errors.js";
import type { Dialect } from "../dialect.js";
import { aiSdk } from "./ai-sdk.js";
import { aiSdkUi } from "./ai-sdk-ui.js";
import { anthropic } from "./anthropic.js";
import { gemini } from "./gemini.js";
import { openAiChat } from "./openai-chat.js";
import { openAiResponses } from "./openai-responses.js";

const dialects = [openAiChat, openAiResponses, anthropic, gemini, aiSdk, aiSdkUi];

/** The formats, by their names on the command line. */
export const formatsByName: ReadonlyMap<string, Format> = new Map(
  dialects.map(({ name, own }) => [name, own.format]),
);

export function dialectOf(format: Format, field = "format"): Dialect {
  const dialect = dialects.find(({ own }) => own.format === format);
  if (dialect) return dialect;
  throw invalid(field, "must name a format, such as FORMAT_OPENAI_CHAT");
}
