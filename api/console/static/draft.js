// The form for an automation: other fields for another target or trigger, and a preview that follows the typing.

import { replaceFieldNames } from "./errors.js";
import { NO_ANSWER, SIGNED_OUT, post, toast, valuesOf } from "./forms.js";
import { morph, morphChildren, parse } from "./morph.js";
import { restoreInput, storeInput } from "./unsent.js";

export function assist(form) {
  const picked = new URLSearchParams(location.search);
  let turn = 0;
  let timer = null;

  async function preview() {
    const mine = ++turn;
    const response = await post(form.dataset.preview, valuesOf(form));
    const html = await response.text();
    if (mine !== turn || !response.ok) return;
    const { body } = parse(html);
    for (const error of body.querySelectorAll("[data-error-field]")) {
      error.textContent = replaceFieldNames(form, error.textContent, error.dataset.errorField);
    }
    morphChildren(document.getElementById("preview"), body);
  }

  // The choice must stay the one that the fields on the page belong to.
  function undoPick(why) {
    for (const drawn of form.querySelectorAll("[data-redraw][checked]")) {
      drawn.checked = true;
      storeInput(drawn);
      picked.set(drawn.name, drawn.value);
    }
    toast(why);
  }

  async function redraw() {
    const query = picked.toString();
    const response = await fetch(`${location.pathname}?${query}`).catch(() => null);
    const fresh = response && parse(await response.text()).getElementById("fields");
    if (query !== picked.toString()) return;
    if (!fresh) return undoPick(response?.status === 401 ? SIGNED_OUT : NO_ANSWER);
    form.querySelectorAll(".error").forEach((error) => error.remove());
    morph(document.getElementById("fields"), fresh);
    restoreInput(form);
    await preview();
  }

  form.addEventListener("input", ({ target }) => {
    if (target.hasAttribute("data-redraw")) {
      picked.set(target.name, target.value);
      return redraw();
    }
    clearTimeout(timer);
    timer = setTimeout(preview, 200);
  });

  // After Back, the restored choices may need other fields than the server rendered.
  addEventListener("pageshow", () => {
    const restored = [...form.querySelectorAll("[data-redraw]:checked")].filter((one) => !one.defaultChecked);
    restored.forEach((one) => picked.set(one.name, one.value));
    restored.length ? redraw() : preview();
  });
}
