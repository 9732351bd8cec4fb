// This script checks models and shows progress live. Every page works without it.

const TYPING_PAUSE = 350;
const RETRY_PAUSE = 2000;

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const encoded = (form) => new URLSearchParams(new FormData(form));

function checkWhileTyping(form) {
  const body = document.getElementById("check-body");
  let timer, busy, stale;

  // Only one check runs at a time, however slow the model and however fast the typist.
  async function check() {
    stale = true;
    if (busy) return;
    busy = true;
    body.ariaBusy = "true";
    while (stale) {
      stale = false;
      const html = await fetch(form.getAttribute("data-check"), { method: "POST", body: encoded(form) })
        .then((response) => (response.status === 200 && !response.redirected ? response.text() : null))
        .catch(() => null);
      const kept = form.querySelector(".unkept").hidden ? " Your draft is kept in this browser." : "";
      if (html === null) body.textContent = `No check: the coordinator is away, or you are signed out.${kept}`;
      else body.innerHTML = html;
    }
    busy = false;
    body.ariaBusy = "false";
    form.querySelector("#check-status").textContent = body.querySelector("p")?.textContent ?? "";
  }

  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(check, TYPING_PAUSE);
  });
  body.addEventListener("click", (event) => {
    const { line, column } = event.target.dataset;
    if (!line) return;
    event.preventDefault();
    select(form.querySelector(event.target.hash), line, column);
  });
}

function select(area, line, column) {
  const lines = area.value.split("\n");
  const before = [...(lines[line - 1] ?? "")].slice(0, column - 1).join("");
  const start = [...lines.slice(0, line - 1), before].join("\n").length;
  area.closest("details")?.setAttribute("open", "");
  area.setSelectionRange(start, start + 1);
  area.focus();
}

// Narrow the list of variables by a search, and tick or untick all that it shows.
function enablePicker(picker) {
  const search = picker.querySelector("[type=search]");
  const choices = [...picker.querySelectorAll(".choices label")];
  picker.querySelector(".actions").hidden = false;
  search.addEventListener("input", () => {
    const wanted = search.value.trim().toLowerCase();
    choices.forEach((choice) => (choice.hidden = !choice.dataset.words.toLowerCase().includes(wanted)));
  });
  search.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  for (const button of picker.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      choices.filter((choice) => !choice.hidden).forEach((choice) => (choice.control.checked = Boolean(button.value)));
      picker.form.dispatchEvent(new Event("input"));
    });
  }
}

// Show the page anew, in place. A reload would cancel a link that the user has just clicked.
function redraw(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  document.title = page.title;
  document.querySelector("main").replaceChildren(...page.querySelector("main").childNodes);
  document.getElementById("news").textContent = `Updated: ${document.querySelector("h1").textContent}`;
}

// Follow progress by long polling. Status 200 brings the changed part, and 205 says that the whole page has changed.
async function follow() {
  for (let part; (part = document.querySelector("[data-follow]")); ) {
    // A browser has few connections to one host, and tabs in the background would take them all.
    while (document.hidden) await pause(TYPING_PAUSE);
    const polled = await fetch(part.dataset.follow).catch(() => null);
    const isOver = polled?.status === 205;
    const response = isOver ? await fetch(location.href).catch(() => null) : polled;
    const html = await response?.text().catch(() => null);
    const isAway = html == null || response.status >= 429;
    document.getElementById("away").hidden = !isAway;
    if (isAway) await pause(RETRY_PAUSE);
    else if (response.redirected || !response.ok) return location.reload();
    else if (isOver) redraw(html);
    else if (response.status === 200) part.outerHTML = html;
  }
}

document.querySelectorAll("form[data-check]").forEach(checkWhileTyping);
document.querySelectorAll(".picker").forEach(enablePicker);
follow();
