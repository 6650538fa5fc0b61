"""The order book: a manager, and the events that it answers. Its data lives in memory."""

from dataclasses import dataclass

from edrid.agents import ToolResponse
from edrid.errors import Conflict, NotFound
from edrid.router import Event, Manager, api


class OrderFound(ToolResponse):
    order: str
    item: str
    status: str
    total: float
    refunded: float

    @property
    def tool_result(self) -> str:
        refunded = f", ${self.refunded:.2f} refunded" if self.refunded else ""
        return f"Order {self.order} ({self.item}, ${self.total:.2f}) is {self.status}{refunded}."


@api("/orders/{order}", method="GET")
class FindOrder(Event[OrderFound]):
    """One order."""

    order: str


class RefundOrder(Event[OrderFound]):
    order: str
    amount: float


class Sales(ToolResponse):
    orders: int
    revenue: float

    @property
    def tool_result(self) -> str:
        return f"{self.orders} orders brought in ${self.revenue:.2f}, after refunds."


class SumSales(Event[Sales]):
    pass


@dataclass
class Order:
    item: str
    status: str
    total: float
    refunded: float = 0


class Orders(Manager):
    def setup(self) -> None:
        self.orders = {
            "A1": Order("espresso machine", "shipped", 420),
            "B2": Order("coffee grinder", "delivered", 180),
            "C3": Order("milk jug", "being packed", 24),
        }

    async def solve_req_find(self, event: FindOrder) -> OrderFound:
        order = self._order(event.order)
        return OrderFound(event.order, order.item, order.status, order.total, order.refunded)

    async def solve_req_refund(self, event: RefundOrder) -> OrderFound:
        order = self._order(event.order)
        if event.amount > (left := order.total - order.refunded):
            raise Conflict(f"Only ${left:.2f} of that order is left to refund.")
        order.refunded += event.amount
        return await self.solve_req_find(FindOrder(event.order))

    async def solve_req_sum(self, event: SumSales) -> Sales:
        return Sales(len(self.orders), sum(order.total - order.refunded for order in self.orders.values()))

    def _order(self, number: str) -> Order:
        if number not in self.orders:
            raise NotFound(f"There is no such order. Try {', '.join(self.orders)}.")
        return self.orders[number]
