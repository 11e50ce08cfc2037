import { assist } from "./draft.js";
import { follow, refresh } from "./live.js";
import { saveSignInTarget } from "./signin.js";
import { restorePageInput } from "./unsent.js";

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
if (zone !== document.documentElement.dataset.zone) {
  document.cookie = `nightdesk_zone=${zone}; path=/; max-age=31536000; samesite=lax`;
}

function redeemLink() {
  const form = document.getElementById("signin");
  if (!form || location.pathname !== "/signin" || !location.hash) return;
  form.elements.link.value = location.hash.slice(1);
  history.replaceState(null, "", `/signin${location.search}`);
  form.requestSubmit();
}

document.addEventListener("input", ({ target: { form } }) => {
  if (!form?.hasAttribute("data-instant")) return;
  history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`);
  refresh();
});

// Counts from the seconds that the server last gave, since this device's clock may be wrong.
const deadlines = new WeakMap();
function countDown() {
  for (const one of document.querySelectorAll("[data-left]")) {
    const { left } = one.dataset;
    if (deadlines.get(one)?.left !== left) deadlines.set(one, { left, at: Date.now() + 1000 * left });
    const seconds = Math.max(Math.round((deadlines.get(one).at - Date.now()) / 1000), 0);
    one.firstChild.nodeValue = `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
  }
}

setInterval(countDown, 500);
saveSignInTarget();
redeemLink();
addEventListener("hashchange", redeemLink);
restorePageInput();
if (document.body.dataset.user) follow();
if (document.getElementById("draft")) assist(document.getElementById("draft"));
if (!location.hash) [...document.querySelectorAll("[data-chat] .turn")].at(-1)?.scrollIntoView({ block: "nearest" });
