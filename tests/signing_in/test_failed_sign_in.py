"""An occurrence whose last sign-in failed is failed, whatever its agent answers."""

from tests.signing_in.steps import SIGN_IN
from tests.support.client import retries
from tests.support.scripted_model import call

FAILING_SIGN_IN = call("browser_sign_in", site="unknown.example")


def test_a_failed_last_sign_in_fails_the_occurrence(person):
    automation = person.automation(FAILING_SIGN_IN, policy=retries(1))
    row = automation.run()
    assert row["status"] == "failed"
    assert row["failure"]["message"].startswith("The sign-in failed: ")
    assert [item["kind"] for item in automation.summary()["attention"]["items"]] == ["failure"]


def test_a_later_sign_in_makes_up_for_a_failed_one(person):
    person.open_window()
    assert person.automation(FAILING_SIGN_IN, SIGN_IN, policy=retries(1)).run()["status"] == "completed"
