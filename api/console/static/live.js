// Keeps the parts of the page marked data-live current: on each change, the page is fetched again and merged in.

import { morph, morphChildren, parse } from "./morph.js";
import { hasUnsentText } from "./unsent.js";

const CALM_MS = 300;
const RETRY_MS = 3000;
const atBottom = () => innerHeight + scrollY >= document.documentElement.scrollHeight - 60;
let running = null;
let again = false;

async function load(fold) {
  const response = await fetch(fold.dataset.src);
  if (response.ok) morphChildren(fold.querySelector("[data-loaded]"), parse(await response.text()).body);
}

async function merge() {
  const address = location.href;
  const response = await fetch(address);
  const fresh = parse(await response.text());
  if (address !== location.href || response.status >= 500) return;
  if (fresh.body.dataset.user !== document.body.dataset.user) {
    // Replacing a token ends the session for a moment, and the new token is shown only once.
    const busy = document.querySelector("form[aria-busy], dialog[open], body[data-leaving]");
    const keep = !fresh.body.dataset.user && (busy || hasUnsentText(document));
    if (document.querySelector("main[data-live]") && !keep) location.reload();
    return;
  }
  const following = document.querySelector("[data-chat]") && atBottom();
  const unfinished = [...document.querySelectorAll("details[data-running][open]")];
  document.title = fresh.title;
  for (const part of document.querySelectorAll("[data-live]")) morph(part, fresh.getElementById(part.id), hasUnsentText);
  await Promise.all(unfinished.map(load));
  if (following && scrollY > 0) scrollTo(0, document.documentElement.scrollHeight);
}

// Calls during a refresh are answered by one more.
export function refresh() {
  again = true;
  running ??= (async () => {
    while (again) {
      again = false;
      await merge().catch(() => {});
      if (again) await new Promise((resolve) => setTimeout(resolve, CALM_MS));
    }
    running = null;
  })();
  return running;
}

// A browser holds few connections to one server, so a hidden tab gives its stream up.
export function follow() {
  let stream = null;
  let retry = null;
  let soon = null;
  const refreshSoon = () => (soon ??= setTimeout(() => ((soon = null), refresh()), CALM_MS / 3));
  const connect = () => {
    stream?.close();
    clearTimeout(retry);
    if (document.hidden) return;
    stream = new EventSource("/api/gateway/changes");
    for (const name of ["ready", "reset", "change"]) stream.addEventListener(name, refreshSoon);
    stream.onopen = () => (document.body.dataset.connected = "");
    stream.onerror = () => {
      delete document.body.dataset.connected;
      if (stream.readyState !== EventSource.CLOSED) return;
      refresh();
      retry = setTimeout(connect, RETRY_MS);
    };
  };
  document.addEventListener("visibilitychange", connect);
  addEventListener("pagehide", () => stream?.close());
  addEventListener("pageshow", (event) => event.persisted && connect());
  setInterval(() => document.hidden || refresh(), 60_000); // "Today" becomes "Yesterday" with no change to tell of it
  connect();
}

document.addEventListener("toggle", ({ target }) => target.open && target.dataset.src && load(target), true);
