// One call to a ticket route. The broker holds a waiting sign-in for a second, so that an approval is heard at once.
async function callBroker(server, action, body) {
  try {
    const answer = await fetch(`${server}/ticket/${action}`, {
      method: "POST",
      credentials: "omit",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ ...body, ...(action == "assert" && { waitUpToMs: 1000 }) }),
    });
    return await answer.json();
  } catch {
    const because = "Nightdesk is down or cannot be reached from here. If the site blocks the shim, use the extension.";
    return { state: "error", code: "unreachable", because };
  }
}
