// The page's end of the line to relay.js. Resolves to undefined when no extension is listening.
function askRelay(action, body) {
  return new Promise((resolve) => {
    const id = `nightdesk-${Math.random()}`;
    const listening = new AbortController();
    const finish = (reply) => {
      listening.abort();
      resolve(reply);
    };
    document.addEventListener(id, (event) => finish(JSON.parse(event.detail)), { signal: listening.signal });
    const question = new CustomEvent("nightdesk-ask", { detail: JSON.stringify({ id, action, body }), cancelable: true });
    if (document.dispatchEvent(question)) finish(undefined);
  });
}
