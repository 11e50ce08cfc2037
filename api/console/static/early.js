// Modules load after the page shows. A form that is sent before then waits for them.
addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || form.getAttribute("method") !== "post") return;
  event.preventDefault();
  addEventListener("load", () => form.requestSubmit(event.submitter), { once: true });
});
