"""The price list remembers the models that it finds, but searches anew for each answer of a local one."""

from functools import lru_cache
from typing import Any

from genai_prices.data_snapshot import DataSnapshot, get_snapshot, set_custom_snapshot


def remember_missing_prices() -> None:
    """A price list that the application sets later takes this one's place."""
    prices = get_snapshot()

    @lru_cache
    def look_up(model_ref: str, provider_id: str | None, provider_api_url: str | None) -> Any:
        try:
            return prices.find_provider_model(model_ref, None, provider_id, provider_api_url)
        except LookupError as error:
            return str(error)

    class Remembering(DataSnapshot):
        def find_provider_model(
            self, model_ref: str, provider: Any, provider_id: str | None, provider_api_url: str | None
        ) -> Any:
            if provider is not None:
                return prices.find_provider_model(model_ref, provider, provider_id, provider_api_url)
            if isinstance(found := look_up(model_ref, provider_id, provider_api_url), str):
                raise LookupError(found)
            return found

    set_custom_snapshot(Remembering(prices.providers, prices.from_auto_update))
