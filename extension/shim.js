// The link for a browser with no extension: the page itself holds the ticket and calls the broker.
function armPage(server, ticket) {
  if (self.origin == new URL(server).origin) return "Not armed: this page is the Nightdesk console.";
  answerPrompts(async (action, body) => {
    if (!ticket) return null;
    if (!body) return callBroker(server, action, { ticket });
    const frame = describeFrame(action);
    if (frame.state) return frame;
    const reply = await callBroker(server, action, { ...body, ...frame, ticket, via: "shim" });
    if (reply.state == "ok") ticket = null;
    return reply;
  });
  return window.PublicKeyCredential ? "armed" : "This page has no WebAuthn. It needs https.";
}
