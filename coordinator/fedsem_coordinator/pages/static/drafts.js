// This script keeps the editors' drafts in the browser as they are typed.
//
// An edit stores a new draft, and removes the one before only if this page holds it. A page holds what it wrote, until
// another tab shows it. So nothing that takes a draft's place in the editor, and no other tab, can lose it.
// Each tab notes in its session storage which draft it shows.

const { person, submitted } = document.body.dataset;
const PREFIX = `fedsem ${JSON.stringify(person)} `;
const NOBODY = "";
const signOuts = new BroadcastChannel(PREFIX);

// A browser may refuse storage, or have no room. The editor then says so, and asks before the page is left.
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
const clear = (store) => namesIn(store).forEach((name) => window[store].removeItem(PREFIX + name));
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
  const warning = form.querySelector(".unkept");
  const thisPage = form.elements.nonce.value;
  const noted = read("sessionStorage", path);
  let shown = source === "new" ? null : noted ? read("localStorage", noted.id) : stored()[0];
  let lastSent = fieldsOf(form);

  const holds = (draft) => draft && read("localStorage", draft.id)?.holder === thisPage;
  const handOver = (draft, holder) => write("localStorage", draft.id, { ...draft, holder });
  const note = (holder) => write("sessionStorage", path, { id: shown?.id, holder });

  function save() {
    const fields = fieldsOf(form);
    const same = stored().find((draft) => draft.fields === fields);
    const id = crypto.randomUUID();
    const next = same ?? write("localStorage", id, { id, path, fields, time: Date.now(), holder: thisPage });
    if (next && next.id !== shown?.id) {
      if (same) handOver(same, NOBODY);
      if (holds(shown)) drop(shown.id);
    }
    shown = next;
    warning.hidden = Boolean(shown);
    // The form's nonce is the draft's id, so that the coordinator's answer names the draft that it accepted.
    form.elements.nonce.value = shown?.id ?? thisPage;
    note();
    listOthers();
  }

  function listOthers() {
    const drafts = stored().filter((draft) => draft.id !== shown?.id && gist(draft));
    others.hidden = !drafts.length;
    others.querySelector("summary span").textContent = drafts.length;
    show(others.querySelector("ul"), drafts).forEach((item, index) => {
      const [open, discard] = item.querySelectorAll("button");
      open.addEventListener("click", () => {
        if (!warning.hidden && !confirm("Replace the draft in the editor? This browser could not keep it.")) return;
        shown = null;
        fill(form, drafts[index].fields);
        form.querySelector("textarea").focus();
      });
      discard.addEventListener("click", () => {
        drop(drafts[index].id);
        if (warning.hidden) listOthers();
        else save();
        form.querySelector(others.hidden ? "textarea" : ".earlier summary").focus();
      });
    });
  }

  if (shown) handOver(shown, noted?.holder === shown.holder ? thisPage : NOBODY);
  if (shown && !source) fill(form, shown.fields);
  if (shown || source) save();
  listOthers();
  others.open = source === "new" || !shown;
  // From now on a reload, or a return to this page, sends no form and shows what was last typed.
  history.replaceState(null, "", path + location.hash);
  form.addEventListener("input", save);
  form.addEventListener("submit", (event) => {
    save();
    if (event.submitter?.name !== "afresh") lastSent = fieldsOf(form);
  });
  addEventListener("beforeunload", (event) => form.isConnected && !warning.hidden && fieldsOf(form) !== lastSent && event.preventDefault());
  // A duplicated tab copies the note, so the note names the holder only between one page and the next.
  addEventListener("pagehide", () => holds(shown) && note(thisPage));
  addEventListener("storage", listOthers);
  signOuts.addEventListener("message", () => form.replaceWith(document.getElementById("signed-out").content));
}

// Whoever uses this browser next must not find the drafts. So signing out asks, deletes them and closes other tabs' editors.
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
    ["localStorage", "sessionStorage"].forEach(clear);
    signOuts.postMessage(null);
  });
  signOuts.addEventListener("message", () => {
    dialog.close();
    clear("sessionStorage");
  });
}

if (submitted) drop(submitted);
document.querySelectorAll("form[data-check]").forEach(keepDrafts);
document.querySelectorAll("form.account").forEach(askBeforeSigningOut);
