// Submits the stored text on which each edit of a passkey's notes was based, so that the server can merge.
// The hidden input cannot keep that text itself, because the live refresh updates it.

import { getBaseText } from "./unsent.js";

document.addEventListener("formdata", ({ target, formData }) => {
  if (target.id !== "details") return;
  for (const textarea of target.querySelectorAll("textarea")) {
    if (getBaseText(textarea) !== undefined) formData.set(`${textarea.name}_base`, getBaseText(textarea));
  }
});
