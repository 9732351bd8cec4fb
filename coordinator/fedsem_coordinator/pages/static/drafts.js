// This script keeps the editors' drafts in the browser as they are typed.
//
// A stored draft is never overwritten. An edit stores a new one, and removes the one before only if this tab wrote it.
// So nothing that takes a draft's place in the editor, and no other tab, can lose it. Each tab notes which it shows.

const { person, submitted } = document.body.dataset;
const PREFIX = `fedsem ${JSON.stringify(person)} `;

// A browser may refuse storage, or have no room. The editor then works as it does without this script.
function attempt(use) {
  try {
    return use();
  } catch {
    return null;
  }
}

const read = (store, name) => attempt(() => JSON.parse(window[store].getItem(PREFIX + name)));
const write = (store, name, value) => attempt(() => (window[store].setItem(PREFIX + name, JSON.stringify(value)), value));
const drop = (id) => attempt(() => localStorage.removeItem(PREFIX + id));
const namesIn = (store) =>
  (attempt(() => Object.keys(window[store])) ?? []).filter((key) => key.startsWith(PREFIX)).map((key) => key.slice(PREFIX.length));
const newestFirst = () => namesIn("localStorage").map((id) => read("localStorage", id)).filter(Boolean).sort((a, b) => b.time - a.time);

// A draft that has none of these fields is not worth listing.
function gist(draft) {
  const fields = new URLSearchParams(draft.fields);
  const said = ["title", "model_name", "model", "define", "where", "purpose", "variable"].map((name) => fields.getAll(name));
  return said.map((values) => values.filter((value) => value.trim()).join(", ")).filter(Boolean).join(" · ").slice(0, 160);
}

// Fill the list from its template, with an item for each draft. Return the items.
function show(list, drafts) {
  const template = list.querySelector("template");
  const items = drafts.map((draft) => {
    const item = template.content.firstElementChild.cloneNode(true);
    item.querySelector("code").textContent = gist(draft);
    item.querySelector("small").textContent = new Date(draft.time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    return item;
  });
  list.replaceChildren(template, ...items);
  return items;
}

function keepDrafts(form) {
  const path = form.elements.editor.value;
  const source = form.getAttribute("data-source"); // The field named dataset hides form.dataset.
  const others = form.querySelector(".earlier");
  const stored = () => newestFirst().filter((draft) => draft.path === path);
  const noted = read("sessionStorage", path);
  let shown = noted ? read("localStorage", noted.id) : stored()[0];
  let isOwn = Boolean(noted?.isOwn) && source !== "new";

  function save() {
    const fields = fieldsOf(form);
    const same = stored().find((draft) => draft.fields === fields);
    const id = crypto.randomUUID();
    const next = same ?? write("localStorage", id, { id, path, fields, time: Date.now() });
    // The form's nonce is the draft's id, so that the coordinator's answer names the draft that it accepted.
    form.elements.nonce.value = next?.id ?? id;
    if (!next) return;
    if (next.id !== shown?.id) {
      if (isOwn && shown) drop(shown.id);
      [shown, isOwn] = [next, !same];
    }
    note(false);
    listOthers();
  }

  // A duplicated tab copies this note, so it claims the draft only between one page and the next.
  function note(isOwn) {
    if (shown && (!isOwn || read("localStorage", shown.id))) write("sessionStorage", path, { id: shown.id, isOwn });
  }

  function listOthers() {
    const drafts = stored().filter((draft) => draft.id !== shown?.id && gist(draft));
    others.hidden = !drafts.length;
    others.querySelector("summary span").textContent = drafts.length;
    show(others.querySelector("ul"), drafts).forEach((item, index) => {
      const [open, discard] = item.querySelectorAll("button");
      open.addEventListener("click", () => {
        isOwn = false;
        fill(form, drafts[index].fields);
        form.querySelector("textarea").focus();
      });
      discard.addEventListener("click", () => {
        drop(drafts[index].id);
        listOthers();
        form.querySelector(others.hidden ? "textarea" : ".earlier summary").focus();
      });
    });
  }

  if (shown && !source) fill(form, shown.fields);
  if (shown || source) save();
  listOthers();
  others.open = source === "new" || !shown;
  // From now on a reload, or a return to this page, sends no form and shows what was last typed.
  history.replaceState(null, "", path + location.hash);
  form.addEventListener("input", save);
  form.addEventListener("submit", save);
  addEventListener("pagehide", () => note(isOwn));
  addEventListener("storage", listOthers);
}

// Whoever uses this browser next must not find the drafts. So signing out deletes them, but asks first.
function askBeforeSigningOut(form) {
  const dialog = form.querySelector("dialog");
  dialog.querySelector("[type=button]").addEventListener("click", () => dialog.close());
  form.addEventListener("submit", (event) => {
    const drafts = newestFirst().filter(gist);
    if (drafts.length && !dialog.open) {
      event.preventDefault();
      show(dialog.querySelector("ul"), drafts).forEach((item, index) => (item.querySelector("a").href = drafts[index].path));
      return dialog.showModal();
    }
    for (const store of ["localStorage", "sessionStorage"]) namesIn(store).forEach((name) => window[store].removeItem(PREFIX + name));
  });
}

if (submitted) drop(submitted);
document.querySelectorAll("form[data-check]").forEach(keepDrafts);
document.querySelectorAll("form.account").forEach(askBeforeSigningOut);
