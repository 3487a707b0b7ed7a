"""A model behind OpenAI's Chat Completions API that wants one refund."""

import json
import re
import uuid

from harness.servers import Response, WebServer


class ScriptedModel(WebServer):
    """Calls `tool` until it is told of a refund, as a model does after a timeout. Then it gives the refund's id."""

    def __init__(self, tool, order_id):
        super().__init__(self._complete)
        self.tool = tool
        self.order_id = order_id

    def tool_results(self):
        """What it has been told of each of its calls."""
        return _tool_results(self.requests[-1].json())

    def _complete(self, request):
        body = request.json()
        assert self.tool in [tool["function"]["name"] for tool in body["tools"]]
        refund = re.search(r"refund-[0-9a-f]+", "\n".join(_tool_results(body)))
        if refund:
            message = {"role": "assistant", "content": f"Done: {refund[0]}"}
        else:
            message = {"role": "assistant", "content": None, "tool_calls": [self._tool_call()]}
        choice = {"index": 0, "message": message, "finish_reason": "stop" if refund else "tool_calls"}
        return Response(
            {
                "id": uuid.uuid4().hex,
                "object": "chat.completion",
                "created": 1,
                "model": body["model"],
                "choices": [choice],
            }
        )

    def _tool_call(self):
        function = {"name": self.tool, "arguments": json.dumps({"order_id": self.order_id})}
        return {"id": f"call_{len(self.requests)}", "type": "function", "function": function}


def _tool_results(body):
    return [_text_of(message["content"]) for message in body["messages"] if message["role"] == "tool"]


def _text_of(content):
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content)
