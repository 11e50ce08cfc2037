// Holds the tickets and calls the broker, out of reach of a page's scripts and of its CSP.

async function armTab(sender, ticket) {
  if (sender.frameId !== 0 || sender.origin != new URL(SERVER).origin || new URL(sender.url).pathname != "/arm") {
    return { state: "denied", code: "other_server", because: "The extension in this browser is set up for another address." };
  }
  const found = await callBroker(SERVER, "inspect", { ticket });
  if (found.state != "ok") return found;
  await keepArm(sender.tab.id, { ticket, kind: found.kind, rpId: found.rpId, account: found.account });
  return found;
}

async function answer({ action, body, frame }, sender) {
  if (action == "arm") return armTab(sender, body.ticket);
  // The console's prompts are for the owner's own passkey, also in an armed tab.
  if (sender.origin == new URL(SERVER).origin) return null;
  const ticket = (await armOf(sender.tab.id))?.ticket;
  if (!ticket) return null;
  if (action == "cancel") return { state: (await callBroker(SERVER, action, { ticket })).state };
  if (action == "inspect") {
    const found = await callBroker(SERVER, action, { ticket });
    if (found.state != "ok" && found.code != "unreachable") await forget(ticket);
    const { state, kind, rpId, status, because, domError } = found;
    return { state, kind, rpId, status, because, domError };
  }
  if (action != "assert" && action != "create") return null;
  const { rpId, challenge, allowCredentials, user, algorithms, excludeCredentials } = body;
  const options = { rpId, challenge, allowCredentials, user, algorithms, excludeCredentials };
  const reply = await callBroker(SERVER, action, { ...options, ...frame, origin: sender.origin, ticket, via: "extension" });
  if (reply.state == "ok") await forget(ticket);
  // What the broker says to an agent can name the ticket.
  return reply.state == "ok" ? { ...reply, next: null } : { state: reply.state, because: reply.because, domError: reply.domError };
}

chrome.runtime.onMessage.addListener((message, sender, respond) => {
  answer(message, sender).then(respond, (error) => respond({ state: "error", because: `${error}` }));
  return true;
});

// Some sites sign in through a popup. openerTabId would not do: a blank new tab has one too.
chrome.webNavigation.onCreatedNavigationTarget.addListener(async ({ sourceTabId, tabId }) => {
  const arm = await armOf(sourceTabId);
  if (arm) await keepArm(tabId, arm);
});

// The browser clears a tab's badge whenever it navigates.
chrome.tabs.onUpdated.addListener(async (tabId) => {
  const arm = await armOf(tabId);
  if (arm) await showArm(tabId, arm);
});

chrome.tabs.onRemoved.addListener(async (tabId) => {
  const arm = await armOf(tabId);
  if (!arm) return;
  await arms.remove(`${tabId}`);
  if (!(await tabsWith(arm.ticket)).length) await callBroker(SERVER, "cancel", { ticket: arm.ticket });
});
