"""The agents' tools. Each sends an event, and knows nothing of who answers it."""

from typing import Annotated

from pydantic import Field
from pydantic_ai import RunContext

from edrid.agents import AgentDeps
from edrid.errors import Conflict, NotFound
from edrid.tools import ToolContext, ToolError, tool
from shop.orders import FindOrder, RefundOrder, SumSales


def order_status(ctx: RunContext[AgentDeps], order: str) -> str:
    """Look up an order by its number, such as A1."""
    try:
        return ctx.deps.dispatch(FindOrder(order), timeout=5)
    except NotFound as error:
        return error.message


@tool(confirm=lambda call, ctx: call.args["amount"] > 100, timeout=10)
async def refund(ctx: ToolContext, order: str, amount: Annotated[float, Field(gt=0)]) -> str:
    """Refund part or all of an order, in dollars. A person must approve more than $100."""
    try:
        return await ctx.deps.adispatch(RefundOrder(order, amount))
    except (NotFound, Conflict) as error:
        raise ToolError(error.message) from None


async def sales_summary(ctx: RunContext[AgentDeps]) -> str:
    """The number of orders, and what they brought in."""
    return await ctx.deps.adispatch(SumSales())
