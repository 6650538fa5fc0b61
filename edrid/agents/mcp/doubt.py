from edrid.errors import EdridError


class CallInDoubt(EdridError):
    """A tool call was sent and no answer came, so nobody knows whether it took effect."""

    kind = "call-in-doubt"
