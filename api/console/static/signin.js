// Where the browser goes after a sign-in: to the page that required it, with its query and fragment.

const TARGET_KEY = "nightdesk.signInTarget";
const TARGET_LIFETIME_MS = 3_600_000;

// A sign-in link may be opened in another tab, so the target is kept in localStorage.
export function saveSignInTarget() {
  if (!document.getElementById("signin") || location.pathname === "/signin") return;
  localStorage.setItem(TARGET_KEY, JSON.stringify({ url: location.href, expiresAt: Date.now() + TARGET_LIFETIME_MS }));
}

export function openSignInTarget() {
  const saved = JSON.parse(localStorage.getItem(TARGET_KEY));
  localStorage.removeItem(TARGET_KEY);
  let target = location.href;
  if (location.pathname === "/signin") {
    target = location.search === "?setup" ? "/passkeys/yours" : saved?.expiresAt > Date.now() ? saved.url : "/";
  }
  // A reload would not scroll to the fragment, and replace() loads nothing if only the fragment could differ.
  history.replaceState(null, "", "/signin");
  location.replace(target);
}
