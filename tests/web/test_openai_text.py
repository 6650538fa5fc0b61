"""Whatever a model takes back, a client that obeys `reset` ends with exactly the output."""

from hypothesis import given
from hypothesis import strategies as st

from edrid.web.protocols.step_text import StepText

deltas = st.lists(st.text("ab\r\né", min_size=1, max_size=3), max_size=5)


def happenings(attempts):
    step = StepText()
    for attempt in attempts:
        yield from step.take("reset", {})
        for delta in attempt:
            yield from step.take("text", {"delta": delta})
    yield from step.end_in("".join(attempts[-1]), is_output=True)


@given(st.lists(deltas, min_size=1, max_size=4))
def test_the_client_ends_with_the_last_attempt(attempts):
    text = ""
    for name, delta in happenings(attempts):
        text = text + delta if name == "text" else ""
    assert text == "".join(attempts[-1])


@given(deltas, deltas)
def test_an_attempt_that_repeats_the_last_one_needs_no_reset(first, rest):
    sent = list(happenings([first, [*"".join(first), *rest]]))
    assert all(name == "text" for name, _ in sent)
