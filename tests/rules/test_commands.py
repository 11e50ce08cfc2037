import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightdesk.automations.rules import COMMAND_TYPES, State, after, backoff_after, refusal_of

states = st.builds(
    State,
    revision=st.just(1),
    paused=st.booleans(),
    archived=st.booleans(),
    busy=st.booleans(),
    exhausted=st.booleans(),
)


@pytest.mark.parametrize(
    ("state", "status", "accepted"),
    [
        (State(), "active", "revise pause run_now archive"),
        (State(paused=True), "paused", "revise resume run_now archive"),
        (State(busy=True), "active", "revise pause stop_current archive"),
        (State(busy=True, exhausted=True), "active", "revise pause stop_current archive"),
        (State(paused=True, exhausted=True), "completed", "archive"),
        (State(archived=True, busy=True), "archived", "archive unarchive"),
    ],
)
def test_which_commands_a_state_accepts(state, status, accepted):
    assert state.status == status
    assert [c.removeprefix("automation.") for c in COMMAND_TYPES if not refusal_of(state, c)] == accepted.split()


def test_busy_beats_no_ticks_left():
    assert refusal_of(State(busy=True, exhausted=True), "automation.run_now").code == "automation_busy"


@given(states, st.sampled_from(COMMAND_TYPES[1:]))
def test_repeating_a_command_changes_nothing_more(state, command):
    assert after(after(state, command), command) == after(state, command)


@given(states)
def test_unarchiving_never_leaves_an_automation_firing(state):
    assert after(after(state, "automation.archive"), "automation.unarchive").status in ("paused", "completed")


@pytest.mark.parametrize(("attempt", "seconds"), [(1, 30), (2, 60), (5, 480), (6, 600), (10, 600)])
def test_backoff_grows_to_its_cap(attempt, seconds):
    assert backoff_after(attempt, {"initial": "30s", "factor": 2, "max": "10m"}).total_seconds() == seconds
