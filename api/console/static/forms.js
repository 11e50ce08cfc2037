// Sends every POST form as JSON, and shows the outcome without leaving the page.

import { clearErrors, insertError, isHidden } from "./errors.js";
import { refresh } from "./live.js";
import { PasskeyFailure, assertion, attestation } from "./passkey.js";
import { openSignInTarget } from "./signin.js";
import { discardInput } from "./unsent.js";

export const SIGNED_OUT = "Your session has ended. Sign in in another tab, then try again.";
export const NO_ANSWER = "The server did not answer. Try again.";
const LEAVING_MS = 10_000;
const COPY_STATUS_MS = 5000;
const byId = (id) => document.getElementById(id);
let toastTimer = null;

export const cookie = (name) => document.cookie.split("; ").find((one) => one.startsWith(`${name}=`))?.split("=")[1];

export function valuesOf(form, submitter) {
  const values = {};
  for (const [name, value] of new FormData(form, submitter)) {
    if (name.endsWith("[]")) (values[name.slice(0, -2)] ??= []).push(value);
    else values[name] = value;
  }
  // A text field that the current choices hide cannot be corrected, so it is sent with its initial value.
  for (const input of form.querySelectorAll("input:not([type=hidden], [type=checkbox], [type=radio]), textarea")) {
    if (typeof values[input.name] === "string" && isHidden(input)) values[input.name] = input.defaultValue;
  }
  return values;
}

export function post(address, body, more = {}) {
  const headers = { "Content-Type": "application/json", "X-AbstractGateway-CSRF": cookie("abstractgateway_csrf") ?? "" };
  return fetch(address, { method: "POST", headers: { ...headers, ...more }, body: JSON.stringify(body) });
}

export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), 3000 + 50 * text.length);
}

export function showError(form, message, field) {
  if (!form.isConnected || form.id.startsWith("do-")) return toast(message);
  insertError(form, message, field);
}

function confirmed(question, verb) {
  const dialog = byId("ask");
  byId("ask-text").textContent = question;
  byId("ask-yes").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}

function reveal(text, secret) {
  byId("reveal-text").textContent = text;
  byId("reveal-secret").textContent = secret;
  byId("reveal").showModal();
  byId("reveal").addEventListener("close", () => (byId("reveal-secret").textContent = ""), { once: true });
}

// This page may be one that was just deleted, and its live refresh must not reload it while the next is on its way.
function leaveFor(address) {
  document.body.dataset.leaving = "";
  setTimeout(() => delete document.body.dataset.leaving, LEAVING_MS);
  location.assign(address);
}

// `row` and `place` tell where the form's button stood, for the focus to pass to the one that replaces it.
async function succeed(form, outcome, row, place) {
  if (form.id === "signin") return openSignInTarget();
  if (outcome.go) return leaveFor(outcome.go);
  if (outcome.secret) reveal(outcome.say, outcome.secret);
  else if (outcome.say) toast(outcome.say);
  await refresh();
  form.reset();
  if (outcome.show_latest) [...document.querySelectorAll("[data-chat] .turn")].at(-1)?.scrollIntoView({ block: "nearest" });
  if (form.isConnected || outcome.secret) return;
  const heir = row?.isConnected && row.querySelectorAll("button")[place];
  (heir || byId("main")).focus({ preventScroll: true });
}

// With data-passkey on the form or on its button, the owner's passkey first signs for exactly these values.
async function deliver(form, submitter) {
  const action = submitter?.getAttribute("formaction") ?? form.getAttribute("action");
  const values = valuesOf(form, submitter);
  if (![form, submitter].some((one) => one?.hasAttribute("data-passkey"))) return post(action, values);
  const asked = await post("/presence", { action, values });
  if (!asked.ok) return asked;
  return post(action, values, { "X-Nightdesk-Passkey": await assertion(await asked.json()) });
}

// A form with data-register is answered with the options for a new passkey, which then goes to that address.
async function register(form, response) {
  if (!form.dataset.register || !response.ok) return response;
  return post(form.dataset.register, { ...valuesOf(form), credential: await attestation(await response.json()) });
}

async function send(form, submitter) {
  if (form.dataset.confirm && !(await confirmed(form.dataset.confirm, submitter.textContent))) return;
  const unreadable = [...form.elements].find((one) => one.validity?.badInput && !isHidden(one));
  if (unreadable) return showError(form, unreadable.validationMessage, unreadable.name);
  const row = form.closest("#commands");
  const place = row && [...row.querySelectorAll("button")].indexOf(submitter);
  const response = await register(form, await deliver(form, submitter));
  const outcome = await response.json();
  if (response.ok) {
    discardInput(form);
    return succeed(form, outcome, row, place);
  }
  for (const [name, value] of Object.entries(outcome.set ?? {})) form.elements[name].value = value;
  if (form.id === "signin" && form.elements.link.value) {
    form.elements.link.value = "";
    // Somebody who follows their link a second time is signed in already.
    if ((await fetch("/settings")).ok) return openSignInTarget();
  }
  const message = response.status === 401 && form.id !== "signin" ? SIGNED_OUT : outcome.message;
  showError(form, message ?? outcome.detail, outcome.field);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy")) return;
  form.setAttribute("aria-busy", "true");
  clearErrors(form);
  await send(form, event.submitter).catch((error) => showError(form, error instanceof PasskeyFailure ? error.message : NO_ANSWER));
  form.removeAttribute("aria-busy");
});

// The server validates. The browser's own validation blocks a form without any message when the invalid control is hidden.
document.addEventListener("click", ({ target }) => {
  const form = target.closest("button")?.form;
  if (form?.getAttribute("method") === "post") form.noValidate = true;
});

// By the second click of a double click, another button may lie under the pointer: Resume, or the next Approve.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});

// Enter sends a message, as in a chat. On a touch keyboard it makes a new line.
document.addEventListener("keydown", (event) => {
  const sends = event.key === "Enter" && !event.shiftKey && !event.isComposing && !matchMedia("(pointer: coarse)").matches;
  if (!sends || !event.target.matches("[data-enter]")) return;
  event.preventDefault();
  event.target.closest(".composer").querySelector("button").click();
});

document.addEventListener("click", async ({ target }) => {
  if (!target.dataset.copy) return;
  const source = byId(target.dataset.copy);
  getSelection().selectAllChildren(source);
  // Without HTTPS there is no navigator.clipboard.
  const isCopied = await (navigator.clipboard?.writeText(source.textContent) ?? Promise.reject()).then(
    () => true,
    () => document.execCommand("copy"),
  );
  // The result is shown beside the button, because a modal dialog covers the toast.
  const status = Object.assign(document.createElement("span"), { className: "quiet copy-status", role: "status" });
  status.dataset.added = "";
  target.parentElement.querySelector(".copy-status")?.remove();
  target.after(status);
  status.textContent = isCopied ? "Copied" : "Not copied. The text is selected, so copy it from there.";
  setTimeout(() => status.remove(), COPY_STATUS_MS);
});
