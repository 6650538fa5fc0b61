"""Options that several client commands take. Each is named for the field that it fills."""

import json
from typing import NoReturn

import click

from edrid.cli.client import Json


def parse_object(text: str) -> Json:
    """Raises `click.BadParameter`, which a prompt answers by asking again."""

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON number")

    try:
        value = json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"That is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise click.BadParameter('Give a JSON object, such as {"amount": 10}.')
    return value


conversation_option = click.option(
    "-c", "--conversation", "conversation_id", metavar="ID", help="Start or continue this conversation."
)
user_option = click.option("-u", "--user", "user_id", metavar="ID", help="The person behind the key.")
metadata_option = click.option(
    "--metadata", type=parse_object, default="{}", metavar="JSON", help="An object to store with the run."
)
