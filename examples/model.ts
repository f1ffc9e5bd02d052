// Any model behind an OpenAI-compatible API.
const { OPENAI_BASE_URL, OPENAI_MODEL, OPENAI_API_KEY } = process.env;
if (!OPENAI_BASE_URL || !OPENAI_MODEL) {
  console.error("Set OPENAI_BASE_URL and OPENAI_MODEL, and OPENAI_API_KEY if the model needs one.");
  process.exit(2);
}

/** Asks for the next reply, as a stream of Chat Completions events. */
export function complete(history: object, signal: AbortSignal): Promise<Response> {
  return fetch(`${OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { "content-type": "application/json", authorization: `Bearer ${OPENAI_API_KEY ?? "none"}` },
    body: JSON.stringify({
      ...history,
      model: OPENAI_MODEL,
      stream: true,
      stream_options: { include_usage: true },
    }),
    signal,
  });
}
