// Search and paging in a list of passkey checkboxes. Checked passkeys stay in the list.

import { parse } from "./morph.js";

const latestRequests = new WeakMap();

async function loadChoices(picker, after = "") {
  const list = picker.querySelector(".options");
  const search = picker.querySelector("[type=search]").value;
  const request = fetch(`/passkeys/choices?${picker.dataset.picker}&${new URLSearchParams({ search, after })}`);
  latestRequests.set(picker, request);
  const response = await request.catch(() => null);
  const page = response?.ok && parse(await response.text());
  if (latestRequests.get(picker) !== request) return;
  const showStatus = (text) => Object.assign(picker.querySelector("[aria-live]"), { textContent: text, hidden: !text });
  if (!page) return showStatus("The passkeys could not be loaded. Try again.");
  const results = [...page.querySelectorAll(".option")];
  const resultIds = new Set(results.map((option) => option.id));
  const isStale = (option) => !after && !resultIds.has(option.id) && !option.querySelector(":checked");
  [...list.children].filter(isStale).forEach((option) => option.remove());
  list.append(...results.filter((option) => !document.getElementById(option.id)));
  picker.querySelector("[data-pager]").replaceWith(page.querySelector("[data-pager]"));
  showStatus(search && !after && !results.length ? "No passkey matches." : "");
}

const findSearchedPicker = (target) => target.matches("[type=search]") && target.closest("[data-picker]");

document.addEventListener("input", ({ target }) => findSearchedPicker(target) && loadChoices(findSearchedPicker(target)));

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && findSearchedPicker(event.target)) event.preventDefault();
});

document.addEventListener("click", ({ target }) => {
  if (target.dataset.after) loadChoices(target.closest("[data-picker]"), target.dataset.after);
});

// The live refresh skips a picker, so it is reloaded after its form succeeds. The event precedes the reset itself.
document.addEventListener("reset", ({ target }) => {
  for (const picker of target.querySelectorAll("[data-picker]")) setTimeout(() => loadChoices(picker));
});
