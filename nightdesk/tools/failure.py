"""The tool with which an agent reports that it could not do its task."""

from pydantic import BaseModel, Field

from nightdesk.errors import RunError
from nightdesk.tools.base import ToolContext, define_tool
from nightdesk.tools.results import as_result


class FailureReport(BaseModel):
    reason: str = Field(min_length=1, description="What prevented the task, and what the user can do about it.")


async def _fail_run(_context: ToolContext, report: FailureReport) -> str:
    # Not retryable: another attempt would repeat the effects of the calls that succeeded.
    raise RunError(f"The agent could not do its task: {as_result(report.reason)}", retryable=False)


REPORT_FAILURE = define_tool(
    "report_failure",
    "End the run as failed, which tells the user. Call this in place of answering when you could not do the task: "
    "an answer counts as success, and nobody reads it.",
    "read",
    FailureReport,
    _fail_run,
)
