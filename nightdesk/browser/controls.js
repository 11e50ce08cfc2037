// A frame's text, and its visible controls, each with a line that describes it.
(most) => {
  const roles = ["button", "link", "tab", "menuitem", "option", "checkbox", "radio", "switch", "combobox", "textbox"];
  const wanted = `a[href], button, input, select, textarea, summary, [onclick], [contenteditable]:not([contenteditable=false]),
    ${roles.map((role) => `[role=${role}]`)}`;
  const within = (root) =>
    [...root.querySelectorAll("*")].flatMap((one) => [...(one.matches(wanted) ? [one] : []), ...(one.shadowRoot ? within(one.shadowRoot) : [])]);
  const short = (text, length = 80) => `${text ?? ""}`.replace(/\s+/g, " ").trim().slice(0, length);
  const quoted = (text) => JSON.stringify(short(text));
  const describe = (one) => {
    const tag = one.localName;
    const isField = ["input", "textarea", "select"].includes(tag);
    const kind = one.getAttribute("role") ?? { a: "link", input: `${one.type} input` }[tag] ?? tag;
    const names = [one.ariaLabel, isField ? one.labels?.[0]?.innerText : one.innerText, one.placeholder, one.title];
    const name = [...names, one.querySelector("img")?.alt, one.getAttribute("name")].find((text) => short(text));
    const words = [short(kind), quoted(name)];
    if (["checkbox", "radio"].includes(one.type)) words.push(one.checked ? "checked" : "unchecked");
    else if (tag == "select") words.push(`= ${quoted(one.selectedOptions[0]?.label)} of`, short([...one.options].map((option) => quoted(option.label)), 600));
    else if (isField && one.value) words.push(one.type == "password" ? "filled" : `= ${quoted(one.value)}`);
    if (tag == "a") words.push(short(one.origin == location.origin ? one.pathname : one.href, 120));
    if (one.disabled) words.push("disabled");
    return words.join(" ");
  };
  const elements = within(document).filter((one) => one.type != "file" && one.checkVisibility({ visibilityProperty: true })).slice(0, most.controls);
  return { elements, lines: elements.map(describe), text: (document.body?.innerText ?? "").slice(0, most.text) };
}
