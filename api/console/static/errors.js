// Shows a server error beside the visible control that its `field` names, with form labels in place of API field names.
// A control whose name differs from the API's field declares that field in data-field.

const getFieldName = (control) => control.dataset.field ?? control.name.replace(/\[\]$/, "");
const getControls = (form) => [...form.elements].filter((control) => control.name && control.matches("input:not([type=hidden]), select, textarea"));
const removeIndex = (path) => path.replace(/\[\d+\]/g, "");
const IDENTIFIER = /(?<![\w.'"`/@:=-])[a-z_]\w*(?:\.\w+|\[\d+\])*(?![\w'"`/@=-])/g;

// True under `display: none`. A closed <details> does not count, because it can be opened.
export function isHidden(element) {
  return element !== null && (getComputedStyle(element).display === "none" || isHidden(element.parentElement));
}

function getLabel(control) {
  const group = control.matches("[type=radio], [name$='[]']") && control.closest("[role=radiogroup], fieldset");
  const label = group ? group.querySelector(":scope > legend") : control.labels[0];
  const textNodes = [...(label?.childNodes ?? [])].filter((node) => node.nodeType === Node.TEXT_NODE);
  return textNodes.map((node) => node.nodeValue).join("").trim() || (group || control).ariaLabel;
}

// `policy.daily_tokens` also matches a control named `daily_tokens`.
function findNamedControl(controls, path) {
  return controls.find((control) => getFieldName(control) === path) ?? controls.find((control) => path.endsWith(`.${getFieldName(control)}`));
}

// The control that `path` names, or else the nearest descendant or ancestor in the dotted path.
function findNearestControl(controls, path) {
  return (
    findNamedControl(controls, path) ??
    controls.find((control) => getFieldName(control).startsWith(`${path}.`)) ??
    controls.find((control) => path.startsWith(`${getFieldName(control)}.`))
  );
}

// A single word such as "name" is an identifier only as the `field` prefix that validation errors start with.
export function replaceFieldNames(form, message, field) {
  const controls = getControls(form);
  const labelled = message.replace(IDENTIFIER, (name, offset) => {
    const isPrefix = offset === 0 && name === field;
    if (!isPrefix && !/[._]/.test(name)) return name;
    const control = findNamedControl(controls, removeIndex(name).replace(/^changes\./, ""));
    const label = control && getLabel(control);
    if (label) return `“${label}”`;
    return isPrefix ? `“${removeIndex(name).split(".").at(-1).replaceAll("_", " ")}”` : name;
  });
  return labelled.replace(/^(“.*?”): (?:Input|String|List|Value) should/, "$1 should").replace(/a valid integer, unable to parse .*/, "a whole number.");
}

export function clearErrors(form) {
  form.querySelectorAll(".error").forEach((error) => error.remove());
  form.querySelectorAll("[aria-invalid]").forEach((control) => control.removeAttribute("aria-invalid"));
}

export function insertError(form, message, field) {
  const error = Object.assign(document.createElement("p"), { className: "error", id: "error", textContent: replaceFieldNames(form, message, field) });
  error.setAttribute("role", "alert");
  error.dataset.added = "";
  const control = findNearestControl(getControls(form).filter((one) => !isHidden(one)), removeIndex(field ?? ""));
  if (control) {
    const box = control.closest(".field");
    box ? box.append(error) : (control.closest(".composer, label") ?? control).after(error);
    control.setAttribute("aria-invalid", "true");
    control.setAttribute("aria-errormessage", error.id);
  } else {
    const button = [...form.querySelectorAll("button")].findLast((one) => !isHidden(one));
    button ? (button.closest("form :is(.row, .composer, .line)") ?? button).before(error) : form.append(error);
  }
  openAncestors(error);
  control?.focus();
  error.scrollIntoView({ block: "nearest" });
}

export function openAncestors(element) {
  for (let fold = element.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
}
