"""Stands in for OpenAI's chat API. It streams your words back, and at "..." falls silent for a minute."""

import json
import select
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockModel(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for word in request["messages"][-1]["content"].split():
            self.send_chunk(delta={"content": f"{word} "})
            hung_up, _, _ = select.select([self.connection], [], [], 60 if word == "..." else 0.1)
            if hung_up:
                return self.log_message("the caller hung up")
        self.send_chunk(delta={}, finish_reason="stop")
        self.wfile.write(b"data: [DONE]\n\n")

    def send_chunk(self, **choice: object) -> None:
        chunk = {"choices": [{"index": 0, **choice}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", 8001), MockModel).serve_forever()
