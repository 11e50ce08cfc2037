// Carries a page's questions to the worker. It runs in the isolated world, so the page cannot lie about its frame.
function relayQuestions() {
  document.addEventListener("nightdesk-ask", async (event) => {
    event.preventDefault();
    const { id, action, body } = JSON.parse(event.detail);
    const frame = action == "assert" || action == "create" ? describeFrame(action) : {};
    let reply = null;
    try {
      reply = frame.state ? frame : await chrome.runtime.sendMessage({ action, body, frame });
    } catch {
      // The extension was reloaded or removed under this page, which leaves the page unarmed.
    }
    document.dispatchEvent(new CustomEvent(id, { detail: JSON.stringify(reply ?? null) }));
  });
}
