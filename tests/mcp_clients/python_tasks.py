"""The tasks extension for the official Python client, which has hooks for extensions but not this one."""

from typing import Any, Literal

from mcp.client.extension import ClientExtension, ResultClaim
from mcp_types import Request, Result
from pydantic import ConfigDict

from harness.mcp import TASKS


class Reply(Result):
    """Keeps every field that the router sent, for a test to judge."""

    model_config = ConfigDict(extra="allow")


class CreatedTask(Reply):
    result_type: Literal["task"]


class GetTask(Request[dict[str, Any], Literal["tasks/get"]]):
    method: Literal["tasks/get"] = "tasks/get"
    name_param = "taskId"


class CancelTask(Request[dict[str, Any], Literal["tasks/cancel"]]):
    method: Literal["tasks/cancel"] = "tasks/cancel"
    name_param = "taskId"


async def refuse_to_resolve(task, context):
    raise AssertionError(f"a call that should have been answered at once became {task}")


class TasksExtension(ClientExtension):
    """A test that expects a task asks for it with `allow_claimed`, and follows it step by step."""

    identifier = TASKS

    def claims(self):
        return [ResultClaim(result_type="task", model=CreatedTask, resolve=refuse_to_resolve)]
