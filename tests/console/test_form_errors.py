"""Errors use the form's own labels and appear beside a visible control."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.test_form import error_beside, saved
from tests.support.browser import press


def open_reminder_form(page, text="Stretch"):
    page.goto("/automations/new")
    page.get_by_role("radio", name=re.compile("^Reminder")).check()
    page.get_by_label("What should it say?").fill(text)


def test_errors_name_the_label_in_every_form(page):
    open_reminder_form(page)
    page.get_by_text("More options").click()
    page.get_by_label("Daily token budget").fill("0")
    press(page, "Create")
    expected = "“Daily token budget” should be greater than or equal to 1."
    expect(error_beside(page, "Daily token budget")).to_have_text(expected)
    page.goto("/settings")
    page.get_by_label("Daily token budget").fill("0")
    page.get_by_label("Daily token budget").press("Enter")
    expect(error_beside(page, "Daily token budget")).to_have_text(expected)
    page.get_by_label("Daily token budget").fill("50,000")
    page.get_by_label("Daily token budget").press("Enter")
    expect(page.get_by_label("Daily token budget")).to_have_value(re.compile("^50,?000$"))
    expect(page.locator("#toast")).to_have_text("Saved.")


@pytest.mark.parametrize(
    ("field", "message", "expected"),
    [
        ("policy.daily_tokens", "policy.daily_tokens is required.", "“Daily token budget” is required."),
        ("email", "email: not an email address.", "“Your email address”: not an email address."),
        ("other_field", "other_field is required.", "“other field” is required."),
        ("email", "'daily_tokens' is not at example.com.", "'daily_tokens' is not at example.com."),
    ],
)
def test_only_field_names_are_replaced(page, field, message, expected):
    page.goto("/settings")
    page.route("**/settings/*", lambda route: route.fulfill(status=422, json={"message": message, "field": field}))
    page.get_by_label("Daily token budget" if "policy" in field else "Your email address").press("Enter")
    expect(page.get_by_role("alert")).to_have_text(expected)


def test_an_error_for_a_hidden_control_is_visible_and_its_value_does_not_block(page):
    page.goto("/settings")
    budget = page.locator("#daily_tokens")
    budget.fill("many")
    button = page.locator("form", has=budget).get_by_role("button")
    budget.evaluate("input => { input.required = true; input.style.display = 'none' }")
    button.click()
    expect(page.locator("#toast")).to_have_text("Saved.")
    expect(page.locator("form[aria-busy]")).to_have_count(0)
    error = {"message": "daily_tokens is required.", "field": "daily_tokens"}
    page.route("**/settings/budget", lambda route: route.fulfill(status=422, json=error))
    budget.evaluate("input => { input.style.display = 'none' }")
    button.click()
    expect(page.get_by_role("alert")).to_have_text("“Daily token budget” is required.")
    expect(page.get_by_role("alert")).to_be_visible()


def test_a_form_can_be_submitted_again_with_other_values(me, page):
    open_reminder_form(page)
    request_id = page.locator("[name=request_id]").input_value()
    press(page, "Create")
    saved(page, me)
    open_reminder_form(page, "Drink")
    page.locator("[name=request_id]").evaluate("(input, value) => { input.value = value }", request_id)
    press(page, "Create")
    assert saved(page, me)["title"] == "Drink"


def test_grouped_digits_and_a_long_retry_delay_are_accepted(me, page):
    open_reminder_form(page)
    page.get_by_text("More options").click()
    page.get_by_label("Daily token budget").fill("50,000")
    page.get_by_label("First retry after", exact=True).fill("1")
    page.get_by_label("Unit for First retry after").select_option("hours")
    press(page, "Create")
    policy = saved(page, me)["policy"]
    assert (policy["daily_tokens"], policy["retry"]["backoff"]) == (50_000, {"initial": "1h", "factor": 2, "max": "1h"})
