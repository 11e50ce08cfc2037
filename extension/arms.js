// Which tab holds which ticket. It is in session storage, since the worker can be stopped at any moment.
const arms = chrome.storage.session;

async function armOf(tabId) {
  return (await arms.get(`${tabId}`))[tabId];
}

async function showArm(tabId, arm) {
  const title = arm ? `Nightdesk is armed for ${arm.rpId}` : "";
  const shown = [chrome.action.setBadgeText({ tabId, text: arm ? "ON" : "" }), chrome.action.setTitle({ tabId, title })];
  await Promise.allSettled(shown);
}

async function keepArm(tabId, arm) {
  await arms.set({ [tabId]: arm });
  await showArm(tabId, arm);
}

async function tabsWith(ticket) {
  return Object.entries(await arms.get()).filter(([, arm]) => arm.ticket == ticket).map(([tabId]) => Number(tabId));
}

async function forget(ticket) {
  for (const tabId of await tabsWith(ticket)) {
    await arms.remove(`${tabId}`);
    await showArm(tabId);
  }
}

async function disarm(ticket) {
  await forget(ticket);
  await callBroker(SERVER, "cancel", { ticket, disarm: true });
}
