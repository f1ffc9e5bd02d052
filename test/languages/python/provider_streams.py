"""For each provider, one response with text and a call, as a stream of events, and whole."""

TEXT = ["It is ", "cold 🥶\u2028."]
ARGUMENTS = ['{"city":', '"Oslo"}']
# It has both characters that differ in the URL-safe alphabet, in which google-genai writes bytes.
SIGNATURE = "+/+/AA=="


def openai_chat():
    usage = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}
    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": ""}}
    deltas = [
        {"role": "assistant", "content": ""},
        *({"content": text} for text in TEXT),
        {"tool_calls": [{"index": 0, **call}]},
        *({"tool_calls": [{"index": 0, "function": {"arguments": text}}]} for text in ARGUMENTS),
    ]
    chunk = {"id": "r1", "model": "m", "object": "chat.completion.chunk"}
    events = [
        *({**chunk, "choices": [{"index": 0, "delta": delta}]} for delta in deltas),
        {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]},
        {**chunk, "choices": [], "usage": usage},
    ]
    calls = [{**call, "function": {"name": "weather", "arguments": "".join(ARGUMENTS)}}]
    message = {"role": "assistant", "content": "".join(TEXT), "refusal": None, "tool_calls": calls}
    choices = [{"message": message, "finish_reason": "tool_calls"}]
    return events, {"id": "r1", "model": "m", "choices": choices, "usage": usage}


def openai_responses():
    part = {"type": "output_text", "text": "", "annotations": []}
    message = {"type": "message", "id": "m1", "role": "assistant", "content": []}
    call = {"type": "function_call", "id": "f1", "call_id": "c1", "name": "weather", "arguments": ""}
    output = [
        {**message, "content": [{**part, "text": "".join(TEXT)}]},
        {**call, "arguments": "".join(ARGUMENTS)},
    ]
    started = {"id": "r1", "object": "response", "model": "m", "status": "in_progress", "output": []}
    usage = {"input_tokens": 3, "output_tokens": 2}
    whole = {**started, "status": "completed", "output": output, "usage": usage}
    in_text = {"output_index": 0, "content_index": 0}
    events = [
        {"type": "response.created", "response": started},
        {"type": "response.output_item.added", "output_index": 0, "item": message},
        {"type": "response.content_part.added", **in_text, "part": part},
        *({"type": "response.output_text.delta", **in_text, "delta": text} for text in TEXT),
        {"type": "response.output_item.added", "output_index": 1, "item": call},
        *(
            {"type": "response.function_call_arguments.delta", "output_index": 1, "delta": text}
            for text in ARGUMENTS
        ),
        {"type": "response.completed", "response": whole},
    ]
    return events, whole


def anthropic():
    def block(index, start, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}

    usage = {"input_tokens": 3, "output_tokens": 1}
    started = {
        "id": "r1",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [],
        "usage": usage,
    }
    call = {"type": "tool_use", "id": "c1", "name": "weather", "input": {}}
    events = [
        {"type": "message_start", "message": started},
        *block(0, {"type": "text", "text": ""}, *({"type": "text_delta", "text": text} for text in TEXT)),
        *block(
            1,
            {"type": "thinking", "thinking": "", "signature": ""},
            {"type": "thinking_delta", "thinking": "Hm."},
            {"type": "signature_delta", "signature": SIGNATURE},
        ),
        *block(2, call, *({"type": "input_json_delta", "partial_json": text} for text in ARGUMENTS)),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    ]
    content = [
        {"type": "text", "text": "".join(TEXT)},
        {"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE},
        {**call, "input": {"city": "Oslo"}},
    ]
    usage = {**usage, "output_tokens": 2}
    return events, {**started, "content": content, "stop_reason": "tool_use", "usage": usage}


def gemini():
    def response(*parts, **more):
        candidate = {"content": {"role": "model", "parts": parts}, **more}
        usage = {"promptTokenCount": 3, "candidatesTokenCount": 2}
        return {"candidates": [candidate], "modelVersion": "m", "usageMetadata": usage}

    call = {
        "functionCall": {"id": "c1", "name": "weather", "args": {"city": "Oslo"}},
        "thoughtSignature": SIGNATURE,
    }
    events = [*(response({"text": text}) for text in TEXT), response(call, finishReason="STOP")]
    return events, response({"text": "".join(TEXT)}, call, finishReason="STOP")


RESPONSES = {
    "openai-chat": openai_chat(),
    "openai-responses": openai_responses(),
    "anthropic": anthropic(),
    "gemini": gemini(),
}
