// These functions turn an editor's form into text, and back. They are served as a part of drafts.js.

const NOT_KEPT = ["form_token", "nonce", "author", "editor"];

function fieldsOf(form) {
  const fields = new URLSearchParams(new FormData(form));
  NOT_KEPT.forEach((name) => fields.delete(name));
  return fields.toString();
}

function fill(form, text) {
  const fields = new URLSearchParams(text);
  setModelCount(form, Math.max(fields.getAll("model").length, 1));
  placeDatasets(form, fields.getAll("dataset"));
  placeUnlisted(form, fields);
  const seen = {};
  for (const control of form.querySelectorAll("input[name], textarea, select")) {
    if (NOT_KEPT.includes(control.name)) continue;
    const values = fields.getAll(control.name);
    seen[control.name] = (seen[control.name] ?? -1) + 1;
    if (control.type === "checkbox") control.checked = values.includes(control.value);
    else control.value = values[seen[control.name]] ?? "";
    if (control.type === "checkbox" ? control.checked : control.value) control.closest("details")?.setAttribute("open", "");
  }
  form.dispatchEvent(new Event("input"));
}

function setModelCount(form, count) {
  const blocks = [...form.querySelectorAll(".model-block")];
  blocks.splice(count).forEach((block) => block.remove());
  while (blocks.length < count) {
    blocks.at(-1).after(blocks[0].cloneNode(true));
    blocks.push(blocks.at(-1).nextElementSibling);
  }
  blocks.forEach((block, index) => {
    const label = block.querySelector("label");
    label.htmlFor = block.querySelector("textarea").id = `model-${index + 1}`;
    if (count > 1 || label.textContent.startsWith("Model 1")) label.textContent = count > 1 ? `Model ${index + 1}` : "Model";
    block.querySelector("input")?.setAttribute("aria-label", `Name of model ${index + 1}`);
  });
}

// The chosen datasets come first, in their order. One that has left the catalog stays, so that the check names it.
function placeDatasets(form, names) {
  const list = form.querySelector(".datasets");
  for (const name of list ? names.toReversed() : []) {
    let label = [...list.querySelectorAll("input")].find((box) => box.value === name)?.parentElement;
    if (!label) {
      label = list.querySelector("template").content.firstElementChild.cloneNode(true);
      label.querySelector("input").value = label.querySelector("span").textContent = name;
    }
    list.querySelector("legend").after(label);
  }
}

// A ticked variable that is no longer listed is written out, so that the check names it.
function placeUnlisted(form, fields) {
  const listed = [...form.querySelectorAll("[name=variable]")].map((box) => box.value);
  const unlisted = fields.getAll("variable").filter((name) => !listed.includes(name));
  fields.set("more_variables", [...unlisted, fields.get("more_variables") ?? ""].join("\n").trim());
}
