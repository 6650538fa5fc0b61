"""Model names to `Model`s, built once each so that runs share their connections."""

import re
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any, cast, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model, parse_model_id
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class
from pydantic_ai.settings import ModelSettings

from edrid.agents.tool_schemas import remembering_schemas
from edrid.config import ModelConfig, blamed_on, load_object, mistake, suggest
from edrid.urls import is_http_url

_OPENAI = ("openai", "openai-chat", "openai-responses")


class Models:
    def __init__(self, configs: Mapping[str, ModelConfig], stand_in: Model | None = None) -> None:
        self.stand_in = stand_in
        """Takes the place of every model, in tests."""
        self._configs = configs
        self._built: dict[str, Model] = {}
        self._clients = AsyncExitStack()

    def get(self, name: str, key: str = "model_name", _via: tuple[str, ...] = ()) -> Model:
        """The model for a `[models]` name or a Pydantic AI model string, which `key` holds."""
        if self.stand_in:
            return self.stand_in
        if name in _via:
            raise mistake(key, f"the fallbacks form a circle: {' -> '.join((*_via, name))}.")
        if name not in self._built:
            if config := self._configs.get(name):
                model = self._build(config, f"models.{name}")
                others = [
                    self.get(other, f"models.{name}.fallback", (*_via, name)) for other in config.fallback
                ]
                self._built[name] = FallbackModel(model, *others) if others else model
            else:
                self._built[name] = self._build(ModelConfig(name), key)
        return self._built[name]

    async def close(self) -> None:
        await self._clients.aclose()

    def _build(self, config: ModelConfig, key: str) -> Model:
        if config.name is None:
            return _load(cast(str, config.class_), f"{key}.class")
        if config.name == "test":
            return infer_model("test")
        provider_name, model_name = parse_model_id(config.name)
        if provider_name is None or not model_name:
            named = f" {suggest(config.name, self._configs)}" if self._configs else ""
            raise mistake(
                key,
                f"{config.name!r} is not a [models] name or like 'openai:gpt-6.1-sol'.{named}",
            )
        try:
            provider = self._provider(provider_name, config, key)
            model = infer_model(config.name, lambda _: provider)
        except ImportError as error:
            extra = re.search(r"pydantic-ai-slim\[[\w,-]+\]", str(error))
            fix = f"Install it with `pip install '{extra[0]}'`." if extra else str(error)
            raise mistake(key, f"the provider {provider_name!r} is not installed. {fix}") from None
        except UserError as error:
            variable = re.search(r"`([A-Z_]+)` environment variable", str(error))
            if variable is None:
                raise mistake(key, str(error)) from None
            raise mistake(key, f"{config.name} needs {variable[1]}. Set it, or pass --env-file.") from None
        options: dict[str, Any] = {"profile": remembering_schemas} if provider_name in _OPENAI else {}
        if config.settings:
            options["settings"] = _checked_settings(config.settings, model, f"{key}.settings")
        if options:
            model = cast(Any, type(model))(model.model_name, provider=provider, **options)
        return model

    def _provider(self, name: str, config: ModelConfig, key: str) -> Provider[Any]:
        options: dict[str, Any] = {}
        if config.base_url is not None:
            if not is_http_url(config.base_url):
                raise mistake(
                    f"{key}.base_url",
                    "write a whole URL without spaces, such as 'http://127.0.0.1:11434/v1'.",
                )
            # Left unset, the provider would send its key from the environment to this other server.
            options = {"base_url": config.base_url, "api_key": "unset"}
        if config.api_key:
            options["api_key"] = config.api_key.strip()
            if not re.fullmatch(r"[ -~]*", options["api_key"]):
                raise mistake(f"{key}.api_key", "a key travels in a header, so use one line of ASCII.")
        try:
            if name in _OPENAI:
                return self._openai_provider(options)
            return infer_provider_class(name)(**options) if options else infer_provider(name)
        except ValueError:
            try:
                infer_model(cast(str, config.name))
            except UserError as error:  # it suggests the near name
                raise mistake(key, f"{error}".rstrip(".?") + ("?" if "?" in str(error) else ".")) from None
            raise
        except TypeError:
            raise mistake(
                key,
                f"the provider {name!r} does not take these options. Build the model in code, with `class`.",
            ) from None

    def _openai_provider(self, options: dict[str, Any]) -> Provider[Any]:
        from pydantic_ai.providers.openai import OpenAIProvider

        from edrid.agents.model_http import ModelHttp
        from edrid.agents.openai_client import OpenAIClient

        http = ModelHttp()
        self._clients.push_async_callback(http.aclose)
        plain = OpenAIProvider(
            **options, http_client=http
        ).client  # finds the key, or says that it is missing
        return OpenAIProvider(
            openai_client=OpenAIClient(api_key=plain.api_key, base_url=plain.base_url, http_client=http)
        )


def _load(reference: str, key: str) -> Model:
    model = load_object(reference, key)
    if callable(model) and not isinstance(model, Model):
        with blamed_on(key):
            model = model()
    if not isinstance(model, Model):
        raise mistake(key, f"{reference} is neither a Pydantic AI Model nor a function that returns one.")
    return model


def _checked_settings(settings: Mapping[str, Any], model: Model, key: str) -> dict[str, Any]:
    known, checked = get_type_hints(ModelSettings), dict(settings)
    for name, value in settings.items():
        if name in known:
            try:
                kind = TypeAdapter(tuple[known[name]], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
                (checked[name],) = kind.validate_python([value])
            except ValidationError as error:
                raise mistake(f"{key}.{name}", f"{error.errors()[0]['msg']}.") from None
        elif not name.startswith((f"{model.system}_", "openai_", "google_")):
            raise mistake(f"{key}.{name}", f"unknown setting. {suggest(name, known)}")
    return checked
