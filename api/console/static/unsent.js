// Keeps input that has not been submitted in sessionStorage, and restores it after Back, Forward or a reload.

import { openAncestors } from "./errors.js";

const PAGE_KEY = `unsent ${document.body.dataset.user} ${location.pathname}`;
// Credentials, such as a channel's address, are entered with both autocomplete and spellcheck off.
const NOT_STORED = "[type=password], [type=hidden], [type=file], [autocomplete=off][spellcheck=false]";
const isToggle = (control) => control.type === "checkbox" || control.type === "radio";
const getFormKey = (form) => `${form.getAttribute("action")} ${form.closest("[id]")?.id}`;
const getControlKey = (control) => (control.type === "checkbox" ? `${control.name} ${control.value}` : control.name);
const values = readValues();

function readValues() {
  try {
    return JSON.parse(sessionStorage.getItem(PAGE_KEY)) ?? {};
  } catch {
    return {};
  }
}

function writeValues() {
  try {
    sessionStorage.setItem(PAGE_KEY, JSON.stringify(values));
  } catch {
    // Storage is disabled or full. `values` still serves this page.
  }
}

export function restoreInput(form) {
  const stored = values[getFormKey(form)] ?? {};
  for (const control of form.elements) {
    const key = getControlKey(control);
    if (!Object.hasOwn(stored, key) || control.matches(NOT_STORED)) continue;
    if (isToggle(control)) control.checked = control.type === "radio" ? control.value === stored[key] : stored[key];
    else if (control.value !== stored[key]) control.value = stored[key];
    if (!isToggle(control) && stored[key]) openAncestors(control);
  }
}

// The server's text at the time when the edit of `textarea` began. Undefined if it has not been edited.
export const getBaseText = (textarea) => values[getFormKey(textarea.form)]?.[`${textarea.name} base`];

export function discardInput(form) {
  delete values[getFormKey(form)];
  writeValues();
}

// A link to a form opens it empty. Only a message, such as a question about a run, is always restored.
export function restorePageInput() {
  const isRevisit = performance.getEntriesByType("navigation")[0]?.type !== "navigate";
  for (const form of document.querySelectorAll("form[method=post]")) {
    isRevisit || form.querySelector("[data-enter]") ? restoreInput(form) : discardInput(form);
  }
}

export const hasUnsentText = (element) =>
  [...element.querySelectorAll("textarea")].some((textarea) => textarea.value !== textarea.defaultValue && !textarea.closest("[aria-busy]"));

export function storeInput(control) {
  if (control.form?.getAttribute("method") !== "post" || !control.name || control.matches(NOT_STORED)) return;
  const stored = (values[getFormKey(control.form)] ??= {});
  stored[getControlKey(control)] = control.type === "checkbox" ? control.checked : control.value;
  if (control.type === "textarea") stored[`${control.name} base`] ??= control.defaultValue;
  writeValues();
}

document.addEventListener("input", ({ target }) => storeInput(target));
